// The selected task's result. Its overview is the server's, from the templates of the reports.
import { request } from "./api.js";
import { player, showPlayer, showPlayhead } from "./player.js";
import { showReading, showSwitches } from "./reading.js";
import { make, RowTable } from "./rows.js";
import { $, isRecording, stemOf } from "./settings.js";

let task = null;
let table = null;
let shown = {};
let current = 0;
let overviewRequest = new AbortController();
let fail;

const hasReading = () => task.rows.length === 1 || isRecording(task.file);

function report(format, signal) {
  const columns = [...task.layout.map(({ name }) => name), "modalities"];
  const text_column = task.layout.find(({ kind }) => kind === "text")?.name;
  const body = { columns, text_column, rows: task.shownRows, highlights: task.highlights };
  return request("v1/report", { query: { format, by: task.by }, body, signal });
}

async function showOverview() {
  overviewRequest.abort();
  const { signal } = (overviewRequest = new AbortController());
  try {
    const markup = await (await report("overview", signal)).text();
    // The server's templates have escaped the user's text, and the page's policy would run no script in it.
    $("overview").innerHTML = markup;
  } catch (error) {
    if (!signal.aborted) fail(error);
    return;
  }
  const names = task.layout.filter(({ kind }) => kind === "own").map(({ name }) => name);
  const { by } = $("answer").dataset;
  const choices = names.map((name) => new Option(name, name, false, name === by));
  $("by").replaceChildren(...(by ? [] : [new Option("choose a column", "")]), ...choices);
  $("compare").hidden = !names.length;
  markCurrent();
}

function markCurrent() {
  if (!isRecording(task.file)) return;
  for (const turn of document.querySelectorAll(".lane g")) turn.classList.toggle("current", Number(turn.dataset.row) === current);
}

function makeCurrent(number) {
  current = number;
  showReading(task, number);
  markCurrent();
}

function choose(number) {
  if (player() && typeof task.rows[number].start === "number") player().currentTime = task.rows[number].start;
  makeCurrent(number);
  $("reading").scrollIntoView({ block: "nearest" });
}

function follow(seconds) {
  if (task.rows.length < 2) return;
  showPlayhead(seconds);
  const isPlaying = ({ start, end }) => start <= seconds + 0.01 && seconds < end;
  const number = task.rows.findIndex(isPlaying);
  // Where two speak at once, the turn that the user chose stays.
  if (number >= 0 && !isPlaying(task.rows[current])) makeCurrent(number);
}

function linkToPlayer(line, number) {
  const time = isRecording(task.file) && line.querySelector(".clock");
  if (time) time.replaceChildren(make("button", { type: "button", className: "link", onclick: () => choose(number) }, time.textContent));
}

function showRows() {
  const isSeveral = task.rows.length > 1;
  if (isSeveral) table.show(task.layout, task.shownRows, task.highlights);
  if (isSeveral && task.state !== "running") showOverview();
  if (hasReading()) makeCurrent(current);
}

/** It may be called at any time, and draws only what has changed. `changed` is called when a switch changes the scores. */
export function showResult(selected, changed) {
  const isAnother = selected !== task || selected?.rows.length < shown.count;
  task = selected;
  if (isAnother) {
    overviewRequest.abort();
    $("overview").replaceChildren();
    $("rows").replaceChildren();
    $("compare").hidden = true;
    [table, shown, current] = [new RowTable($("rows"), linkToPlayer), {}, 0];
  }
  const count = task?.rows.every((row) => row.error) ? 0 : (task?.rows.length ?? 0);
  $("result").hidden = !count;
  showPlayer(count ? task.file : undefined, follow);
  if (!count || (count === shown.count && task.state === shown.state)) return;
  shown = { count, state: task.state };
  $("result").classList.toggle("one-row", count === 1);
  $("listing").hidden = count === 1;
  $("panels").hidden = !hasReading();
  $("downloads").hidden = task.state === "running";
  showSwitches(task, () => {
    showRows();
    changed();
  });
  showRows();
}

function save(name, content) {
  const link = make("a", { download: name, href: URL.createObjectURL(new Blob([content], { type: "application/octet-stream" })) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const fileName = (ending) => `${task.file ? `${stemOf(task.file)}-` : ""}${ending}`;

async function saveReport(format, ending) {
  const name = fileName(ending);
  await report(format).then(async (reply) => save(name, await reply.blob())).catch(fail);
}

/** `onError` is given whatever goes wrong after the scoring. */
export function watchResult(onError) {
  fail = onError;
  $("by").onchange = () => {
    task.by = $("by").value;
    showOverview().then(() => $("compare").scrollIntoView());
  };
  $("overview").onclick = ({ target }) => {
    const turn = isRecording(task.file) && target.closest("[data-row]");
    if (turn) choose(Number(turn.dataset.row));
  };
  $("download").onclick = () => {
    if (!task.scoredFile) return saveReport("csv", "scores.csv");
    const { name, content } = task.scoredFile;
    save(name, Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0)));
  };
  $("download-report").onclick = () => saveReport("html", "report.html");
  $("download-json").onclick = () => save(fileName("scores.json"), JSON.stringify(task.shownRows, null, 2));
}
