// A picture and its boxes, drawn in one step so that they always belong together.

import { counted, h, icon, put, redraw, sentence } from "./dom.js";

const COLOURS = ["#ffd60a", "#4cc9f0", "#ff70a6", "#80ed99", "#ff9f1c", "#c8b6ff"];
const KNOWN = { person: 0, car: 1 };
const WAITS = {
  connecting: "Connecting…",
  waiting: "Waiting",
  offline: "Offline",
  failed: "Failed",
};

function colourOf(label) {
  const hash = [...label].reduce((sum, char) => (sum * 31 + char.codePointAt(0)) % 9973, 0);
  return COLOURS[Object.hasOwn(KNOWN, label) ? KNOWN[label] : 2 + (hash % 4)];
}

/** The part of a picture, in 16:9, that shows a box with its surroundings. */
function around({ width, height, detections: [{ box }] }) {
  const [left, top, right, bottom] = box;
  const wanted = Math.max(0.4 * width, 1.5 * (right - left), (1.5 * (bottom - top) * 16) / 9);
  const part = { width: Math.min(width, wanted), height: Math.min(height, (wanted * 9) / 16) };
  const start = (middle, length, most) => Math.max(0, Math.min(most - length, middle - length / 2));
  return { ...part, x: start((left + right) / 2, part.width, width), y: start((top + bottom) / 2, part.height, height) };
}

export class Screen {
  #canvas = h("canvas", { role: "img", "aria-label": "No picture yet", width: 640, height: 360 });
  #notice = h("div", { class: "notice" });
  #bare = h("span", { class: "badge", hidden: true }, "Its model has not answered yet");
  #next = null;
  #busy = false;
  hasPicture = false;
  onsize = () => {};
  element = h("div", { class: "screen" }, this.#canvas, this.#bare, this.#notice);

  /** With `zoomed`, it shows only the surroundings of the first box. */
  constructor({ zoomed = false } = {}) {
    this.zoomed = zoomed;
  }

  preview({ jpeg_base64, event }) {
    const bytes = Uint8Array.from(atob(jpeg_base64), char => char.charCodeAt(0));
    this.#bare.hidden = Boolean(event);
    return this.show(new Blob([bytes]), event);
  }

  /** `found` has `width`, `height` and `detections`. Of pictures that come too fast, the last is drawn. */
  async show(jpeg, found = null) {
    this.#next = { jpeg, found };
    if (this.#busy) return;
    this.#busy = true;
    try {
      for (let next; (next = this.#next); ) {
        this.#next = null;
        this.#draw(await createImageBitmap(next.jpeg), next.found);
      }
    } finally {
      this.#busy = false;
    }
  }

  /** Says why a stream has no picture, or that its picture is old. */
  explain({ state, cause }) {
    if (state in WAITS) this.say(WAITS[state], cause, ["offline", "failed"].includes(state));
    else if (this.hasPicture) put(this.#notice);
    else if (state !== "finished") this.say("Waiting for a picture…");
  }

  say(title, cause, bad = false) {
    redraw(this.#notice, bad && icon("warning"), h("strong", {}, title), cause && h("span", {}, sentence(cause)));
  }

  #draw(picture, found) {
    const canvas = this.#canvas;
    const whole = found ?? picture;
    const part = this.zoomed && found ? around(found) : { x: 0, y: 0, width: whole.width, height: whole.height };
    const aspect = part.width / part.height;
    const shown = Math.min(canvas.clientWidth || 640, canvas.clientHeight * aspect || 640);
    const width = Math.round(Math.min(1920, shown * devicePixelRatio));
    const height = Math.round(width / aspect);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    this.onsize(aspect);
    const pen = canvas.getContext("2d");
    const scale = width / part.width;
    pen.setTransform(1, 0, 0, 1, -part.x * scale, -part.y * scale);
    pen.drawImage(picture, 0, 0, whole.width * scale, whole.height * scale);
    picture.close();
    const boxes = found?.detections ?? [];
    for (const one of boxes.toReversed()) drawBox(pen, one, scale, width / shown, shown > 480 && !this.zoomed);
    canvas.ariaLabel = found ? `${counted(boxes.length, "object")}: ${boxes.map(one => one.label).join(", ")}` : "A picture";
    if (!this.hasPicture) put(this.#notice);
    this.hasPicture = true;
  }
}

function drawBox(pen, { box, label, score }, scale, px, roomy) {
  const [left, top, right, bottom] = box.map(value => value * scale);
  pen.strokeStyle = pen.fillStyle = colourOf(label);
  pen.lineWidth = (roomy ? 2 : 1.5) * px;
  pen.strokeRect(left, top, right - left, bottom - top);
  if (!roomy) return;
  const text = `${label} ${Math.round(100 * score)}%`;
  pen.font = `600 ${11 * px}px system-ui, sans-serif`;
  const width = pen.measureText(text).width + 8 * px;
  const x = Math.max(0, Math.min(left - px, pen.canvas.width - width));
  const y = Math.max(0, top - 16 * px);
  pen.fillRect(x, y, width, 16 * px);
  pen.fillStyle = "#101418";
  pen.fillText(text, x + 4 * px, y + 12 * px);
}
