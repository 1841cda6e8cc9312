// One event: its card, its snapshot and clip, and calling it false.

import { blob, now, path, send, session, sleep } from "./api.js";
import { button, dialog, facts, h, icon, number, put, save, sentence, toast } from "./dom.js";
import { Screen } from "./screen.js";

const DEEDS = {
  "object.appeared": () => "appeared",
  "object.left": () => "left",
  "zone.entered": ({ rule }) => `entered ${rule}`,
  "zone.exited": ({ rule }) => `exited ${rule}`,
  "zone.dwell": ({ rule, duration_s }) => `stayed ${number(duration_s)} s in ${rule}`,
  "line.crossed": ({ rule, direction }) => `crossed ${rule}, ${direction}`,
};
const CLOSING = ["object.left", "zone.exited"]; // their snapshot is that of their beginning
const FRESH_MS = 90_000;

const loaders = new WeakMap();
const inSight = new IntersectionObserver(
  entries => {
    for (const { target } of entries.filter(one => one.isIntersecting)) {
      inSight.unobserve(target);
      loaders.get(target)();
    }
  },
  { rootMargin: "300px" },
);

function headline(event) {
  if (event.type in DEEDS) return `${event.label} ${DEEDS[event.type](event)}`;
  return event.model ? `Now runs ${event.model}` : `Stream ${event.type.replace("stream.", "")}`;
}

/** It is made after its event. Waiting on the server would hold one of the browser's six connections. */
async function evidence(event, name, signal) {
  for (let tries = 0; ; tries++) {
    try {
      return await blob(path`evidence/${name}`, { signal });
    } catch (error) {
      if (error.status !== 404 || tries > 70 || now() - Date.parse(event.time) > FRESH_MS) throw error;
    }
    await sleep(tries ? 1000 : 300);
  }
}

async function showSnapshot(screen, event, signal) {
  try {
    const jpeg = await evidence(event, event.snapshot, signal);
    await screen.show(jpeg, CLOSING.includes(event.type) ? null : { ...event, detections: [event] });
  } catch (error) {
    screen.say("No snapshot", error.status === 404 ? "it is no longer kept" : error.message);
  }
}

function details(event) {
  const closing = new AbortController();
  const screen = new Screen();
  const view = h("div", { class: "evidence" }, screen.element);
  const download = (name, label) =>
    name && button([icon("download"), label], async () => save(await evidence(event, name, closing.signal), `${event.stream}-${name}`));
  const play = async () => {
    const src = URL.createObjectURL(await evidence(event, event.clip, closing.signal));
    closing.signal.addEventListener("abort", () => URL.revokeObjectURL(src));
    const onerror = () => put(view, h("p", { class: "problem" }, "This browser cannot play the camera's codec. Download the clip instead."));
    put(view, h("video", { src, controls: true, autoplay: true, loop: true, playsinline: true, onerror }));
  };
  const about = facts([
    ["Camera", h("a", { href: path`#/camera/${event.stream}` }, event.stream)],
    ["Time", new Date(event.recorded_at ?? event.time).toLocaleString()],
    ["Score", `${number(100 * event.score)}%`],
    ["Track", event.track],
    ["Cause", event.cause],
  ]);
  const player = event.clip && button([icon("play"), "Play clip"], play, { class: "primary" });
  const box = dialog(headline(event), [view, about, h("footer", {}, download(event.snapshot, "Snapshot"), download(event.clip, "Clip"), player)], "wide");
  box.addEventListener("close", () => closing.abort());
  if (event.snapshot) showSnapshot(screen, event, closing.signal);
  else screen.say("No snapshot");
}

function verdict(event, card, marked) {
  const route = path`streams/${event.stream}/marks/${event.id}`;
  const show = () => {
    card.classList.toggle("marked", marked);
    put(toggle, marked ? "Undo" : "Not this").ariaPressed = marked;
    toggle.title = marked ? "It is marked as false" : `This is no ${event.label}`;
  };
  const change = async () => {
    const answer = await send(marked ? "DELETE" : "PUT", route, marked ? undefined : event);
    marked = !marked;
    show();
    if (answer) toast(answer.learns ? "Marked as false. The camera's next model learns from it." : "Marked as false. This stream does not learn, so its model stays as it is.");
  };
  const toggle = button("", change, { class: "small", disabled: !session.canWrite });
  show();
  return (session.canWrite || marked) && toggle;
}

export function eventCard(event, marked, signal, withCamera) {
  const card = h("article", { class: "event" });
  const when = new Date(event.recorded_at ?? event.time);
  const time = h("time", { datetime: when.toISOString(), title: when.toLocaleString() }, when.toLocaleTimeString());
  const where = h("span", { class: "quiet" }, time, withCamera && [" · ", h("a", { href: path`#/camera/${event.stream}` }, event.stream)]);
  const title = h("strong", { title: headline(event) }, headline(event));
  if (!event.label) return put(card, h("div", { class: "about" }, title, where, event.cause && h("small", {}, sentence(event.cause))));
  const screen = new Screen({ zoomed: true });
  const badge = event.clip && h("span", { class: "badge" }, icon("play"), "Clip");
  const picture = button([screen.element, badge], () => details(event), { class: "thumb", "aria-label": `Open: ${headline(event)}` });
  if (event.snapshot) {
    loaders.set(card, () => showSnapshot(screen, event, signal));
    inSight.observe(card);
  } else screen.say("No snapshot");
  const canMark = event.snapshot && !CLOSING.includes(event.type);
  return put(card, picture, h("div", { class: "about" }, title, where, canMark && verdict(event, card, marked)));
}
