// One input on its way to its scores.
import { events, form, request } from "./api.js";
import { percent } from "./rows.js";
import { counted, isRecording, kindOf, settings } from "./settings.js";

export class Task {
  /** waiting, running, choosing (a column), done, cancelled or failed */
  state = "waiting";
  stage = "Waiting…";
  share = null;
  rows = [];
  highlights = [];
  layout = [];
  notices = [];
  /** The modalities that the user has switched off. */
  off = new Set();
  /** Of a spreadsheet: what the server saw in it, the `sheet` and `text_column` to score, and the file with scores. */
  preview = null;
  choice = null;
  scoredFile = null;

  constructor({ file, subtitles, text }, options) {
    Object.assign(this, { file, subtitles, text, options });
    const companion = subtitles?.name ?? (text && "your text");
    this.name = !file ? "Your text" : companion ? `${file.name} with ${companion}` : file.name;
  }

  hasInputsOf(other) {
    const sameOptions = JSON.stringify(this.options) === JSON.stringify(other.options);
    return sameOptions && ["file", "subtitles", "text"].every((part) => this[part] === other[part]);
  }

  /** `changed` is called whenever there is more to show. */
  async run(signal, changed) {
    Object.assign(this, { state: "running", stage: "Sending…", share: null, rows: [], highlights: [], notices: [], scoredFile: null });
    changed();
    await this.#check();
    if (kindOf(this.file) === "table" && !this.choice) {
      await this.look(undefined, signal);
      const { sheets, sheet, text_column, is_certain } = this.preview;
      if (!is_certain || sheets.length > 1) return void (this.state = "choosing");
      this.choice = { sheet, text_column };
    }
    for await (const event of events(await this.#send(signal))) {
      this.#note(event);
      changed();
    }
    this.state = "done";
  }

  async look(sheet, signal) {
    const query = { sheet, encoding: this.options.encoding };
    this.preview = await (await request("v1/preview", { query, body: form({ file: this.file }), signal })).json();
  }

  /** A browser reports a refusal in mid-upload, or a file that has gone, only as a lost connection. */
  async #check() {
    const { characters, upload_bytes: bytes } = settings.limits;
    const length = Array.from(this.text ?? "").length;
    if (length > characters) {
      throw new Error(`This text is too long: it has ${counted(length, "character")}, and the limit is ${characters.toLocaleString("en")}.`);
    }
    if (this.file?.size > bytes) throw new Error(`This file is larger than the server's limit of ${bytes / 2 ** 20} MB.`);
    await this.file?.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error("This can't be opened. If it is a folder, drop the files in it; if it has changed, choose it again.");
    });
  }

  #send(signal) {
    const { sentences, encoding, ...listening } = this.options;
    const query = {
      sentences,
      subsets: true,
      highlights: true,
      ...(isRecording(this.file) ? listening : this.file && { encoding }),
      ...(this.choice && { ...this.choice, download: true }),
    };
    const { file, subtitles, text } = this;
    return request("v1/predict/stream", { query, body: file ? form({ file, subtitles, text }) : [{ text }], signal });
  }

  #note({ event, ...told }) {
    if (event === "queued") this.stage = told.ahead ? `Waiting behind ${counted(told.ahead, "other request")}…` : "Reading…";
    else if (event === "notice") this.notices.push(told.detail);
    else if (event === "file") this.scoredFile = told;
    else if (event === "progress") {
      this.share = told.total > 1 ? told.done / told.total : null;
      this.stage = this.share === null ? `${told.stage}…` : `${told.stage}: ${percent(this.share)}`;
    } else if (event === "rows") {
      this.rows = this.rows.concat(told.rows);
      this.highlights = this.highlights.concat(told.highlights);
      this.layout = told.layout;
    }
  }

  get modalities() {
    return [...new Set(this.rows.flatMap((row) => row.modalities.split("+")))].filter(Boolean);
  }

  /** A row as it scores without the modalities that are off. The server scored every subset, so it isn't asked again. */
  switched({ subsets, ...row }) {
    if (!this.off.size) return row;
    const kept = row.modalities.split("+").filter((name) => !this.off.has(name)).join("+");
    const unscored = { score: null, label: null, low: null, high: null, confidence: null };
    return { ...row, ...(subsets[kept] ?? unscored), modalities: kept };
  }

  get shownRows() {
    return this.rows.map((row) => this.switched(row));
  }
}

/** Several tasks' rows as one result, with a column that says where each came from. */
export function together(tasks) {
  const all = Object.assign(new Task({}, {}), { name: "All together", state: "done" });
  const columns = new Map();
  for (const task of tasks) {
    const text = task.layout.find(({ kind }) => kind === "text")?.name;
    const rows = task.shownRows.map(({ [text]: words, ...row }) => ({ ...row, text: words, "from file": task.name }));
    all.rows = all.rows.concat(rows);
    all.highlights = all.highlights.concat(task.highlights);
    for (const column of task.layout.filter(({ kind }) => kind !== "text")) {
      const isContested = columns.has(column.name) && columns.get(column.name).kind !== column.kind;
      columns.set(column.name, isContested ? { ...column, kind: "own" } : column);
    }
  }
  const [score, label, ...rest] = [...columns.values()].filter(({ name }) => name !== "text");
  all.layout = [score, label, { name: "text", title: "text", kind: "text" }, { name: "from file", title: "from file", kind: "own" }, ...rest];
  return all;
}
