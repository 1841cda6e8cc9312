// Signing in, the frame around the pages, and which page the address means.

import { get, session } from "./api.js";
import { cameraPage } from "./camera.js";
import { clusterPage } from "./cluster.js";
import { button, empty, field, form, h, icon, put, sentence } from "./dom.js";
import { filePage, filesPage } from "./files.js";
import { timelinePage } from "./timeline.js";
import { wallPage } from "./wall.js";

const PAGES = { cameras: wallPage, camera: cameraPage, events: timelinePage, files: filesPage, file: filePage, cluster: clusterPage };
const TABS = { cameras: "Cameras", events: "Events", files: "Files", cluster: "Cluster" };

const main = h("main", { tabindex: -1 });
const banner = h("div", { class: "banner", role: "alert" });
const toasts = h("div", { class: "toasts", role: "status" });
const logo = () => h("img", { src: "static/logo.svg", alt: "", width: 28, height: 28 });
const links = Object.entries(TABS).map(([name, title]) => h("a", { href: `#/${name}` }, icon(name), title));
let leaving = new AbortController();
let signedIn = false;

function leave() {
  leaving.abort();
  leaving = new AbortController();
  for (const open of document.querySelectorAll("dialog")) open.close();
  put(banner);
}

async function route() {
  if (location.hash.startsWith("#token=")) return start();
  if (!signedIn) return;
  leave();
  const [place, search] = location.hash.slice(2).split(/\?(.*)/);
  const [name, argument = ""] = (place || "cameras").split("/");
  const { signal } = leaving;
  for (const link of links) link.ariaCurrent = link.hash.startsWith(`#/${name}`) ? "page" : null;
  put(main);
  try {
    if (!Object.hasOwn(PAGES, name)) throw new Error("there is no such page");
    const page = await PAGES[name]({ name: decodeURIComponent(argument), params: new URLSearchParams(search), signal });
    if (signal.aborted) return;
    put(main, page);
    document.title = `${main.querySelector("h1").textContent} · tinywatch`;
  } catch (error) {
    if (signal.aborted) return;
    const ways = h("div", { class: "row" }, button("Try again", route), h("a", { class: "button", href: "#/" }, "All cameras"));
    put(main, empty("warning", "This page cannot be shown", h("p", {}, sentence(error.message)), ways));
  }
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function toggleTheme() {
  const dark = (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.dataset.theme = localStorage.theme = dark ? "light" : "dark";
}

function signOut() {
  session.token = null;
  askForToken();
}

async function enter() {
  session.canWrite = (await get("me")).role === "operator";
  signedIn = true;
  const tool = (symbol, title, action) => button(icon(symbol), action, { class: "plain", "aria-label": title, title });
  const top = h(
    "header",
    { class: "top" },
    h("a", { class: "brand", href: "#/" }, logo(), "tinywatch"),
    h("nav", { "aria-label": "Pages" }, links),
    !session.canWrite && h("span", { class: "pill" }, "read-only"),
    tool("theme", "Light or dark", toggleTheme),
    tool("out", "Sign out", signOut),
  );
  put(document.body, top, banner, main, toasts);
  await route();
}

function askForToken(trouble) {
  leave();
  signedIn = false;
  const signIn = async ({ token }) => {
    session.token = token.trim();
    await enter().catch(error => {
      throw error.status === 401 ? new Error("that is not this service's token") : error;
    });
  };
  const input = h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const hint = ["Open the address that ", h("code", {}, "tinywatch serve"), " printed, or run ", h("code", {}, "tinywatch token"), "."];
  const content = form(signIn, field("Token", input, hint), h("button", { class: "primary" }, "Sign in"));
  const notice = trouble && h("p", { class: "problem" }, trouble);
  put(document.body, h("main", { class: "sign-in card" }, h("h1", { class: "brand" }, logo(), "tinywatch"), notice, content));
  input.focus();
}

async function start() {
  if (location.hash.startsWith("#token=")) {
    session.token = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#/");
  }
  if (!session.token) return askForToken();
  await enter().catch(error => askForToken(error.status === 401 ? "That token is not valid here." : sentence(error.message)));
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener("hashchange", route);
addEventListener("refused", () => signedIn && askForToken("The token is no longer valid."));
addEventListener("trouble", ({ detail }) => {
  const text = detail ? `${sentence(detail)}. What you see may be out of date.` : "";
  if (banner.textContent !== text) banner.textContent = text;
});
addEventListener("keydown", event => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, select, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
start();
