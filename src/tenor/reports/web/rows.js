// The table of rows, for reports and the served page. Users' text only ever goes into text nodes.
const PAGE_SIZE = 25;
const collator = new Intl.Collator(undefined, { numeric: true, sensitivity: "base" });

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function signed(score) {
  if (score == null) return "–";
  const size = Math.abs(score).toFixed(2);
  return (size === "0.00" ? "" : score < 0 ? "−" : "+") + size;
}

export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (part) => String(part).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
}

export const percent = (share) => `${Math.round(100 * share)}%`;

const written = (cell) => (cell == null ? "" : typeof cell === "object" ? JSON.stringify(cell) : String(cell));

/** A text with its sentences coloured. Spans count characters as Python does, so an emoji is one. */
export function coloured(text, highlight) {
  const characters = Array.from(text ?? "");
  const part = (start, end) => characters.slice(start, end).join("");
  const words = make("div", { className: "words", dir: "auto" });
  let done = 0;
  for (const [start, end, score, tone] of highlight?.spans ?? []) {
    words.append(part(done, start), make("span", { className: `tone ${tone}`, title: signed(score) }, part(start, end)));
    done = end;
  }
  words.append(part(done));
  if (highlight?.mixed) words.prepend(make("span", { className: "badge" }, "mixed"), " ");
  return words;
}

function cell({ name, kind }, row, highlight) {
  const value = row[name];
  const node = make("td", { className: kind });
  if (kind === "score" || kind === "label") node.classList.add(row.label ?? "neutral");
  if (kind === "text") node.append(coloured(written(value), highlight));
  else if (kind === "score") node.append(signed(value));
  else if (value != null) {
    const format = { number: signed, share: percent, clock, label: String }[kind];
    node.append(format ? format(value) : make("div", { className: "words", dir: "auto" }, written(value)));
  }
  return node;
}

/** Compares rows by number. Blank cells go last either way, and a column of numbers typed as text sorts as numbers. */
function comparison(cells, direction) {
  const isBlank = (value) => value == null || value === "";
  const isNumeric = cells.every((value) => isBlank(value) || !Number.isNaN(Number(value)));
  const keys = cells.map((value) => (isBlank(value) ? null : isNumeric ? Number(value) : written(value).slice(0, 100)));
  const compare = isNumeric ? (a, b) => a - b : collator.compare;
  return (a, b) => (keys[a] === null) - (keys[b] === null) || (keys[a] === null ? 0 : direction * compare(keys[a], keys[b]));
}

/** Sorts, filters, searches and pages. Only the page in view is in the document, so many rows cost little. */
export class RowTable {
  #columns = [];
  #rows = [];
  #highlights = [];
  #searchable = [];
  #order = [];
  #found = [];
  #sort = null;
  #page = 0;
  #search = make("input", { type: "search", placeholder: "Search", ariaLabel: "Search", oninput: () => this.#filter(0) });
  #only = make(
    "select",
    { ariaLabel: "Show", onchange: () => this.#filter(0) },
    new Option("all rows", ""),
    ...["negative", "neutral", "positive", "mixed", "no score"].map((name) => new Option(name)),
  );
  #place = make("span", { className: "note", role: "status" });
  #previous = make("button", { type: "button", onclick: () => this.#turn(-1) }, "Previous");
  #next = make("button", { type: "button", onclick: () => this.#turn(1) }, "Next");
  #head = make("tr");
  #body = make("tbody");

  /** `decorate` may add to each row's element, given the row's number. */
  constructor(root, decorate = () => {}) {
    this.root = root;
    this.decorate = decorate;
    root.append(
      make("div", { className: "controls" }, this.#search, this.#only),
      make("div", { className: "scroll" }, make("table", { className: "rows" }, make("thead", {}, this.#head), this.#body)),
      make("div", { className: "controls" }, this.#previous, this.#next, this.#place),
    );
  }

  /** The search, the order and the page stay, so rows may be added while someone reads. */
  show(layout, rows, highlights) {
    this.#columns = layout.filter(({ name, kind }) => kind === "score" || rows.some((row) => written(row[name])));
    this.#rows = rows;
    this.#highlights = highlights;
    this.#searchable = [];
    this.#head.replaceChildren(...this.#columns.map(({ name, title, kind }) => {
      const button = make("button", { type: "button", onclick: () => this.#sortBy(name) }, title);
      return make("th", { className: kind, scope: "col" }, button);
    }));
    this.#arrange(this.#page);
  }

  #sortBy(name) {
    this.#sort = { name, direction: this.#sort?.name === name ? -this.#sort.direction : 1 };
    this.#arrange(0);
  }

  #arrange(page) {
    const { name, direction } = this.#sort ?? {};
    this.#order = [...this.#rows.keys()];
    if (name !== undefined) this.#order.sort(comparison(this.#rows.map((row) => row[name]), direction));
    this.#columns.forEach((column, index) => {
      this.#head.children[index].ariaSort = column.name !== name ? null : direction > 0 ? "ascending" : "descending";
    });
    this.#filter(page);
  }

  #filter(page) {
    const terms = this.#search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const only = this.#only.value;
    const searched = this.#columns.filter(({ kind }) => ["text", "own", "id", "error"].includes(kind));
    const words = (number) =>
      (this.#searchable[number] ??= searched.map(({ name }) => written(this.#rows[number][name])).join("\n").toLowerCase());
    const isWanted = (number) =>
      only === "mixed" ? this.#highlights[number]?.mixed : !only || (this.#rows[number].label ?? "no score") === only;
    this.#found = this.#order.filter((number) => isWanted(number) && terms.every((term) => words(number).includes(term)));
    this.#page = Math.min(page, Math.max(Math.ceil(this.#found.length / PAGE_SIZE) - 1, 0));
    this.#draw();
  }

  #turn(pages) {
    this.#page += pages;
    this.#draw();
    this.root.scrollIntoView();
  }

  #draw() {
    const first = this.#page * PAGE_SIZE;
    const shown = this.#found.slice(first, first + PAGE_SIZE);
    this.#body.replaceChildren(...shown.map((number) => {
      const line = make("tr", {}, ...this.#columns.map((column) => cell(column, this.#rows[number], this.#highlights[number])));
      this.decorate(line, number);
      return line;
    }));
    const [from, to, all] = [first + 1, first + shown.length, this.#found.length].map((count) => count.toLocaleString("en"));
    this.#place.textContent = shown.length ? `${from} to ${to} of ${all}` : "No row matches.";
    this.#previous.disabled = !first;
    this.#next.disabled = first + PAGE_SIZE >= this.#found.length;
    this.#previous.hidden = this.#next.hidden = this.#found.length <= PAGE_SIZE;
  }
}
