// A picture with its zones, lines and masks, and the list in which each is named and set.

import { blob, session } from "./api.js";
import { button, card, check, field, h, icon, number, put, redraw, save, select, sentence } from "./dom.js";
import { Screen } from "./screen.js";
import { Sketch } from "./sketch.js";

const KINDS = { lines: "line", zones: "zone", masks: "mask" };
const PURPOSES = {
  lines: "Counts what crosses it",
  zones: "Tells of what enters, stays and leaves",
  masks: "Ignores what stands in it",
};
const KEYS = "Or use the arrow keys and Space; Esc cancels.";

/** The `shapes` that are not saved yet, and the rules that were their `base`. They outlast a visit to another page. */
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

/** A draft's shapes, with what others have added, changed or deleted since. Where both have, ours holds. */
function rebased(ours, base, theirs) {
  const [was, is] = [base, theirs].map(rules => new Map(shapesOf(rules).map(one => [`${one.kind} ${one.name}`, one])));
  const names = new Set(ours.map(one => `${one.kind} ${one.name}`));
  const kept = ours.map(one => (same(one, was.get(`${one.kind} ${one.name}`)) ? is.get(`${one.kind} ${one.name}`) : one));
  return [...kept.filter(Boolean), ...[...is].filter(([name]) => !was.has(name) && !names.has(name)).map(([, one]) => one)];
}

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const total = byLabel => Object.values(byLabel).reduce((sum, count) => sum + count, 0);

export class Editor {
  screen = new Screen();
  #tools = h("div", { class: "tools" });
  #hint = h("p", { class: "hint", role: "status" });
  #problem = h("p", { class: "hint problem", role: "alert" });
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
    this.sketch.shapes = drafts.get(key)?.shapes ?? [];
    const stage = h("div", { class: "stage" }, this.screen.element, this.sketch.element);
    this.screen.onsize = aspect => stage.style.setProperty("--aspect", aspect);
    this.picture = h("section", { class: "card view" }, h("div", { class: "backdrop" }, stage), this.#tools, this.#problem, this.#hint);
    const download = button([icon("download"), "YAML"], () => this.#download(), { class: "small", title: "Save as a file for detect --config" });
    this.panel = card(["Rules", download], this.#list);
    this.#render();
  }

  /** Takes the service's rules. */
  update(rules, counts) {
    this.#counts = counts;
    const draft = drafts.get(this.key);
    const differs = !same(rules, draft?.base ?? this.#saved);
    this.#saved = rules;
    if (differs && !draft) this.#reset();
    else if (differs) {
      this.sketch.shapes = Object.assign(draft, { shapes: rebased(draft.shapes, draft.base, rules), base: rules }).shapes;
      this.#choose(draft.shapes.find(one => one === this.sketch.selected) ?? null);
    }
    this.#showCounts();
  }

  get rules() {
    return rulesOf(this.sketch.shapes);
  }

  /** For when the draft has been put to use, or is of none. */
  forget() {
    drafts.delete(this.key);
  }

  #reset() {
    this.forget();
    put(this.#problem);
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
    drafts.set(this.key, { shapes: this.sketch.shapes, base: drafts.get(this.key)?.base ?? this.#saved });
    put(this.#problem);
    this.sketch.render();
    this.#showTools();
  }

  async #save() {
    try {
      this.#saved = await this.store(this.rules);
      this.#reset();
    } catch (error) {
      put(this.#problem, `Not saved. ${sentence(error.message.replace(/^(zone|line|mask)s\./, "$1 "))}`);
    }
  }

  async #download() {
    const file = session.canWrite
      ? await blob("rules.yaml", { method: "POST", body: { ...this.#saved, ...this.rules } })
      : await blob(`streams/${encodeURIComponent(this.name)}/rules.yaml`);
    save(file, `${this.name}.yaml`);
    if (!this.store) this.forget();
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
    const focused = [...this.#list.querySelectorAll(".rule > button")].indexOf(document.activeElement); // its place changes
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
      const ways = () => Object.keys(own).sort().map(way => `${number(total(own[way]))} ${way}`).join(" · ");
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
