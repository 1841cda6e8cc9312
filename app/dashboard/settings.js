// The dialogs that add, change and remove a stream.

import { get, path, send } from "./api.js";
import { button, check, dialog, field, form, h, select, toast } from "./dom.js";

const EXAMPLE = "rtsp://user:password@192.0.2.10/stream2";
const LEARN = "Learn a tiny, far cheaper model for this camera";

async function modelOptions() {
  return [...new Set((await get("models")).map(one => one.name))].map(name => [name, name]);
}

const address = attributes => h("input", { name: "source", spellcheck: "false", autocapitalize: "off", ...attributes });
const classesField = value => field("Classes", h("input", { name: "classes", value, placeholder: "All, or such as: person, car" }));
const rateField = value =>
  field("Frames a second", h("input", { name: "fps", value, type: "number", min: 0, step: "any", placeholder: "5, or all of a file" }));

const settingsOf = ({ source, model, classes, fps, min_score, learn, lazy }) => ({
  source: source.trim(),
  model: model || null,
  classes: classes.trim() || null,
  fps: fps ? Number(fps) : null,
  min_score: min_score ? Number(min_score) : null,
  learn: Boolean(learn),
  lazy: Boolean(lazy),
});

/** For a `file`, the stream gets the rules in its `editor`. */
export async function addDialog(file, editor) {
  const models = [["", "Default (the general detector, unless configured)"], ...(await modelOptions())];
  const add = async values => {
    const { learn, lazy, ...settings } = settingsOf(values);
    const { streams } = await send("POST", "streams", { name: values.name.trim(), ...settings, ...editor?.rules, learn: learn || null, snapshot: file && Boolean(values.snapshot) });
    editor?.forget();
    location.hash = streams.length > 1 ? path`#/cameras?search=${values.name.trim()}` : path`#/camera/${streams[0]}`;
  };
  const content = form(
    add,
    field("Name", h("input", { name: "name", required: true, autofocus: true, maxlength: 64, placeholder: "front-gate" })),
    field("Address", address({ required: true, value: file, placeholder: EXAMPLE }), !file && "The camera's small stream is best. Its password is never shown again."),
    field("Model", select(models, "", { name: "model" })),
    h("div", { class: "pair" }, classesField(), rateField()),
    file ? check("Keep a snapshot of each event", { name: "snapshot", checked: true }) : check(LEARN, { name: "learn" }),
    h("footer", {}, h("button", { class: "primary" }, "Add")),
  );
  dialog(file ? "Detect in this file" : "Add a camera", content);
}

export async function settingsDialog(stream, isFile) {
  const route = path`streams/${stream.name}`;
  const update = async values => {
    const changed = Object.entries(settingsOf(values)).filter(([key, value]) => value !== before[key]);
    if (changed.length) await send("PATCH", route, Object.fromEntries(changed));
    box.close();
    toast("Saved");
  };
  const content = form(
    update,
    field("New address", address({ placeholder: `Leave empty to keep ${stream.source}`, autofocus: true })),
    field("Model", select([["", `Keep ${stream.model}`], ...(await modelOptions())], "", { name: "model" })),
    classesField(stream.classes?.join(", ")),
    h(
      "div",
      { class: "pair" },
      rateField(stream.fps),
      field("Minimum score", h("input", { name: "min_score", value: stream.min_score, type: "number", min: 0, max: 1, step: "any", placeholder: "The model's own" })),
    ),
    !isFile && check(LEARN, { name: "learn", checked: Boolean(stream.teacher) }),
    check("Save work while the scene is still; new objects may be seen up to two seconds later", { name: "lazy", checked: Boolean(stream.lazy) }),
    h("footer", {}, button("Remove…", () => removeDialog(stream.name), { class: "danger" }), h("button", { class: "primary" }, "Save")),
  );
  const before = settingsOf(Object.fromEntries(new FormData(content)));
  const box = dialog(`Settings of ${stream.name}`, content);
}

function removeDialog(name) {
  const remove = async () => {
    await send("DELETE", path`streams/${name}`);
    location.hash = "#/";
    toast(`Removed ${name}`);
  };
  const keep = button("Keep it", () => box.close(), { autofocus: true });
  const warning = h("p", {}, "Its rules, detections and counts are deleted with it. This cannot be undone.");
  const box = dialog(`Remove ${name}?`, form(remove, warning, h("footer", {}, keep, h("button", { class: "danger" }, "Remove"))));
}
