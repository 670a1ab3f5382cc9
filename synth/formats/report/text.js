"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The JSON value in a text of gzip and Base64. */
function unpacked(text) {
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function scaled(value, units) {
  const [name, scale] = units.find(([, scale]) => value >= scale) ?? units.at(-1);
  return `${FOUR_DIGITS.format(value / scale)} ${name}`;
}
// Python, which prints the same figures for the commands, rounds a tie to the even digit.
const FOUR_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, roundingMode: "halfEven", useGrouping: false });
const time = (seconds) => (seconds ? scaled(seconds, [["s", 1], ["ms", 1e-3], ["us", 1e-6], ["ns", 1e-9]]) : "0 s");
const size = (bytes) => scaled(bytes, [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["KB", 1e3], ["B", 1]]);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** The ids of some nodes, of which at most `most` stand in the text. */
function nodeNames(nodes, most) {
  const names = [...new Set(nodes)].map((node) => data.ids[node]);
  return names.length > most ? `${names.slice(0, most - 1).join(", ")} and ${names.length - most + 1} more` : names.join(", ");
}

/** Rising whole numbers with their runs joined, as in "1–3, 5". */
function runs(numbers) {
  const starts = numbers.filter((number, i) => numbers[i - 1] !== number - 1);
  const ends = numbers.filter((number, i) => numbers[i + 1] !== number + 1);
  const parts = starts.map((start, i) => (start === ends[i] ? start : `${start}–${ends[i]}`));
  return parts.length > 8 ? `${parts.slice(0, 6).join(", ")} … ${parts.at(-1)}` : parts.join(", ");
}

/** Names reach the page only through this, as text. */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const button = (text, onclick) => Object.assign(element("button", text), { type: "button", className: "link", onclick });

/** The cell of a row that holds names, and so the one that may wrap. */
const wrapping = (...content) => Object.assign(element("td", ...content), { className: "wraps" });
const tableRow = (...cells) => element("tr", ...cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : element("td", cell))));

const LISTED = 200; // rows that a table shows at first, and adds at a time

/** A table that shows part of a long list, says how much it leaves out, and shows more on request. */
class Table {
  constructor(table) { this.table = table; }

  /** Show a `row` for each of the `items`, beginning a little before the one at index `around`. */
  show(items, row, around = 0) {
    const first = clamp(around - 20, 0, Math.max(items.length - LISTED, 0));
    Object.assign(this, { items, row });
    this.fill(first, first + LISTED);
  }

  fill(first, end) {
    const leftOut = (count, where, show) => {
      if (count <= 0) return [];
      const cell = wrapping(`${counted(count, `${where} row`)} not shown. `, button("Show more", show));
      cell.colSpan = 3;
      return [Object.assign(element("tr", cell), { className: "more" })];
    };
    this.table.replaceChildren(
      ...leftOut(first, "earlier", () => this.fill(Math.max(first - LISTED, 0), end)),
      ...this.items.slice(first, end).map(this.row),
      ...leftOut(this.items.length - end, "further", () => this.fill(first, end + LISTED)),
    );
  }
}
