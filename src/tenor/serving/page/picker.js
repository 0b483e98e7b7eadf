// Choosing a spreadsheet's sheet and its column of texts, over a preview.
import { make } from "./rows.js";
import { $ } from "./settings.js";

let shownPreview = null;

function fill(select, names, chosen) {
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

function showPreview({ columns, rows }) {
  const line = (tag, cells) =>
    make("tr", {}, ...cells.map((cell, index) => make(tag, { className: index === $("column").selectedIndex ? "picked" : "", dir: "auto" }, cell ?? "")));
  $("preview").replaceChildren(line("th", columns), ...rows.map((cells) => line("td", cells)));
  const picked = $("preview").querySelector(".picked");
  if (picked) $("preview").parentElement.scrollLeft = picked.offsetLeft - 40;
}

/** `score` is called with the task once its choice is made, and `fail` with any error. */
export function showPicker(task, score, fail) {
  const preview = task?.preview;
  $("picker").hidden = !preview || (task.state !== "choosing" && preview.columns.length < 2 && preview.sheets.length < 2);
  if ($("picker").hidden) return;
  $("picker").querySelector("button").disabled = ["waiting", "running"].includes(task.state) || !preview.columns.length;
  if (preview !== shownPreview) {
    shownPreview = preview;
    fill($("sheet"), preview.sheets, preview.sheet);
    fill($("column"), preview.columns, task.choice?.sheet === preview.sheet ? task.choice.text_column : preview.text_column);
    $("sheet").parentElement.hidden = preview.sheets.length < 2;
    showPreview(preview);
  }
  // Once there are scores, the preview is in their way until another column is considered.
  $("preview").hidden = task.state !== "choosing" && task.choice?.sheet === preview.sheet && task.choice.text_column === $("column").value;
  $("column").onchange = () => {
    $("preview").hidden = false;
    showPreview(preview);
  };
  $("sheet").onchange = async () => {
    await task.look($("sheet").value).catch(fail);
    $("sheet").value = task.preview.sheet;
    showPicker(task, score, fail);
  };
  $("picker").onsubmit = (event) => {
    event.preventDefault();
    task.choice = { sheet: preview.sheet, text_column: $("column").value };
    score(task);
  };
}
