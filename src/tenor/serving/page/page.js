// Users' text only ever goes into text nodes, never into markup.
const $ = (id) => document.getElementById(id);
const MOST_ROWS = 500;
const state = { rows: [], current: 0, off: new Set(), range: [-3, 3], modalities: [], file: null, request: 0 };

function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "g", "rect", "line", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const signed = (value) => (value == null ? "–" : (value < 0 ? "−" : "+") + Math.abs(value).toFixed(2));
const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
const share = (score) => (100 * (score - state.range[0])) / (state.range[1] - state.range[0]);
const player = () => $("player").querySelector("video, audio");
const isTimeline = () => state.rows.length > 1 && player() !== null;

// The server scored every subset of modalities, so a switch needs no new upload.
function switched(row) {
  const { subsets, ...fields } = row;
  const kept = row.modalities.split("+").filter((name) => name && !state.off.has(name)).join("+");
  return { ...fields, ...(subsets[kept] ?? { score: null, label: null, low: null, high: null }), modalities: kept };
}

async function call(path, options = {}) {
  const token = $("token").value.trim();
  const response = await fetch(path, { ...options, headers: { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) } });
  const body = await response.json();
  if (response.ok) return body;
  const needed = response.status === 401 ? "token" : body.detail.includes("text_column") ? "column" : null;
  if (needed) {
    $(`${needed}-field`).hidden = false;
    $(needed).focus();
  }
  throw new Error(needed === "token" ? "This server needs its token." : body.detail);
}

function say(message, failed = false) {
  $("status").textContent = message;
  $("status").className = failed ? "failed" : "";
}

async function score() {
  const { file } = state, text = $("text").value, request = ++state.request;
  if (!file && !text.trim()) return say("Type a text or choose a file.", true);
  say(`Scoring ${file ? file.name : "the text"}…`);
  $("result").hidden = Boolean(file) || $("result").hidden;
  const query = new URLSearchParams({ subsets: true, ...($("column").value && { text_column: $("column").value }) });
  const form = new FormData();
  if (file) form.append("file", file);
  const body = file ? { body: form } : { body: JSON.stringify([{ text }]), headers: { "Content-Type": "application/json" } };
  try {
    const model = await call("v1/model");
    const rows = await call(`v1/predict?${query}`, { method: "POST", ...body });
    if (request !== state.request) return;
    Object.assign(state, { rows, current: 0, off: new Set(), range: model.label_range });
    state.modalities = model.modalities.filter((name) => rows.some((row) => row.modalities.split("+").includes(name)));
    say(state.modalities.length ? "" : "There was no text, speech, face or picture to score.");
    showPlayer(file);
    showSwitches();
    showRows();
    $("result").hidden = false;
  } catch (error) {
    if (request !== state.request) return;
    $("result").hidden = true;
    say(error.message, true);
  }
}

function showPlayer(file) {
  URL.revokeObjectURL($("player").firstChild?.src);
  const tag = { video: "video", audio: "audio", image: "img" }[file?.type.split("/")[0]];
  const attributes = tag === "img" ? { alt: file.name } : { controls: "", playsinline: "" };
  $("player").replaceChildren(...(tag ? [make(tag, { src: URL.createObjectURL(file), ...attributes })] : []));
  player()?.addEventListener("timeupdate", () => {
    if (!isTimeline()) return;
    const time = player().currentTime, at = `${(100 * time) / state.rows.at(-1).end}%`;
    for (const end of ["x1", "x2"]) $("timeline").querySelector(".playhead").setAttribute(end, at);
    const index = Math.max(state.rows.findLastIndex((row) => row.start <= time + 0.01), 0);
    if (index !== state.current) showCurrent(index);
  });
}

function showSwitches() {
  $("says").replaceChildren(...state.modalities.map((name) => {
    const box = make("input", { type: "checkbox", checked: "", name });
    box.addEventListener("change", () => {
      state.off[box.checked ? "delete" : "add"](name);
      showRows();
    });
    return make("label", {}, box, make("span", {}, name), make("svg", { height: 12, "aria-hidden": true }), make("span"));
  }));
}

function choose(index) {
  if (isTimeline()) player().currentTime = state.rows[index].start;
  showCurrent(index);
}

function segment(row, index, total) {
  const across = { x: `${(100 * row.start) / total}%`, width: `${(100 * (row.end - row.start)) / total}%` };
  const y = (score) => 1.2 * (100 - share(score));
  const name = `${clock(row.start)}: ${signed(row.score)}`;
  const group = make("g", { class: row.label ?? "", tabindex: 0, role: "button", "aria-label": name });
  if (row.score != null) {
    group.append(make("rect", { ...across, class: "band", y: y(row.high), height: y(row.low) - y(row.high) }));
    group.append(make("rect", { ...across, y: y(row.score) - 2, height: 4 }));
  }
  group.append(make("rect", { ...across, class: "target", height: 120 }));
  group.addEventListener("click", () => choose(index));
  group.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(index);
  });
  return group;
}

function showRows() {
  const rows = state.rows.map(switched), total = rows.at(-1).end;
  $("timeline").toggleAttribute("hidden", !isTimeline());
  const at = isTimeline() ? `${(100 * player().currentTime) / total}%` : 0;
  $("timeline").replaceChildren(...(isTimeline() ? [
    make("line", { x2: "100%", y1: 60, y2: 60 }),
    ...rows.map((row, index) => segment(row, index, total)),
    ...["start", "middle", "end"].map((anchor, half) => make("text", { x: `${50 * half}%`, y: 136, "text-anchor": anchor }, clock((total * half) / 2))),
    make("line", { class: "playhead", x1: at, x2: at, y2: 120 }),
  ] : []));
  $("table").hidden = rows.length < 2;
  $("table").tBodies[0].replaceChildren(...rows.slice(0, MOST_ROWS).map((row, index) => {
    const button = make("button", { type: "button" }, isTimeline() ? clock(row.start) : row.id);
    button.addEventListener("click", () => choose(index));
    const words = make("td", { dir: "auto" }, (row.error ?? row.text ?? "").slice(0, 500));
    return make("tr", {}, make("td", {}, button), make("td", { class: row.label ?? "" }, signed(row.score)), words);
  }));
  $("count").textContent = rows.length > MOST_ROWS ? `The first ${MOST_ROWS} of ${rows.length} rows are shown.` : "";
  showCurrent(state.current);
}

function showCurrent(index) {
  state.current = index;
  const row = switched(state.rows[index]), [low, high] = state.range, scored = row.score != null;
  $("score").textContent = signed(row.score);
  $("label").textContent = row.label ?? "no score";
  for (const id of ["score", "label", "gauge"]) $(id).setAttribute("class", row.label ?? "");
  $("interval").textContent = scored ? `90% interval ${signed(row.low)} to ${signed(row.high)}` : "";
  $("words").textContent = row.error ?? row.text ?? "";
  $("gauge").replaceChildren(
    make("line", { x2: "100%", y1: 15, y2: 15 }),
    ...(scored ? [
      make("rect", { class: "band", x: `${share(row.low)}%`, width: `${share(row.high) - share(row.low)}%`, y: 6, height: 18 }),
      make("rect", { x: `${0.99 * share(row.score)}%`, width: "1%", y: 2, height: 26 }),
    ] : []),
    ...[["start", low], ["middle", (low + high) / 2], ["end", high]].map(([anchor, value]) => make("text", { x: `${share(value)}%`, y: 41, "text-anchor": anchor }, `${value}`.replace("-", "−"))),
  );
  state.modalities.forEach((name, position) => {
    const alone = state.rows[index].subsets[name], [, , bar, number] = $("says").children[position].children;
    const end = alone.score == null ? 50 : share(alone.score);
    bar.setAttribute("class", alone.label ?? "");
    bar.replaceChildren(make("line", { x2: "100%", y1: 6, y2: 6 }), make("rect", { x: `${Math.min(end, 50)}%`, width: `${Math.abs(end - 50)}%`, height: 12 }));
    number.textContent = signed(alone.score);
  });
  for (const list of [$("timeline").querySelectorAll("g"), $("table").tBodies[0].rows]) {
    [...list].forEach((node, position) => node.classList.toggle("current", position === index));
  }
}

// An apostrophe keeps a spreadsheet from running a cell as a formula.
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=@+\-＝＠＋－]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

function download(name, content) {
  const link = make("a", { download: name, href: URL.createObjectURL(new Blob([content])) });
  link.click();
  URL.revokeObjectURL(link.href);
}

function take(file) {
  state.file = file ?? null;
  $("column").value = "";
  $("column-field").hidden = true;
  if (file) score();
}

$("csv").addEventListener("click", () => {
  const rows = state.rows.map(switched), lines = [Object.keys(rows[0]), ...rows.map(Object.values)];
  download("scores.csv", "\ufeff" + lines.map((line) => line.map(cell).join(",")).join("\r\n"));
});
$("json").addEventListener("click", () => download("scores.json", JSON.stringify(state.rows.map(switched), null, 2)));
$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  score();
});
$("text").addEventListener("input", () => {
  $("file").value = "";
  take(null);
});
$("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  score();
});
$("file").addEventListener("change", () => take($("file").files[0]));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dropping");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  $("file").files = event.dataTransfer.files;
  take(event.dataTransfer.files[0]);
});
