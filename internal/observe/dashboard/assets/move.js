// A move's progress, and in the end its cost.

import * as api from "./api.js";
import { fill, html, part, typed } from "./dom.js";
import { count, plural } from "./format.js";

const STEPS = ["track", "clean", "copy", "catch-up", "hold", "switch", "sweep"];

let shown = { pool: "", number: 0 };

/** @param {Pool} pool */
export function showMove({ name, move }) {
  part("move").hidden = !move;
  if (!move) return;
  if (shown.pool !== name || shown.number !== move.number) fill("abort-error");
  shown = { pool: name, number: move.number };
  const running = move.step !== "done";
  part("move-running").hidden = !running;
  part("abort").hidden = Boolean(move.outcome);
  fill("move-title", running ? "Moving keys" : "Last move");
  fill("move-text", (running ? progress(move) : cost(move)).filter(Boolean).join(" · "));
  const remarks = [...(move.losses ?? []).map((loss) => loss.what), ...(move.warnings ?? [])];
  fill("move-warnings", ...remarks.map((text) => html("p", {}, text)));

  // A step that lists no keys is either before the copy or after it.
  const step = STEPS.indexOf(move.step);
  const done = move.total > 0 ? move.listed / move.total : Number(step > STEPS.indexOf("copy"));
  typed("move-progress", HTMLProgressElement).value = done;
  fill(
    "move-steps",
    ...STEPS.map((text, i) =>
      i === step
        ? html("li", { class: "pill blue", "aria-current": "step" }, text)
        : html("li", { class: "quiet" }, i < step && "✓ ", text),
    ),
  );
}

/** @param {Move} move */
const progress = (move) => [
  move.total > 0 && `${count(move.listed)} of about ${plural(move.total, "key")} looked at`,
  move.keys_per_second > 0 && `${count(move.keys_per_second)} a second`,
  move.seconds_left > 0 && `${count(Math.ceil(move.seconds_left))} s left`,
  move.restarts > 0 && plural(move.restarts, "restart"),
];

/** @param {Move} move */
const cost = (move) =>
  move.outcome === "switched"
    ? [
        !move.strays_only && `${plural(move.keys_moved, "key")} moved`,
        lost(move),
        ...strays(move),
        `took ${count(move.seconds)} s`,
        `longest pause ${count(move.longest_pause_ms)} ms`,
      ]
    : [move.outcome, move.error, "the placement is unchanged", lost(move), ...strays(move)];

/** @param {Move} move */
function lost({ keys_lost, keys_evicted }) {
  const total = keys_lost === null ? "an unknown number lost" : `${count(keys_lost)} lost`;
  return keys_evicted ? `${total} (${count(keys_evicted)} evicted)` : total;
}

/** @type {(move: Move) => string[]} */
const strays = (move) => [
  move.strays_rehomed ? `${plural(move.strays_rehomed, "stray")} rehomed` : "",
  move.strays_deleted ? `${plural(move.strays_deleted, "stray")} deleted` : "",
  move.strays_uncounted ? "an unknown number of strays handled just before an interruption" : "",
];

part("abort").addEventListener("click", async () => {
  try {
    const { changed, message } = await api.abort(shown.pool);
    fill("abort-error", changed ? "" : message);
  } catch (error) {
    fill("abort-error", `Not aborted: ${api.explain(error)}`);
  }
});
