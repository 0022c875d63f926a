// A move's change and progress, and in the end its cost.

import * as api from "./api.js";
import { fill, html, line, part, typed } from "./dom.js";
import { count, dotted, plural } from "./format.js";
import { ACTED, dismiss, moveOf, notify } from "./notices.js";
import { mayOperate } from "./session.js";
import { forPage } from "./wording.js";

const STEPS = ["track", "clean", "copy", "catch-up", "hold", "switch", "sweep"];
const COLD_STEPS = STEPS.filter((step) => step !== "copy" && step !== "catch-up");

/** @type {Record<string, string>} */
const OUTCOMES = { switched: "Switched", aborted: "Aborted", failed: "Failed" };

/** @type {{pool: string, move: Move} | undefined} The move that the button aborts. */
let shown;
/** @type {Map<string, Move>} Each pool's move when there was last a leader, who alone reports on them. */
const lastSeen = new Map();

/** @type {(pool: Pool, hasLeader: boolean) => void} */
export function showMove({ name, move }, hasLeader) {
  if (move) lastSeen.set(name, move);
  else if (hasLeader) lastSeen.delete(name);
  const last = lastSeen.get(name);
  shown = move && { pool: name, move };
  part("move").hidden = !last || (!move && last.step === "done");
  const abortable = Boolean(move?.id) && !move?.outcome;
  part("abort").hidden = !abortable || !mayOperate();
  part("no-abort").hidden = !abortable || mayOperate();
  part("move-running").hidden = !move || move.step === "done";
  fill("move-title", move ? title(move) : "Move: no news without a leader");
  fill("move-change", last ? changeOf(last) : "");
  fill("move-text", move ? dotted(...(move.step === "done" ? cost(move) : progress(move))) : "");
  fill("move-error", move ? failure(move) : "");
  const remarks = [...(move?.losses ?? []).map((loss) => loss.what), ...(move?.warnings ?? []).map(forPage)];
  fill("move-warnings", ...remarks.map((text) => line(text)));
  if (move) showSteps(move);
}

/** @param {Move} move */
function title({ step, outcome, cold, strays_only }) {
  if (step === "done") return "Last move";
  if (outcome) return `${OUTCOMES[outcome] ?? outcome}, cleaning up`;
  return strays_only ? "Tidying strays" : cold ? "Moving without a copy" : "Moving keys";
}

/** @param {Move} move */
const changeOf = (move) => move.changes?.join("; ") ?? `move ${move.number}`;

/**
 * Returns a move's error. It names the page's controls only if the page can make that change.
 * @param {Move} move
 */
export const failure = ({ error = "", changes }) =>
  mayOperate() && changes?.length === 1 && /^(add|remove) node /.test(changes[0]) ? forPage(error) : error;

/** @param {Move} move */
const gaveUp = (move) => Boolean(move.outcome) && move.outcome !== "switched";

/**
 * A move that gave up has no steps to show, since it is not known how far it came.
 * @param {Move} move
 */
function showSteps(move) {
  const bar = typed("move-progress", HTMLProgressElement);
  bar.hidden = move.total === 0;
  bar.value = move.listed / (move.total || 1);
  const steps = gaveUp(move) ? [] : move.cold ? COLD_STEPS : STEPS;
  const now = steps.indexOf(move.step);
  fill(
    "move-steps",
    ...steps.map((text, i) =>
      i === now
        ? html("li", { class: "pill blue", "aria-current": "step" }, text)
        : html("li", { class: "quiet" }, i < now && "✓ ", text),
    ),
  );
}

/** @param {Move} move */
const progress = (move) => [
  gaveUp(move) && "the placement is unchanged, and any copies are being deleted",
  move.outcome === "switched" && "the new placement is in use, and the old copies are being deleted",
  move.waiting_for && `waiting for ${move.waiting_for}`,
  move.total > 0 && `${count(move.listed)} of about ${plural(move.total, "key")} looked at`,
  move.keys_per_second > 0 && `${count(move.keys_per_second)} copied a second`,
  move.seconds_left > 0 && `${count(Math.ceil(move.seconds_left))} s left in this step`,
  move.restarts > 0 && plural(move.restarts, "restart"),
  !move.id && !move.outcome && "the leader runs an earlier release, so only proxyctl can abort it",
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
    : [move.outcome, "the placement is unchanged", lost(move), ...strays(move)];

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
  if (!shown?.move.id) return;
  const { pool, move } = shown;
  const key = `abort ${pool}`;
  const subject = `pool ${pool}: ${changeOf(move)}`;
  /** @param {Live} view the panel takes over once it shows how this move has ended */
  const watch = (view) => {
    const now = moveOf(view, pool);
    if (now?.id === move.id && now?.outcome) dismiss(key);
  };
  try {
    const { changed, message } = await api.abort(pool, shown.move.id);
    if (changed) notify(key, { title: "Aborted", lines: [subject], watch });
    else notify(key, { title: "Nothing was aborted", lines: [message], alert: true });
    if (changed) dispatchEvent(new Event(ACTED));
  } catch (error) {
    const lines = [subject, api.explain(error)];
    if (api.wasRefused(error)) notify(key, { title: "Nothing was aborted", lines, alert: true });
    else notify(key, { title: "It is not known whether the move was aborted", lines, alert: true, watch });
  }
});
