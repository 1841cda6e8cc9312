// The wall of cameras.

import { blob, follow, get, path, poll, query, session } from "./api.js";
import { arrange, button, empty, h, icon, number, pill, put, redraw } from "./dom.js";
import { Screen } from "./screen.js";
import { addDialog } from "./settings.js";
import { rates } from "./stream.js";

const PAGE = 16;
const STATES = ["online", "degraded", "offline", "connecting", "waiting", "failed", "finished"];

class Tile {
  screen = new Screen();
  #caption = h("div", { class: "caption" });
  #asked = false;

  constructor(name) {
    this.element = h("a", { class: "tile", href: path`#/camera/${name}` }, this.screen.element, this.#caption);
  }

  update(stream, signal) {
    const { name, state, cause } = stream;
    const note = state === "degraded" && h("small", { title: cause }, cause);
    redraw(this.#caption, h("strong", { title: name }, name), h("span", {}, rates(stream)), pill(state), note);
    this.screen.explain(stream);
    if (state !== "finished" || this.screen.hasPicture || this.#asked) return;
    this.#asked = true;
    blob(path`streams/${name}/picture?size=small&at=0.5`, { signal }).then(
      jpeg => this.screen.show(jpeg),
      error => this.screen.say("No picture", error.message),
    );
  }
}

export function wallPage({ params, signal }) {
  const view = { search: params.get("search") ?? "", state: params.get("state"), offset: Math.max(0, params.get("offset") | 0) };
  const [grid, chips, pager, nothing] = ["wall", "chips", "pager", ""].map(kind => h("div", { class: kind }));
  const add = () => session.canWrite && button([icon("plus"), "Add camera"], addDialog, { class: "primary" });
  let tiles = new Map();
  let watching = new AbortController();
  let asked = 0;

  async function refresh() {
    const turn = ++asked;
    const { streams, total, states } = await get(`streams${query({ ...view, limit: PAGE })}`, signal);
    if (turn !== asked) return;
    if (view.offset && view.offset >= total) return change({ offset: 0 });
    watch(streams.map(one => one.name));
    for (const stream of streams) tiles.get(stream.name).update(stream, AbortSignal.any([signal, watching.signal]));
    showChips(states);
    showPager(total, streams.length);
    redraw(nothing, !total && explainNothing());
  }

  function watch(names) {
    if (String(names) === String([...tiles.keys()])) return;
    tiles = new Map(names.map(name => [name, tiles.get(name)?.screen.hasPicture ? tiles.get(name) : new Tile(name)]));
    arrange(grid, [...tiles.values()].map(tile => tile.element));
    grid.dataset.few = names.length <= 4;
    watching.abort();
    watching = new AbortController();
    const show = preview => tiles.get(preview.stream)?.screen.preview(preview);
    if (names.length) follow(`previews${query({ stream: names })}`, show, AbortSignal.any([signal, watching.signal]));
  }

  function change(changes) {
    Object.assign(view, { offset: 0 }, changes);
    history.replaceState(null, "", `#/cameras${query(view)}`);
    return refresh();
  }

  const chipOf = new Map([null, ...STATES].map(state => [state, button("", () => change({ state }), { class: "chip" })]));

  function showChips(states) {
    const all = Object.values(states).reduce((sum, count) => sum + count, 0);
    for (const [state, chip] of chipOf) {
      redraw(chip, state ?? "all", h("b", {}, number(state ? (states[state] ?? 0) : all)));
      chip.ariaPressed = state === view.state;
    }
    const shown = [...chipOf].filter(([state]) => states[state] || (state ? state === view.state : all || view.state));
    arrange(chips, shown.map(([, chip]) => chip));
  }

  const range = h("span");
  const [back, on] = [["Previous", -PAGE], ["Next", PAGE]].map(([label, step]) =>
    button(label, () => change({ offset: Math.max(0, view.offset + step) })),
  );
  put(pager, back, range, on).hidden = true;

  function showPager(total, shown) {
    pager.hidden = total <= PAGE;
    back.disabled = !view.offset;
    on.disabled = view.offset + PAGE >= total;
    redraw(range, `${number(view.offset + 1)}–${number(view.offset + shown)} of ${number(total)}`);
  }

  function explainNothing() {
    if (view.search || view.state) return empty("cameras", "No camera matches", h("p", {}, "Search for a part of its name, or choose another state."));
    const advice = session.canWrite ? "Add one by its RTSP or HTTP address, and its picture shows here." : "An operator can add them.";
    return empty("cameras", "No cameras yet", h("p", {}, advice), add());
  }

  const oninput = ({ target }) => change({ search: target.value }).catch(() => {}); // the poll tells
  const search = h("input", { type: "search", value: view.search, placeholder: "Search ( / )", "aria-label": "Search cameras", oninput });
  poll(refresh, 1500, signal);
  return [h("div", { class: "head" }, h("h1", {}, "Cameras"), chips, search, add()), nothing, grid, pager];
}
