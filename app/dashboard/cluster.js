// Nodes, detectors, load and drops, and the scale control.

import { get, path, poll, send, session } from "./api.js";
import { button, card, counted, field, form, h, meter, number, pill, put, redraw, select, sentence, table, toast } from "./dom.js";
import { drops } from "./stream.js";

const MODES = [["auto", "One for each GPU or core"], ["count", "A fixed number"], ["range", "Follow the load"]];

const figure = (title, value, detail, gauge) =>
  h("section", { class: "card figure" }, h("h2", {}, title), h("b", {}, value), gauge, h("span", { class: "quiet" }, detail));

function figures(status, { total, states, totals }) {
  const { detectors_ready: ready, detectors_wanted: wanted, detectors_busy: busy, redis_used_mb: used, redis_limit_mb: limit } = status;
  const dropped = Object.values(totals.dropped_by_cause).reduce((sum, count) => sum + count, 0);
  const learning = status.learning_budget?.total;
  const gauge = (share, label) => meter(share, label, share > 0.85 ? "bad" : "");
  return [
    figure("Detectors", `${ready} of ${wanted}`, status.engines.join("; ") || status.detectors),
    figure("Load", ready ? `${number((100 * busy) / ready)}%` : "–", `${number(busy, 2)} detectors busy${learning ? `, and up to ${number(learning, 1)} for learning` : ""}`, gauge(ready && busy / ready, "Load")),
    figure("Frames a second", number(totals.fps_out), `${number(states.online ?? 0)} of ${counted(total, "stream")} online`),
    figure("Dropped frames", number(dropped), drops(totals.dropped_by_cause) || "Since each stream started"),
    limit && figure("Redis", `${number(used)} MB`, `of ${number(limit)} MB`, gauge(used / limit, "Redis's memory")),
  ];
}

function nodes({ nodes }) {
  const row = node => {
    const drained = node.state.startsWith("drain");
    const toggle = async () => {
      if (!drained && !confirm(`Move all work off ${node.name}? Without another node, its cameras stop.`)) return;
      await send(drained ? "DELETE" : "PUT", path`nodes/${node.name}/drain`);
    };
    const { name, state, cpus, gpus, detectors, streams, decoding_cores, note } = node;
    const action = session.canWrite && button(drained ? "Resume" : "Drain", toggle, { class: "small" });
    return [[h("strong", {}, name), note && h("small", {}, note)], pill(state), cpus, gpus, detectors, number(streams), `${number(decoding_cores, 2)} cores`, action];
  };
  if (!nodes.length) return h("p", { class: "quiet" }, "No node is known while the controller is not running.");
  return table(["Node", "State", "Cores", "GPUs", "Detectors", "Streams", "Decoding", ""], nodes.map(row));
}

function models(revisions) {
  const latest = new Map(revisions.map(one => [one.name, one]));
  const rollBack = name => async () => {
    if (confirm(`Have the streams that use ${name} go back to its earlier revision?`)) {
      toast(`${name} is as revision ${(await send("POST", path`models/${name}/rollback`)).restores} was`);
    }
  };
  const row = ({ name, revision, arch, classes }) => [
    h("strong", {}, `${name}@${revision}`),
    arch,
    classes.length > 4 ? `${classes.length} classes` : classes.join(", "),
    session.canWrite && revision > 1 && button("Roll back", rollBack(name), { class: "small" }),
  ];
  if (!latest.size) return h("p", { class: "quiet" }, "None yet. Add one with ", h("code", {}, "tinywatch models add FILE"), ".");
  return table(["Model", "Network", "Classes", ""], [...latest.values()].map(row));
}

function scaleControl(scale, refresh) {
  const mode = scale.max === null ? "auto" : scale.min === scale.max ? "count" : "range";
  const count = (name, label, value) => field(label, h("input", { name, value, type: "number", min: 0, required: true }));
  const parts = {
    count: h("fieldset", {}, count("count", "Detectors", scale.max ?? 1)),
    range: h("fieldset", { class: "pair" }, count("min", "At least", scale.min ?? 1), count("max", "At most", scale.max ?? 4)),
  };
  const show = chosen => Object.entries(parts).forEach(([name, part]) => (part.hidden = part.disabled = name !== chosen));
  const apply = async ({ mode, ...counts }) => {
    const numbers = Object.fromEntries(Object.entries(counts).map(([key, value]) => [key, Number(value)]));
    await send("PUT", "scale", mode === "auto" ? { count: "auto" } : numbers);
    toast("The scale is set");
    await refresh();
  };
  show(mode);
  const choice = field("Number of detectors", select(MODES, mode, { name: "mode", onchange: ({ target }) => show(target.value) }));
  const control = form(apply, choice, parts.count, parts.range, session.canWrite && h("button", { class: "primary" }, "Apply"));
  return h("fieldset", { disabled: !session.canWrite }, control);
}

export function clusterPage({ signal }) {
  const [notes, numbers, nodeList, modelList, control, others] = ["", "figures", "", "", "", "stack"].map(kind => h("div", { class: kind }));
  let shownScale = null;

  async function refresh() {
    const routes = ["status?streams=false", "streams?limit=0", "models", "sinks", "scale"];
    const [status, page, revisions, sinks, scale] = await Promise.all(routes.map(one => get(one, signal)));
    if (shownScale !== (shownScale = JSON.stringify(scale))) put(control, scaleControl(scale, refresh));
    const waits = status.running ? status.waiting.map(one => `Waiting: ${one}`) : ["The controller is not running, or is still starting."];
    const dropping = Object.entries(page.totals.most_dropped).map(([name, count]) => [h("a", { href: path`#/camera/${name}` }, name), number(count)]);
    const sinkRow = one => [[h("strong", {}, one.name), one.state !== "ok" && one.last_error && h("small", {}, sentence(one.last_error))], pill(one.state), number(one.delivered)];
    redraw(notes, waits.map(one => h("p", { class: "note degraded" }, one)));
    redraw(numbers, figures(status, page));
    redraw(nodeList, nodes(status));
    redraw(modelList, models(revisions));
    redraw(
      others,
      dropping.length > 0 && card("Most drops", table(["Stream", "Frames"], dropping)),
      sinks.length > 0 && card("Sinks", table(["Sink", "State", "Delivered"], sinks.map(sinkRow))),
    );
  }

  poll(refresh, 1500, signal);
  return [
    h("div", { class: "head" }, h("h1", {}, "Cluster")),
    notes,
    numbers,
    h("div", { class: "columns" }, h("div", {}, card("Nodes", nodeList), card("Models", modelList)), h("div", {}, card("Scale", control), others)),
  ];
}
