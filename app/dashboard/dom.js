// Making elements. Text only ever becomes a text node or an attribute, never markup.

const ICONS = {
  cameras: "M3 7a2 2 0 0 1 2-2h9a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2zM16 10l5-3v10l-5-3",
  events: "M12 7v5l3 2M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0",
  files: "M3 7a2 2 0 0 1 2-2h4l2 3h8a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2z",
  cluster: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  theme: "M12 3a9 9 0 1 0 9 9 7 7 0 0 1-9-9z",
  out: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  lines: "M5 19L19 5M3 19h4M17 5h4",
  zones: "M5 8l8-4 7 6-3 10H6z",
  masks: "M4 4h16v16H4zM4 12l8-8M4 20L20 4M12 20l8-8",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  warning: "M12 4l9 16H3zM12 10v4M12 17h.01",
  play: "M8 5l11 7-11 7z",
  settings: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6",
};

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const present = children => children.flat(9).filter(one => one || one === 0);

/** Replaces its children. The keyboard's focus goes to the new control in the same place. */
export function put(element, ...children) {
  const controls = () => [...element.querySelectorAll("a, button, input, select, [tabindex]")];
  const place = element.contains(document.activeElement) ? controls().indexOf(document.activeElement) : -1;
  element.replaceChildren(...present(children));
  if (place >= 0) (controls()[place] ?? controls().at(-1))?.focus({ preventScroll: true });
  return element;
}

/** As `put`, for a redraw: if nothing has changed, nothing is touched. */
export function redraw(element, ...children) {
  const fresh = put(element.cloneNode(), children);
  if (!fresh.isEqualNode(element)) put(element, [...fresh.childNodes]);
}

/** As `put`, for elements that are kept: those in their place are not touched. */
export function arrange(element, children) {
  const wanted = new Set(children);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, place) => {
    if (element.children[place] !== child) element.insertBefore(child, element.children[place]);
  });
}

export const icon = name =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

export function toast(text, kind = "") {
  const note = h("div", { class: `toast ${kind}` }, text);
  document.querySelector(".toasts").append(note);
  setTimeout(() => note.remove(), kind ? 8000 : 4000);
}

/** A button whose action may wait, and may fail. */
export function button(label, action, attributes = {}) {
  const onclick = async ({ currentTarget: target }) => {
    if (target.ariaBusy) return;
    target.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message, "bad");
    }
    target.ariaBusy = null;
  };
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export const field = (label, control, hint) =>
  h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));

export const check = (label, attributes) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", ...attributes }), label);

export const select = (options, chosen, attributes = {}) =>
  h("select", attributes, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));

/** A form that shows why it was refused, and keeps what was typed. */
export function form(submit, ...children) {
  const problem = h("p", { class: "problem", role: "alert" });
  const onsubmit = async event => {
    event.preventDefault();
    const sender = event.submitter ?? event.target;
    if (sender.ariaBusy) return;
    sender.ariaBusy = "true";
    put(problem);
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      put(problem, sentence(error.message));
    }
    sender.ariaBusy = null;
  };
  return h("form", { onsubmit, autocomplete: "off" }, children.slice(0, -1), problem, children.at(-1));
}

export function dialog(title, content, kind = "") {
  const closer = button(icon("close"), () => box.close(), { class: "plain", "aria-label": "Close" });
  const box = h(
    "dialog",
    { class: kind, "aria-label": title, onclose: () => box.remove() },
    h("header", {}, h("h2", {}, title), closer),
    content,
  );
  document.body.append(box);
  box.showModal();
  return box;
}

export const card = (title, ...children) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, [title].flat()[0]), [title].flat().slice(1)), children);

export const empty = (symbol, title, ...children) =>
  h("div", { class: "empty" }, icon(symbol), h("h2", {}, title), children);

export const pill = state => h("span", { class: `pill ${state}` }, state);

export const meter = (share, label, kind = "") =>
  h(
    "div",
    { class: `meter ${kind}`, role: "meter", "aria-label": label, "aria-valuenow": Math.round(100 * share) },
    h("div", { style: { width: `${Math.min(100, 100 * share)}%` } }),
  );

export const facts = rows =>
  h("dl", {}, rows.filter(row => row?.[1] || row?.[1] === 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export const table = (heads, rows) =>
  h(
    "div",
    { class: "scrolls" },
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, heads.map(one => h("th", {}, one)))),
      h("tbody", {}, rows.map(row => h("tr", {}, row.map(one => h("td", {}, one))))),
    ),
  );

export const number = (value, digits = 0) => value.toLocaleString([], { maximumFractionDigits: digits });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = text => text.replace(/^[a-z]+ /, word => word[0].toUpperCase() + word.slice(1));

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
