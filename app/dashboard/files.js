// The videos in the service's media folders, and drawing rules on one without adding it.

import { get, query, session } from "./api.js";
import { button, card, empty, h, icon, number, put } from "./dom.js";
import { Editor, scrubber } from "./editor.js";
import { addDialog } from "./settings.js";

const MOST_SHOWN = 200;

const baseName = file => file.split("/").at(-1);

export async function filesPage({ signal }) {
  const { folders, videos } = await get("files", signal);
  const title = h("h1", {}, "Files");
  if (!videos.length) {
    const advice = folders.length
      ? `There are none in ${folders.join(" or ")}.`
      : ["To draw rules on recordings, or detect in them, start the service with ", h("code", {}, "tinywatch serve --media FOLDER"), "."];
    return [h("div", { class: "head" }, title), empty("files", "No videos", h("p", {}, advice))];
  }
  const list = h("div", { class: "card files" });
  const show = part => {
    const found = videos.filter(one => one.toLowerCase().includes(part.trim().toLowerCase()));
    const link = file =>
      h("a", { href: `#/file${query({ path: file })}` }, icon("play"), h("strong", {}, baseName(file)), h("span", { class: "quiet" }, file.slice(0, file.lastIndexOf("/"))));
    const rest = found.length > MOST_SHOWN ? `Search to find the other ${number(found.length - MOST_SHOWN)}.` : !found.length && "No video matches.";
    put(list, found.slice(0, MOST_SHOWN).map(link), rest && h("p", { class: "quiet" }, rest));
  };
  show("");
  const search = h("input", { type: "search", placeholder: "Search ( / )", "aria-label": "Search videos", oninput: () => show(search.value) });
  return [h("div", { class: "head" }, title, search), list];
}

export function filePage({ params, signal }) {
  const file = params.get("path") ?? "";
  const name = baseName(file).replace(/\.[^.]*$/, "");
  const editor = new Editor({ key: file, name });
  editor.picture.append(scrubber(editor.screen, at => `files/picture${query({ path: file, at })}`, signal));
  const command = h("code", { class: "command" }, "tinywatch detect VIDEO --config RULES.yaml --counts counts.csv");
  const use = card("Counting in recordings", h("p", { class: "quiet" }, "Draw the rules. Then choose “Detect here”, or save them as YAML and run:"), command);
  return [
    h("div", { class: "head" }, h("h1", {}, baseName(file)), session.canWrite && button("Detect here…", () => addDialog(file, editor))),
    h("div", { class: "columns" }, h("div", {}, editor.picture), session.canWrite && h("div", {}, editor.panel, use)),
  ];
}
