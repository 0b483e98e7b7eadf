// What the server wrote into the page, and the one way to find an element.
export const $ = (id) => document.getElementById(id);

export const settings = JSON.parse($("settings").textContent);

export const suffixOf = (file) => file.name.match(/\.[^.]*$/)?.[0].toLowerCase() ?? "";

export const stemOf = (file) => file.name.slice(0, file.name.length - suffixOf(file).length);

/** video, audio, image, table, subtitles or threads. Anything else is for the server to refuse. */
export const kindOf = (file) => file && (settings.kinds[suffixOf(file)] ?? file.type.split("/")[0]);

export const isRecording = (file) => ["video", "audio"].includes(kindOf(file));

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
