// Requests to the server. Every failure becomes an Error whose message is a plain sentence.
const UNREACHABLE = "The server can't be reached. Check that it is running, then try again.";
const CUT_OFF = "The connection was lost before the scoring ended. Check that the server is running, then try again.";
const BUSY = "The server is busy with other files. Try again in a moment.";

export class WrongToken extends Error {}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

function headersFor(body) {
  // A header holds bytes, and the server compares them as UTF-8.
  const bearer = token.get() && String.fromCharCode(...new TextEncoder().encode(token.get()));
  return {
    "Tenor-Interface": "page",
    ...(bearer && { Authorization: `Bearer ${bearer}` }),
    ...(typeof body === "string" && { "Content-Type": "application/json" }),
  };
}

/** `body` is a form, or a value to send as JSON. Empty values of `query` are left out. */
export async function request(path, { query = {}, body, signal } = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  if (body && !(body instanceof FormData)) body = JSON.stringify(body, (_, value) => value?.toWellFormed?.() ?? value);
  const options = { method: body ? "POST" : "GET", headers: headersFor(body), body, signal };
  const reply = await fetch(`${path}?${given}`, options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (reply.ok) return reply;
  if (reply.status === 401) throw new WrongToken("That token is wrong.");
  if (reply.status === 429) throw new Error(BUSY);
  // A proxy's refusal is not JSON.
  const { detail } = await reply.json().catch(() => ({ detail: `The server answered with error ${reply.status}.` }));
  throw new Error(detail);
}

/** The events of a streamed reply, up to its `done`. */
export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new Error(CUT_OFF);
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if (event.event === "error") throw new Error(event.detail);
      if (event.event === "done") return;
      yield event;
    }
  }
}

export function form(fields) {
  const data = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) data.append(name, value);
  return data;
}
