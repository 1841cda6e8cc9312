// The page of all events, with its filters.

import { get, query } from "./api.js";
import { field, h, put, select } from "./dom.js";
import { EventList, SIGHTINGS } from "./events.js";

const TYPES = [
  ["", "Sightings"],
  ["line.crossed", "Line crossings"],
  ["zone.entered", "Zone entries"],
  ["zone.dwell", "Long stays"],
  ["object.appeared", "Objects appearing"],
  ["object.left,zone.exited", "Departures"],
  ["stream.*,model.changed", "Cameras' states"],
];

export function timelinePage({ params, signal }) {
  const list = h("div");
  const names = h("datalist", { id: "cameras" });
  const input = (name, attributes) => h("input", { name, value: params.get(name), placeholder: "Any", ...attributes });
  const suggest = async ({ target }) => {
    const { streams } = await get(`streams${query({ search: target.value, limit: 20 })}`, signal).catch(() => ({ streams: [] }));
    put(names, streams.map(one => h("option", { value: one.name })));
  };
  let listing = new AbortController();

  function apply() {
    const values = Object.fromEntries([...new FormData(filters)].map(([key, value]) => [key, value.trim()]));
    history.replaceState(null, "", `#/events${query(values)}`);
    listing.abort();
    listing = new AbortController();
    const filter = { ...values, type: values.type || SIGHTINGS, until: values.until && new Date(values.until).toISOString() };
    put(list, new EventList(filter, AbortSignal.any([signal, listing.signal])).element);
  }

  const filters = h(
    "form",
    { class: "filters", onchange: apply, onsubmit: event => event.preventDefault(), autocomplete: "off" },
    field("Camera", input("stream", { type: "search", list: "cameras", oninput: suggest, onfocus: suggest })),
    field("Kind", select(TYPES, params.get("type") ?? "", { name: "type" })),
    field("Class", input("label")),
    field("Zone or line", input("rule")),
    field("Before", input("until", { type: "datetime-local" })),
    names,
  );
  apply();
  return [h("div", { class: "head" }, h("h1", {}, "Events")), filters, list];
}
