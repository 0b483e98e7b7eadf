// What the user has typed and chosen, and which of it belongs together.
import { make } from "./rows.js";
import { $, isRecording, kindOf, stemOf } from "./settings.js";

let files = [];
let textScoredAlone = null;

const typed = () => ($("text").value.trim() ? $("text").value : "");

/** Each file, with any subtitles that were dropped beside a recording: of its name, or the only ones. */
function withSubtitles() {
  const recordings = files.filter(isRecording);
  const subtitles = files.filter((file) => kindOf(file) === "subtitles");
  const isOnlyPair = recordings.length === 1 && subtitles.length === 1;
  const belongs = (cues, recording) => isOnlyPair || cues.name.startsWith(`${stemOf(recording)}.`);
  const all = files.map((file) => ({ file, subtitles: isRecording(file) ? subtitles.find((cues) => belongs(cues, file)) : undefined }));
  return all.filter(({ file }) => !all.some((other) => other.subtitles === file));
}

const loneFile = () => (files.length === 1 ? files[0] : undefined);

/** The things to score: `file`, `subtitles` and `text`, of which any may be absent. */
export function chosenInputs() {
  const text = typed();
  const isCaption = kindOf(loneFile()) === "image" || (isRecording(loneFile()) && $("as-words").checked);
  if (text && isCaption) return [{ file: loneFile(), text }];
  const isNew = text && (!files.length || text !== textScoredAlone);
  if (isNew) textScoredAlone = text;
  return [...(isNew ? [{ text }] : []), ...withSubtitles()];
}

export function chosenOptions() {
  const fields = [...$("options").querySelectorAll("[name]")].filter((field) => field.type !== "checkbox" || field.checked);
  return Object.fromEntries(fields.map((field) => [field.name, field.value.trim()]));
}

function showChosen() {
  $("pairing").hidden = !(typed() && isRecording(loneFile()));
  $("chosen").replaceChildren(...files.map((file) => {
    const remove = () => {
      files = files.filter((other) => other !== file);
      showChosen();
    };
    return make("li", {}, file.name, make("button", { type: "button", ariaLabel: `Remove ${file.name}`, onclick: remove }, "×"));
  }));
}

/** `score` is called when the user asks for it, and when files arrive. */
export function watchInputs(score) {
  function take(list) {
    if (!list.length || $("work").hidden) return;
    files = [...list];
    // A text left over from an earlier try is not this recording's transcript.
    $("as-words").checked = Boolean(typed()) && typed() !== textScoredAlone;
    showChosen();
    score();
  }

  $("form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (!$("score-all").disabled) score();
  });
  $("text").addEventListener("input", showChosen);
  $("text").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    $("form").requestSubmit();
  });
  $("as-words").addEventListener("change", score);
  $("choose").addEventListener("click", () => $("file").click());
  $("file").addEventListener("change", () => {
    take($("file").files);
    $("file").value = ""; // or choosing the same file again would not count as a change
  });
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  document.addEventListener("drop", (event) => {
    document.body.classList.remove("dropping");
    if (event.dataTransfer.files.length) event.preventDefault();
    take(event.dataTransfer.files);
  });
}
