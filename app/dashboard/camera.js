// One stream: its picture and rules, counts, model and latest events.

import { follow, get, path, poll, query, send, session } from "./api.js";
import { countsCard } from "./chart.js";
import { button, card, facts, h, icon, meter, number, pill, redraw, sentence, toast } from "./dom.js";
import { Editor, scrubber } from "./editor.js";
import { EventList, SIGHTINGS } from "./events.js";
import { settingsDialog } from "./settings.js";
import { drops, isFile, rates } from "./stream.js";

const PHASES = {
  gathering: "The teacher serves, and gathers frames for a first model.",
  improving: "Its own model serves, and is being improved.",
  relearning: "The scene has changed, so it learns again.",
  auditing: "Its own model serves, and the teacher checks it now and then.",
};
const CHART_EVERY = 3; // polls

function health(stream) {
  const share = stream.expected_frames && stream.frame / stream.expected_frames;
  return [
    stream.cause && h("p", { class: `note ${stream.state}` }, sentence(stream.cause)),
    facts([
      ["Source", stream.source],
      ["Node", stream.node],
      ["Frames in", stream.node && `${number(stream.fps_in, 1)} a second`],
      ["Progress", share ? meter(share, "Progress") : null],
      ["Dropped", stream.node && (drops(stream.dropped_by_cause) || "None")],
      ["Reconnects", stream.reconnects || null],
      ["Last error", stream.last_error !== stream.cause && stream.last_error],
      ["Evidence", stream.evidence_trouble],
    ]),
  ];
}

function learning({ learning, teacher }, canLearn) {
  if (!teacher) return canLearn && h("p", { class: "quiet" }, "It does not learn. Turn that on in Settings, for a tiny model of this scene.");
  if (!learning) return h("p", { class: "quiet" }, "It learns while it is online.");
  const { phase, agreement, gathered, teacher_per_minute, note } = learning;
  const steps = Object.keys(PHASES).filter(one => one !== (phase === "relearning" ? "gathering" : "relearning"));
  steps.sort((a, b) => (b === "relearning") - (a === "relearning"));
  const agreed = agreement != null && [`${number(100 * agreement)}%`, meter(agreement, "Agreement", agreement < 0.6 ? "bad" : "")];
  return [
    h("ol", { class: "steps" }, steps.map(one => h("li", { "aria-current": one === phase && "step" }, one))),
    h("p", { class: "quiet" }, PHASES[phase]),
    facts([
      ["Teacher", `${teacher}, ${number(teacher_per_minute, 1)} frames a minute`],
      ["Gathered", `${number(gathered)} frames`],
      ["Agreement", agreed || "Not known before ten audits"],
      ["Latest", note && sentence(note)],
    ]),
  ];
}

export async function cameraPage({ name, signal }) {
  const route = path`streams/${name}`;
  let stream = await get(route, signal);
  const file = isFile(stream);
  const store = async rules => {
    const saved = await send("PUT", `${route}/rules`, rules);
    toast(stream.state === "finished" ? "Saved. This file is finished: to count in it, give the YAML to `tinywatch detect --config`." : "The rules are saved, and in force");
    return saved;
  };
  const editor = new Editor({ key: route, name, store });
  const counts = countsCard(name, file || Boolean(stream.expected_frames), signal);
  const events = new EventList({ stream: name, type: SIGHTINGS }, signal, { most: 8 });
  const [state, actions, status, model] = ["row state", "row", "", ""].map(kind => h("div", { class: kind }));
  let [polls, slider] = [0, null];

  const act = (label, method, where, done, body) =>
    button(label, async () => {
      await send(method, where, body);
      toast(done);
      await refresh();
    });

  function leaveIfRemoved(error) {
    if (error.status === 404 && !signal.aborted) {
      editor.forget();
      dispatchEvent(new Event("hashchange"));
    }
    throw error;
  }

  async function refresh() {
    const found = await Promise.all([route, `${route}/rules`, `${route}/counts`].map(one => get(one, signal))).catch(leaveIfRemoved);
    stream = found[0];
    editor.update(found[1], found[2]);
    const armed = stream.rules.armed !== false;
    if (file && !stream.node && !slider) editor.picture.append((slider = scrubber(editor.screen, at => `${route}/picture?at=${at}`, signal)));
    if (!slider) editor.screen.explain(stream);
    redraw(state, pill(stream.state), !armed && pill("disarmed"), h("span", { class: "quiet" }, rates(stream)));
    redraw(status, health(stream));
    redraw(model, facts([["Serving", stream.model], ["Classes", stream.classes?.join(", ") ?? "All"]]), learning(stream, !file));
    redraw(
      actions,
      session.canWrite && [
        ["offline", "failed"].includes(stream.state) && act("Try again", "PATCH", route, "Trying again", {}),
        armed ? act("Disarm", "POST", `${route}/disarm`, "Disarmed: no new events") : act("Arm", "POST", `${route}/arm`, "Armed"),
        button([icon("settings"), "Settings"], () => settingsDialog(stream, file)),
      ],
    );
    if (polls++ % CHART_EVERY === 0) await counts.refresh();
  }

  poll(refresh, 1000, signal);
  follow(`previews${query({ stream: name, size: "large" })}`, preview => editor.screen.preview(preview), signal);
  const all = h("a", { href: `#/events${query({ stream: name })}` }, "All events");
  return [
    h("div", { class: "head" }, h("h1", {}, name), state, actions),
    h(
      "div",
      { class: "columns" },
      h("div", {}, editor.picture, counts.element, card(["Latest events", all], events.element)),
      h("div", {}, editor.panel, card("Stream", status), card("Model", model)),
    ),
  ];
}
