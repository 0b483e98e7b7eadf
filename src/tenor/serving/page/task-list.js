// A line per input, with its progress, its result or its error.
import { make, signed } from "./rows.js";
import { $, counted } from "./settings.js";

function outcome(task) {
  const rows = task.shownRows;
  if (rows.length === 1) {
    const [{ score, label }] = rows;
    return make("span", { className: label ?? "" }, label ? `${signed(score)} ${label}` : "There were no words, voice, face or picture to score.");
  }
  const counts = ["negative", "neutral", "positive"].map((label) => `${rows.filter((row) => row.label === label).length.toLocaleString("en")} ${label}`);
  return `${counted(rows.length, "row")}: ${counts.join(", ")}`;
}

function status(task) {
  if (task.state === "failed") return [make("span", { className: "failed", role: "alert" }, task.error)];
  if (task.state === "choosing") return [`Choose the ${task.preview.sheets.length > 1 ? "sheet and the " : ""}column with the texts.`];
  if (task.state === "cancelled") return [task.rows.length ? `Cancelled after the first ${counted(task.rows.length, "row")}.` : "Cancelled."];
  if (task.state === "done") return [outcome(task)];
  const bar = make("progress", { ariaLabel: task.name, ...(task.share !== null && { value: task.share }) });
  return [task.stage, ...(task.state === "running" ? [bar] : [])];
}

export function showTasks(tasks, selected, select) {
  // Alone, a finished text's line would only repeat the result below it.
  const isRedundant = tasks.length === 1 && !tasks[0].file && tasks[0].state === "done" && !tasks[0].notices.length;
  $("tasks").replaceChildren(...(isRedundant ? [] : tasks).map((task) => make(
    "li",
    { className: task === selected ? `${task.state} selected` : task.state },
    make("button", { type: "button", className: "link", onclick: () => select(task) }, task.name),
    " ",
    ...status(task),
    ...[...new Set(task.notices)].map((notice) => make("p", { className: "note" }, notice)),
  )));
}
