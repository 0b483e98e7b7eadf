// One row in full: its score, how sure that is, its words, and what each modality says alone.
import { clock, coloured, make, percent, signed } from "./rows.js";
import { $, settings } from "./settings.js";

const [lowest, highest] = settings.label_range;
const middle = (lowest + highest) / 2;
const across = (score) => (100 * (score - lowest)) / (highest - lowest);

function stretch(span, from, to) {
  Object.assign(span.style, { left: `${across(Math.min(from, to))}%`, width: `${Math.abs(across(to) - across(from))}%` });
}

function showGauge({ score, low, high, label }) {
  const [track, scale] = $("gauge").children;
  $("gauge").hidden = score == null;
  track.className = `track ${label ?? ""}`;
  stretch(track.querySelector(".band"), low, high);
  track.querySelector(".needle").style.left = `${across(score)}%`;
  const marks = [`${lowest} negative`, `${middle}`, `positive ${highest}`];
  scale.replaceChildren(...marks.map((mark) => make("span", {}, mark.replace("-", "−"))));
}

/** `changed` is called after a modality is switched on or off. */
export function showSwitches(task, changed) {
  const { modalities } = task;
  $("switches").hidden = modalities.length < 2;
  $("switches").lastChild.replaceChildren(...modalities.map((name) => {
    const box = make("input", { type: "checkbox", name, checked: !task.off.has(name) });
    box.onchange = () => {
      task.off[box.checked ? "delete" : "add"](name);
      changed();
    };
    const track = make("span", { className: "track" }, make("span"));
    return make("label", {}, box, make("span", {}, settings.modality_words[name] ?? name), track, make("output"));
  }));
}

export function showReading(task, number) {
  const row = task.switched(task.rows[number]);
  const sureness = row.confidence == null ? "" : `${percent(row.confidence)} sure; `;
  const time = typeof row.start === "number" ? `At ${clock(row.start)}` : `Row ${number + 1}`;
  $("where").textContent = task.rows.length > 1 ? [time, row.speaker].filter(Boolean).join(", ") : "";
  $("score").textContent = signed(row.score);
  $("label").textContent = row.label ?? "no score";
  $("score").className = $("label").className = row.label ?? "";
  $("doubt").textContent = row.score == null ? "" : `${sureness}90% interval ${signed(row.low)} to ${signed(row.high)}`;
  const text = row[task.layout.find(({ kind }) => kind === "text")?.name];
  $("words").replaceChildren(row.error ? coloured(row.error) : coloured(text, task.highlights[number]));
  showGauge(row);
  for (const label of $("switches").querySelectorAll("label")) {
    const [box, , track, output] = label.children;
    const alone = task.rows[number].subsets?.[box.name] ?? {};
    track.className = `track ${alone.label ?? ""}`;
    stretch(track.firstChild, middle, alone.score ?? middle);
    output.textContent = signed(alone.score);
  }
}
