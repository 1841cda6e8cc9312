// A list of events that grows at its top by itself, and at its end on request.

import { get, now, poll, query } from "./api.js";
import { arrange, button, counted, empty, h, put, sentence } from "./dom.js";
import { eventCard } from "./event.js";

export const SIGHTINGS = "object.appeared,zone.entered,zone.dwell,line.crossed";
const PAGE = 48;
const POLL_MS = 1500;
const OVERLAP_MS = 3000;

const unique = events => [...new Map(events.map(one => [one.id, one])).values()];
const hourOf = ({ time }) => new Date(time).toLocaleString([], { weekday: "long", day: "numeric", month: "long", hour: "numeric" });

export class EventList {
  #grid = h("div", { class: "events" });
  #end = h("div", { class: "list-end" });
  #news = button("", () => this.#flush(), { class: "news primary", hidden: true });
  #cards = new Map();
  #hours = new Map();
  #events = [];
  #arrived = [];
  #known = new Set();
  #marked = new Set();
  #before = null;
  #lookedMs = null;
  element = h("div", {}, this.#news, this.#grid, this.#end);

  /** `filter` is as for the API. With `most`, it is a short list without headings or older pages. */
  constructor(filter, signal, { most } = {}) {
    Object.assign(this, { filter, signal, most });
    this.#load();
  }

  async #load() {
    try {
      const startedMs = now();
      const page = await this.#ask({ before: this.#before, limit: PAGE });
      this.#before = page.next;
      this.#show([...this.#events, ...page.events]);
      if (this.#lookedMs || this.filter.until) return;
      this.#lookedMs = startedMs;
      poll(() => this.#lookForNew(), POLL_MS, this.signal);
    } catch (error) {
      put(this.#end, empty("warning", "The events cannot be listed", h("p", {}, sentence(error.message)), button("Try again", () => this.#load())));
    }
  }

  async #ask(bounds) {
    const page = await get(`events${query({ ...this.filter, ...bounds })}`, this.signal);
    for (const id of page.marked) this.#marked.add(id);
    return page;
  }

  async #lookForNew() {
    const startedMs = now();
    const { events } = await this.#ask({ since: new Date(this.#lookedMs - OVERLAP_MS).toISOString(), limit: PAGE + 1 });
    this.#lookedMs = startedMs;
    this.#arrived = unique([...events, ...this.#arrived]).filter(one => !this.#known.has(one.id)).slice(0, PAGE + 1);
    this.#offer();
  }

  /** Nothing moves under the pointer, or while the user is further down. */
  #offer() {
    if (!this.#arrived.length) return;
    const busy = this.#grid.matches(":hover, :has(:focus-visible)") || document.querySelector("dialog") || (!this.most && scrollY > 200);
    if (!busy) return this.#flush();
    put(this.#news, this.#arrived.length > PAGE ? "Show new events" : `Show ${counted(this.#arrived.length, "new event")}`).hidden = false;
  }

  #flush() {
    const events = [...this.#arrived, ...this.#events];
    const again = !this.most && (this.#arrived.length > PAGE || events.length > 10 * PAGE);
    [this.#arrived, this.#news.hidden] = [[], true];
    if (!again) return this.#show(events);
    [this.#events, this.#before] = [[], null]; // so that it has no hole, and stays short
    this.#load();
  }

  #show(events) {
    this.#known = new Set([...new Set([...events.map(one => one.id), ...this.#known])].slice(0, 20 * PAGE));
    this.#events = unique(events).slice(0, this.most);
    const [cards, hours, parts] = [new Map(), new Map(), []];
    for (const event of this.#events) {
      const hour = hourOf(event);
      if (!this.most && !hours.has(hour)) parts.push(hours.set(hour, this.#hours.get(hour) ?? h("h2", {}, hour)).get(hour));
      cards.set(event.id, this.#cards.get(event.id) ?? eventCard(event, this.#marked.has(event.id), this.signal, !this.most));
      parts.push(cards.get(event.id));
    }
    [this.#cards, this.#hours] = [cards, hours];
    arrange(this.#grid, parts);
    const older = !this.most && this.#before && button(parts.length ? "Show older events" : "Search further back", () => this.#load());
    const advice = "Events show here as objects appear, enter a zone or cross a line.";
    const none = this.most ? h("p", { class: "quiet" }, advice) : empty("events", "No events match", h("p", {}, `${advice} The filters take whole names.`), older);
    put(this.#end, parts.length ? older : none);
  }
}
