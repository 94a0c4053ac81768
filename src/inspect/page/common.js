// The report's data, and helpers that create elements. A name from the model only ever becomes a
// text node.
"use strict";

const facts = JSON.parse(document.getElementById("facts").textContent);
const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
const link = (text, click) => html("button", { class: "link", click }, text);

function table(headings, rows, style = "") {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", { class: style }, headings && row("th", headings), rows.map((cells) => row("td", cells)));
}

function amount(number, unit) {
  let power = 0;
  for (; number >= 999.5 && power < 6; ++power) number /= 1000;
  return `${+number.toPrecision(3)} ${["", ..."kMGTPE"][power]}${unit}`.trim();
}
const bytes = (number) => amount(number, "B");
const time = (seconds) =>
  seconds >= 0.9995 ? `${+seconds.toPrecision(3)} s`
    : seconds >= 9.995e-4 ? `${+(seconds * 1e3).toPrecision(3)} ms` : `${+(seconds * 1e6).toPrecision(3)} \u00b5s`;
const percent = (part, whole) => (whole > 0 ? `${((100 * part) / whole).toFixed(1)}%` : "");
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const total = (list, number) => list.reduce((sum, entry) => sum + number(entry), 0);

/** The ticks of an axis: round numbers from 0 to at least `most`. */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10((most || 1) / 4));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 6 >= most);
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, i) => i * step);
}

/** Draws a vertical axis with its labels, and returns the function from a number to its y. */
function verticalAxis(chart, most, label, { left, right, top, bottom }) {
  const all = ticks(most);
  const y = (number) => bottom - ((bottom - top) * number) / all.at(-1);
  for (const tick of all) {
    chart.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, tick ? label(tick) : "0"),
    );
  }
  return y;
}

// Links each op and value to its neighbours, and each module to all the ops within it.
const items = facts.items;
const halfNames = ["forward", "backward"];
const baseOf = (half, id) => facts.values[half][facts.values[half][id].base];
facts.values.forEach((values, half) => {
  for (const value of Object.values(values)) Object.assign(value, { half, readers: [] });
});
items.forEach((item, id) => Object.assign(item, { id, isOp: "half" in item, ops: [], children: [] }));
for (const item of items) {
  if (item.parent !== null) items[item.parent].children.push(item);
  if (!item.isOp) continue;
  for (let outer = item; outer; outer = items[outer.parent]) outer.ops.push(item);
  for (const value of new Set(item.inputs.map((id) => baseOf(item.half, id)))) {
    value.readers.push(item);
    if ("from" in value) (facts.values[0][value.from].across ??= []).push(item);
  }
}
const crossing = Object.values(facts.values[0]).filter((value) => value.across);
