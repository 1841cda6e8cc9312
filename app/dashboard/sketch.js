// Shapes over a picture, and drawing and moving them with a pointer or the keyboard.
// A shape has a `kind` (zones, lines or masks), a `name`, and `points` in fractions.

import { put, svg } from "./dom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const NEAR_PX = 12;

const within = value => Math.round(1000 * Math.min(1, Math.max(0, value))) / 1000;

function nudged([x, y], { key, shiftKey }) {
  const step = shiftKey ? 0.1 : 0.01;
  return [within(x + ARROWS[key][0] * step), within(y + ARROWS[key][1] * step)];
}

export class Sketch {
  shapes = [];
  selected = null;
  /** The shape that is being drawn. */
  draft = null;
  #cursor = [0.5, 0.5];
  #dragged = null;

  /** `hooks` has `drawn(shape)`, `moved()`, `chosen(shape)` and `stopped()`. Without, nothing can be changed. */
  constructor(hooks) {
    this.hooks = hooks;
    const handlers = hooks && {
      tabindex: 0,
      role: "application",
      onpointerdown: event => this.#press(event),
      onpointermove: event => this.#move(event),
      onpointerup: event => this.#release(event),
      onkeydown: event => this.#key(event),
    };
    this.element = svg("svg", { class: "sketch", "aria-label": "Zones, lines and masks", ...handlers });
    new ResizeObserver(() => this.render()).observe(this.element);
  }

  begin(kind) {
    this.draft = { kind, name: "", points: [] };
    this.selected = null;
    this.element.focus({ preventScroll: true });
    this.render();
  }

  /** Keeps the draft if it is a whole shape. */
  finish() {
    const { draft } = this;
    if (draft.points.length < (draft.kind === "lines" ? 2 : 3)) return;
    this.draft = null;
    this.hooks.drawn(draft);
  }

  cancel() {
    this.draft = null;
    this.hooks.stopped();
  }

  render() {
    const { draft, selected } = this;
    this.element.classList.toggle("drawing", Boolean(draft));
    put(
      this.element,
      this.shapes.map(shape => this.#outline(shape, shape.points)),
      draft && [this.#outline(draft, [...draft.points, this.#cursor]), this.#dot(this.#cursor, { class: "cursor" })],
      draft?.points.map(point => this.#dot(point, { class: "corner" })),
      this.hooks && selected?.points.map((_, place) => this.#handle(selected, place)),
    );
  }

  #px([x, y]) {
    return [x * this.element.clientWidth, y * this.element.clientHeight];
  }

  #near(one, other) {
    const [[ax, ay], [bx, by]] = [this.#px(one), this.#px(other)];
    return Math.hypot(ax - bx, ay - by) < NEAR_PX;
  }

  #at({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return [within((clientX - left) / width), within((clientY - top) / height)];
  }

  #outline(shape, corners) {
    const pixels = corners.map(point => this.#px(point));
    const [x, y] = pixels.reduce((highest, point) => (point[1] < highest[1] ? point : highest));
    const [tag, points] = [shape.kind === "lines" ? "polyline" : "polygon", pixels.join(" ")];
    const toLeft = x > this.element.clientWidth - 100;
    const onpointerdown = event => {
      if (this.draft || !this.hooks) return;
      event.stopPropagation();
      this.hooks.chosen(shape);
    };
    return svg(
      "g",
      { class: `shape ${shape.kind} ${shape === this.selected ? "selected" : ""} ${shape.armed === false ? "disarmed" : ""}`, onpointerdown },
      svg(tag, { points, class: "halo" }),
      svg(tag, { points }),
      svg("text", { x: x + (toLeft ? -10 : 10), y: Math.max(16, y - 8), "text-anchor": toLeft ? "end" : "start" }, shape.name),
    );
  }

  #dot(point, attributes) {
    const [cx, cy] = this.#px(point);
    return svg("circle", { cx, cy, r: 6, ...attributes });
  }

  #handle(shape, place) {
    return this.#dot(shape.points[place], {
      class: "handle",
      tabindex: 0,
      "aria-label": `Point ${place + 1} of ${shape.name}. The arrow keys move it`,
      onpointerdown: event => {
        event.stopPropagation();
        this.element.setPointerCapture(event.pointerId);
        this.#dragged = place;
      },
      onkeydown: event => {
        if (!(event.key in ARROWS)) return;
        event.preventDefault();
        shape.points[place] = nudged(shape.points[place], event);
        this.hooks.moved();
      },
    });
  }

  #place(point) {
    const { kind, points } = this.draft;
    if (points.length && [points[0], points.at(-1)].some(one => this.#near(one, point))) return this.finish();
    points.push((this.#cursor = point));
    if (kind === "lines") this.finish();
    this.render();
  }

  #press(event) {
    if (!this.draft) return this.hooks.chosen(null);
    this.element.setPointerCapture(event.pointerId);
    this.#place(this.#at(event));
  }

  #move(event) {
    if (this.#dragged !== null) this.selected.points[this.#dragged] = this.#at(event);
    else if (this.draft) this.#cursor = this.#at(event);
    else return;
    this.render();
  }

  #release(event) {
    if (this.#dragged !== null) this.hooks.moved();
    else if (this.draft?.kind === "lines" && this.draft.points.length) this.#place(this.#at(event));
    this.#dragged = null;
  }

  #key(event) {
    if (!this.draft) return;
    if (event.key in ARROWS) this.#cursor = nudged(this.#cursor, event);
    else if (event.key === " ") this.#place(this.#cursor);
    else if (event.key === "Enter") this.finish();
    else if (event.key === "Escape") this.cancel();
    else if (event.key === "Backspace") this.draft.points.pop();
    else return;
    event.preventDefault();
    this.render();
  }
}
