// The headline figures, each over a chart of the time since the page was opened.

import { fill, html, svg } from "./dom.js";
import { count, hitRate, latency, percent, plural } from "./format.js";

const SPAN_MS = 5 * 60_000;
/** Views further apart than this are not joined by a line. */
const GAP_MS = 6000;

/** @type {Charts} */
let history = new Map();

/**
 * Returns the samples up to this view. Later views leave them as they are.
 * @param {Live} view
 */
export function record(view) {
  const at = performance.now();
  history = new Map(
    view.pools.map(({ name, requests, hits, misses, errors, p50_ms, p99_ms }) => {
      const kept = (history.get(name) ?? []).filter((sample) => at - sample.at < SPAN_MS);
      return [name, [...kept, { at, requests, hits, misses, errors, p50_ms, p99_ms }]];
    }),
  );
  return history;
}

/** @type {(now: PoolTraffic, samples: Sample[]) => void} */
export function showFigures(now, samples) {
  /** @type {(title: string, value: string, note: string, tone: string, read: (t: Traffic) => number, top?: number) => Node} */
  const figure = (title, value, note, tone, read, top) =>
    html(
      "div",
      { class: "card figure" },
      html("h2", { class: "quiet" }, title),
      html("strong", {}, value),
      html("p", { class: "quiet" }, note),
      chart(samples, read, tone, top),
    );
  const failing = now.errors > 0 ? "bad" : "quiet";
  fill(
    "figures",
    figure("Requests a second", count(now.requests), plural(now.clients, "client"), "blue", (t) => t.requests),
    figure("Hit rate", percent(hitRate(now)), `${count(now.misses)} misses a second`, "good", hitRate, 1),
    figure("Node latency, p99", latency(now.p99_ms), `median ${latency(now.p50_ms)}`, "violet", (t) => t.p99_ms || NaN),
    figure(
      "Errors a second",
      count(now.errors),
      `${percent(now.errors / now.requests)} of requests`,
      failing,
      (t) => t.errors,
    ),
  );
}

/**
 * Draws from 0 up to top, or else to the highest value. NaN leaves a gap.
 * @param {Sample[]} samples
 * @param {(t: Traffic) => number} read
 * @param {string} tone
 * @param {number} [top]
 */
function chart(samples, read, tone, top) {
  const first = samples[0].at;
  const span = samples[samples.length - 1].at - first || 1;
  const known = samples.filter((sample) => !Number.isNaN(read(sample)));
  const highest = top ?? (Math.max(...known.map(read)) || 1);
  /** @type {number[][][]} */
  const runs = [];
  known.forEach((sample, i) => {
    if (i === 0 || sample.at - known[i - 1].at > GAP_MS) runs.push([]);
    runs[runs.length - 1].push([(100 * (sample.at - first)) / span, 96 - (90 * read(sample)) / highest]);
  });
  return svg(
    "svg",
    { class: `chart ${tone}`, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    ...runs.flatMap((points) => [
      svg("polygon", { points: [[points[0][0], 100], ...points, [points[points.length - 1][0], 100]].join(" ") }),
      svg("polyline", { points: points.join(" ") }),
    ]),
  );
}
