// A stream's counts over time, as stacked bars.

import { get, now, path, query } from "./api.js";
import { card, h, number, redraw, select } from "./dom.js";

const MINUTE_MS = 60_000;
const RANGES = { hour: [1, 60], day: [30, 48], week: [180, 56] }; // minutes in a bar, and bars
const LENGTHS = [1, 2, 5, 10, 15, 30, 60, 180, 360, 1440];
const MOST_BARS = 60;
const SERIES = 6;
const UNKNOWN_BEFORE_MS = Date.UTC(1971, 0);

const subjectOf = ({ type, rule }) => (rule ? `${type === "line.crossed" ? "Crossing" : "Entering"} ${rule}` : "Objects that appear");

function timeOf(ms, withDay) {
  if (ms < UNKNOWN_BEFORE_MS) return `${number(ms / MINUTE_MS)} min`;
  return new Date(ms).toLocaleString([], { weekday: withDay ? "short" : undefined, hour: "2-digit", minute: "2-digit" });
}

function bars(rows, firstMs, stepMs, count) {
  const totals = new Map();
  const columns = Array.from({ length: count }, () => new Map());
  for (const row of rows) {
    const series = row.direction ?? row.label;
    const column = columns[Math.floor((Date.parse(row.start) - firstMs) / stepMs)];
    for (const sums of column ? [column, totals] : []) sums.set(series, (sums.get(series) ?? 0) + row.count);
  }
  const names = [...totals.keys()].sort();
  const sum = column => [...column.values()].reduce((all, one) => all + one, 0);
  const top = 2 * Math.ceil(Math.max(1, ...columns.map(sum)) / 2);
  const withDay = stepMs * count > 1440 * MINUTE_MS;
  const colour = name => `series-${names.indexOf(name) % SERIES}`;
  const bar = (column, place) => {
    const parts = names.filter(name => column.has(name));
    const title = [timeOf(firstMs + place * stepMs, withDay), ...parts.map(name => `${name}: ${number(column.get(name))}`)].join("\n");
    return h("div", { title }, parts.map(name => h("div", { class: colour(name), style: { height: `${(100 * column.get(name)) / top}%` } })));
  };
  return [
    h(
      "div",
      { class: "chart", "aria-hidden": "true" },
      h("div", { class: "levels" }, [top, top / 2, 0].map(level => h("span", {}, number(level)))),
      h("div", { class: "bars" }, columns.map(bar)),
      h("div", { class: "times" }, [0, count >> 1, count].map(place => h("span", {}, timeOf(firstMs + place * stepMs, withDay)))),
    ),
    h("div", { class: "legend" }, names.map(name => h("span", {}, h("i", { class: colour(name) }), `${name} `, h("b", {}, number(totals.get(name)))))),
  ];
}

/** A file's bars span what it has counted, and a camera's end now. */
function span(rows, range) {
  if (range) {
    const [minutes, count] = RANGES[range];
    const stepMs = minutes * MINUTE_MS;
    return [(Math.floor(now() / stepMs) - count + 1) * stepMs, stepMs, count];
  }
  const [first, last] = [rows[0], rows.at(-1)].map(row => Date.parse(row.start));
  const fitting = (last - first) / MINUTE_MS / (MOST_BARS - 1);
  const stepMs = MINUTE_MS * (LENGTHS.find(one => one >= fitting) ?? Math.ceil(fitting));
  const firstMs = Math.floor(first / stepMs) * stepMs;
  return [firstMs, stepMs, Math.max(10, Math.floor((last - firstMs) / stepMs) + 1)];
}

export function countsCard(name, isFile, signal) {
  const body = h("div");
  let chosen = null;
  const subject = select([], "", { "aria-label": "What is counted", hidden: true, onchange: () => ((chosen = subject.value), refresh()) });
  const ranges = Object.keys(RANGES).map(one => [one, `Last ${one}`]);
  const range = !isFile && select(ranges, "hour", { "aria-label": "Period", onchange: () => refresh() });

  async function refresh() {
    const [firstMs, stepMs] = range ? span([], range.value) : [0, MINUTE_MS];
    const within = query({ every: stepMs / 1000, since: range && new Date(firstMs).toISOString() });
    const rows = await get(path`streams/${name}/counts/history` + within, signal);
    const subjects = [...new Set(rows.map(subjectOf))].sort();
    subject.hidden = !rows.length;
    if (!rows.length) return redraw(body, h("p", { class: "quiet" }, "Nothing has appeared, entered a zone or crossed a line in this time."));
    redraw(subject, subjects.map(one => h("option", { value: one }, one)));
    subject.value = subjects.includes(chosen) ? chosen : subjects[0];
    redraw(body, bars(rows.filter(row => subjectOf(row) === subject.value), ...span(rows, range && range.value)));
  }

  return { element: card(["Counts", subject, range], body), refresh };
}
