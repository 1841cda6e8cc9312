// A picture with its zones, lines and masks, and the list in which each is named and set.

import { blob, session } from "./api.js";
import { button, card, check, field, h, icon, number, put, redraw, save, select } from "./dom.js";
import { Screen } from "./screen.js";
import { Sketch } from "./sketch.js";

const KINDS = { lines: "line", zones: "zone", masks: "mask" };
const PURPOSES = {
  lines: "Counts what crosses it",
  zones: "Tells of what enters, stays and leaves",
  masks: "Ignores what stands in it",
};
const KEYS = "Or use the arrow keys and Space; Esc cancels.";

/** What is not saved yet, so that it outlasts a visit to another page. */
const drafts = new Map();
addEventListener("beforeunload", event => drafts.size && event.preventDefault());

const shapesOf = rules =>
  Object.keys(KINDS).flatMap(kind =>
    Object.entries(structuredClone(rules[kind] ?? {})).map(([name, rule]) => ({ kind, name, ...(kind === "masks" ? { points: rule } : rule) })),
  );

function directionsOf({ points: [[ax, ay], [bx, by]] }) {
  return Math.abs(bx - ax) >= Math.abs(by - ay) ? ["up", "down"] : ["left", "right"];
}

function rulesOf(shapes) {
  const rules = { zones: {}, lines: {}, masks: {} };
  for (const { kind, name, ...rule } of shapes) {
    if (Object.hasOwn(rules[kind], name)) throw new Error(`two ${kind} are called ${name}`);
    rules[kind] = { ...rules[kind], [name]: kind === "masks" ? rule.points : rule };
  }
  return rules;
}

const total = byLabel => Object.values(byLabel).reduce((sum, count) => sum + count, 0);

export class Editor {
  screen = new Screen();
  #tools = h("div", { class: "tools" });
  #hint = h("p", { class: "hint", role: "status" });
  #list = h("div", { class: "rules" });
  #tallies = new Map();
  #counts = null;
  #saved = {};

  /** `store` saves rules, and is left out for a file that is no stream. `key` tells drafts apart. */
  constructor({ key, name, store }) {
    Object.assign(this, { key, name, store });
    const hooks = {
      drawn: shape => this.#add(shape),
      moved: () => this.#moved(),
      chosen: shape => this.#choose(shape),
      stopped: () => this.#render(),
    };
    this.sketch = new Sketch(session.canWrite ? hooks : null);
    this.sketch.shapes = drafts.get(key) ?? [];
    const stage = h("div", { class: "stage" }, this.screen.element, this.sketch.element);
    this.screen.onsize = aspect => stage.style.setProperty("--aspect", aspect);
    this.picture = h("section", { class: "card view" }, h("div", { class: "backdrop" }, stage), this.#tools, this.#hint);
    const download = button([icon("download"), "YAML"], () => this.#download(), { class: "small", title: "Save as a file for detect --config" });
    this.panel = card(["Rules", download], this.#list);
    this.#render();
  }

  /** Takes the service's rules, unless the user is changing them. */
  update(rules, counts) {
    this.#counts = counts;
    const differs = JSON.stringify(rules) !== JSON.stringify(this.#saved);
    this.#saved = rules;
    if (differs && !drafts.has(this.key)) this.#reset();
    this.#showCounts();
  }

  #reset() {
    drafts.delete(this.key);
    this.sketch.shapes = shapesOf(this.#saved);
    this.#choose(null);
  }

  #add(shape) {
    const taken = new Set(this.sketch.shapes.map(one => one.name));
    for (let count = 1; !shape.name || taken.has(shape.name); count++) shape.name = `${KINDS[shape.kind]}-${count}`;
    this.sketch.shapes.push(shape);
    this.#changed();
    this.#choose(shape);
  }

  #moved() {
    const shape = this.sketch.selected;
    if (shape.kind === "lines" && [shape.direction, ...Object.keys(shape.names ?? {})].some(way => way && !directionsOf(shape).includes(way))) {
      delete shape.direction;
      delete shape.names;
    }
    this.#changed();
    this.#showList();
  }

  #choose(shape) {
    this.sketch.selected = shape;
    this.#render();
  }

  #changed() {
    drafts.set(this.key, this.sketch.shapes);
    this.sketch.render();
    this.#showTools();
  }

  async #save() {
    this.#saved = await this.store(rulesOf(this.sketch.shapes));
    this.#reset();
  }

  async #download() {
    const file = session.canWrite
      ? await blob("rules.yaml", { method: "POST", body: { ...this.#saved, ...rulesOf(this.sketch.shapes) } })
      : await blob(`streams/${encodeURIComponent(this.name)}/rules.yaml`);
    save(file, `${this.name}.yaml`);
    if (!this.store) drafts.delete(this.key);
  }

  #render() {
    this.sketch.render();
    this.#showTools();
    this.#showList();
  }

  #showTools() {
    const { sketch } = this;
    const kind = sketch.draft?.kind;
    const tool = ([one, noun]) => {
      const toggle = () => {
        if (sketch.draft?.kind === one) return sketch.cancel();
        sketch.begin(one);
        this.#render();
      };
      return button([icon(one), `Draw ${noun}`], toggle, { "aria-pressed": String(one === kind), title: PURPOSES[one] });
    };
    const unsaved = this.store && drafts.has(this.key);
    const ends = kind
      ? kind !== "lines" && button("Finish", () => sketch.finish(), { class: "primary" })
      : unsaved && [button("Discard", () => this.#reset()), button("Save rules", () => this.#save(), { class: "primary" })];
    redraw(this.#tools, session.canWrite && [Object.entries(KINDS).map(tool), h("div", { class: "row ends" }, ends)]);
    const how = kind === "lines" ? "Click its two ends, where feet or wheels pass." : "Click its corners, and then the first again.";
    redraw(this.#hint, kind && `${PURPOSES[kind]}. ${how} ${KEYS}`);
  }

  #showList() {
    const { shapes, selected } = this.sketch;
    const focused = [...this.#list.querySelectorAll(".rule > button")].indexOf(document.activeElement);
    this.#tallies = new Map(shapes.map(shape => [shape, h("span", { class: "tally" })]));
    const row = shape => {
      const open = shape === selected;
      const label = [icon(shape.kind), h("strong", {}, shape.name), this.#tallies.get(shape)];
      const toggle = button(label, () => this.#choose(open ? null : shape), { class: `plain ${shape.kind}`, "aria-expanded": String(open) });
      return h("div", { class: "rule" }, toggle, open && session.canWrite && this.#settings(shape));
    };
    const advice = session.canWrite ? "Draw a line to count crossings, a zone to hear of visits, or a mask to ignore a part." : "There are no zones, lines or masks.";
    put(this.#list, shapes.length ? shapes.map(row) : h("p", { class: "quiet" }, advice));
    this.#list.querySelectorAll(".rule > button")[focused]?.focus();
    this.#showCounts();
  }

  #showCounts() {
    for (const [{ kind, name, armed }, tally] of this.#tallies) {
      const counts = this.#counts?.[kind];
      const own = counts && Object.hasOwn(counts, name) && counts[name];
      const ways = () => Object.entries(own).map(([way, byLabel]) => `${number(total(byLabel))} ${way}`).sort().join(" · ");
      redraw(tally, armed === false ? "disarmed" : own && (kind === "zones" ? `${total(own)} inside` : ways() || "none yet"));
    }
  }

  #settings(shape) {
    const setter = (key, read) => ({
      oninput: ({ target }) => {
        shape[key] = read(target);
        this.#changed();
      },
    });
    const text = (key, value, placeholder) => h("input", { value, placeholder, ...setter(key, ({ value }) => value.trim() || (key === "name" ? "" : null)) });
    const remove = () => {
      this.sketch.shapes.splice(this.sketch.shapes.indexOf(shape), 1);
      this.#changed();
      this.#choose(null);
    };
    const ways = () => [["", "Both ways"], ...directionsOf(shape).map(way => [way, `Only ${way}`])];
    return h(
      "div",
      { class: "settings" },
      field("Name", text("name", shape.name)),
      shape.kind !== "masks" && [
        h(
          "div",
          { class: "pair" },
          field("Classes", text("classes", [shape.classes ?? []].flat().join(", "), "All")),
          shape.kind === "zones"
            ? field("Tell of a stay of", text("dwell", typeof shape.dwell === "number" ? `${shape.dwell}s` : shape.dwell, "Such as 1m"))
            : field("Counts", select(ways(), shape.direction ?? "", setter("direction", ({ value }) => value || null))),
        ),
        check("Armed", { checked: shape.armed !== false, ...setter("armed", ({ checked }) => checked) }),
        check("Keep a clip of each event", { checked: Boolean(shape.clip), ...setter("clip", ({ checked }) => checked) }),
      ],
      button(`Delete ${KINDS[shape.kind]}`, remove, { class: "danger small" }),
    );
  }
}

/** A slider that chooses which of a file's pictures the editor shows. */
export function scrubber(screen, routeAt, signal) {
  let asked = 0;
  const load = async at => {
    const turn = ++asked;
    try {
      const jpeg = await blob(routeAt(at), { signal });
      if (turn === asked) await screen.show(jpeg);
    } catch (error) {
      screen.say("No picture", error.message, true);
    }
  };
  load(0.5);
  const input = h("input", { type: "range", min: 0, max: 1, step: 0.02, value: 0.5, onchange: () => load(input.value) });
  return h("label", { class: "scrubber" }, "Position", input);
}
