// What several pages say of a stream.

import { number } from "./dom.js";

export const isFile = stream => stream.source.startsWith("/");

export function rates(stream) {
  if (stream.state === "finished") return `${number(stream.events)} frames`;
  if (!stream.fps_out && !["online", "degraded"].includes(stream.state)) return "";
  const share = stream.expected_frames && `${number((100 * stream.frame) / stream.expected_frames)}%`;
  const lag = stream.lag_s != null && `${number(1000 * stream.lag_s)} ms`;
  return [`${number(stream.fps_out, 1)} fps`, lag || share].filter(Boolean).join(" · ");
}

export const drops = byCause =>
  Object.entries(byCause).filter(([, count]) => count).map(([cause, count]) => `${number(count)} by ${cause}`).join(", ");
