// The HTTP API. The token goes in a header and never in a cookie, so no other page can use it.

const RETRY_MS = 1500;
const PATIENCE_MS = 15_000;

const troubles = new Map();
let aheadMs = 0;

/** By the service's clock, to about a second. */
export const now = () => Date.now() + aheadMs;

export const session = {
  canWrite: false,
  get token() {
    return localStorage.getItem("token");
  },
  set token(value) {
    if (value) localStorage.setItem("token", value);
    else localStorage.removeItem("token");
  },
};

/** A template tag that encodes what is put into a path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function query(values) {
  const pairs = Object.entries(values).flatMap(([key, value]) => [value].flat().map(one => [key, one]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value)));
  return text && `?${text}`;
}

async function request(route, { body, ...options } = {}) {
  let response;
  try {
    response = await fetch(`api/v1/${route}`, {
      ...options,
      body: body && JSON.stringify(body),
      headers: { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json" },
    });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("the service does not answer");
  }
  aheadMs = Date.parse(response.headers.get("Date")) + 500 - Date.now() || 0;
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("refused"));
  const { detail } = await response.json().catch(() => ({ detail: `the answer was ${response.status}` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

export async function get(route, signal) {
  const signals = [AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean);
  return (await request(route, { signal: AbortSignal.any(signals) })).json();
}

export const blob = async (route, options) => (await request(route, options)).blob();

export async function send(method, route, body) {
  const response = await request(route, { method, body });
  return response.status === 204 ? null : response.json();
}

export const sleep = ms => new Promise(done => setTimeout(done, ms));

async function visible() {
  while (document.hidden) await new Promise(done => document.addEventListener("visibilitychange", done, { once: true }));
}

/** Runs `step` again and again while the page is seen. A failure shows in the banner. */
export async function poll(step, everyMs, signal) {
  signal.addEventListener("abort", () => troubles.delete(step));
  while (!signal.aborted) {
    const trouble = await step().then(() => null, error => error.message);
    if (signal.aborted) return;
    dispatchEvent(new CustomEvent("trouble", { detail: [...troubles.set(step, trouble).values()].find(Boolean) }));
    await sleep(everyMs);
    await visible();
  }
}

/** Calls `take` with each message, and hangs up while the page is hidden. Use one a page: a browser has six connections. */
export async function follow(route, take, signal) {
  while (!signal.aborted) {
    await visible();
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      const response = await request(route, { signal: AbortSignal.any([signal, hidden.signal]) });
      for await (const line of lines(response)) {
        if (line.startsWith("data: ")) take(JSON.parse(line.slice(6)));
      }
    } catch {
      // The page's poll tells what is wrong.
    }
    hidden.abort();
    await sleep(RETRY_MS);
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const whole = (rest + part.value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}
