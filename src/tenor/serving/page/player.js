// The user's own file, played or shown from their disk.
import { make } from "./rows.js";
import { $, kindOf, suffixOf } from "./settings.js";

let shownFile;
let address;

export const player = () => $("player").querySelector("video, audio");

/** `onTime` is called with the seconds played. */
export function showPlayer(file, onTime) {
  if (file === shownFile) return;
  shownFile = file;
  URL.revokeObjectURL(address);
  $("player").replaceChildren();
  const tag = { video: "video", audio: "audio", image: "img" }[kindOf(file)];
  if (!tag) return;
  address = URL.createObjectURL(file);
  const media = make(tag, { src: address, alt: file.name, controls: true, playsInline: true });
  const excuse = (what) => make("p", { className: "note" }, `This browser can't ${what}. The scores don't depend on that.`);
  const format = suffixOf(file).slice(1).toUpperCase();
  media.onerror = () => media.replaceWith(excuse(`${tag === "img" ? "show" : "play"} this ${format} file`));
  media.onloadedmetadata = () => media.videoWidth === 0 && media.after(excuse("find a picture that it can show in this file"));
  media.ontimeupdate = () => onTime(media.currentTime);
  $("player").append(media);
}

/** A line through every lane, at the time played. */
export function showPlayhead(seconds) {
  for (const lane of document.querySelectorAll(".lane")) {
    const line = lane.querySelector(".playhead") ?? lane.appendChild(document.createElementNS(lane.namespaceURI, "line"));
    const share = (seconds - lane.dataset.start) / (lane.dataset.end - lane.dataset.start);
    const at = `${100 * Math.min(Math.max(share, 0), 1)}%`;
    for (const [name, value] of Object.entries({ class: "playhead", x1: at, x2: at, y2: "100%" })) line.setAttribute(name, value);
  }
}
