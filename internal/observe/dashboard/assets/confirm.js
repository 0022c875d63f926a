// The dialog that checks a change against the real servers. Until it closes on Start, nothing has been changed.

import * as api from "./api.js";
import { fill, line, part, typed } from "./dom.js";
import { clock } from "./format.js";
import { moveOf } from "./notices.js";
import { canStart, describe, risksOf, silentServers } from "./review.js";
import { startChange } from "./start.js";

const dialog = typed("confirm", HTMLDialogElement);
const start = typed("start", HTMLButtonElement);
const allowEviction = typed("allow-eviction", HTMLInputElement);

/** @type {{change: Change, started: () => void} | undefined} */
let asked;
/** @type {Plan | undefined} The review on show. */
let reviewed;
/** @type {Live | undefined} */
let newest;
let counting = new AbortController();

/** @type {(change: Change, started: () => void) => void} */
export function confirmChange(change, started) {
  asked = { change, started };
  allowEviction.checked = false;
  part("evicting").hidden = true;
  dialog.showModal();
  review();
}

export const closeReview = () => dialog.close();

/**
 * Withdraws a review that the topology has outdated, since its Start would be refused.
 * @param {Live} view
 */
export function checkReview(view) {
  newest = view;
  if (!reviewed || view.status.version <= reviewed.version) return;
  reviewed = undefined;
  fill("outdated", "The topology has changed since this review.");
  offerAgain();
}

function offerAgain() {
  const focused = start.matches(":focus");
  start.disabled = true;
  part("again").hidden = false;
  if (focused) part("cancel").focus();
}

/** @param {string[]} risks */
function showRisks(risks) {
  part("risks").hidden = risks.length === 0;
  fill("risks", ...risks.map((risk) => line(risk)));
  fill("start", risks.length === 0 ? "Start" : "Accept and start");
}

/** Shows a new review, and returns it unless it failed or was cancelled. */
async function review() {
  if (!asked) return;
  const { change } = asked;
  counting.abort();
  counting = new AbortController();
  const { signal } = counting;
  reviewed = undefined;
  if (!allowEviction.matches(":focus")) part("cancel").focus();
  start.disabled = part("again").hidden = true;
  fill("outdated");
  showRisks([]);
  fill("plan", line("Checking the servers and counting their keys…", "quiet"));
  try {
    const plan = await api.estimate(change, signal);
    if (signal.aborted) return;
    fill("plan", ...describe(change, plan));
    showRisks(risksOf(plan));
    const servers = (plan.estimates ?? []).flatMap((estimate) => estimate.servers);
    const mayEvict = servers.some(({ receives, memory }) => memory?.short || (receives > 0 && memory?.limit));
    part("evicting").hidden = !change.allow_eviction && (Boolean(change.cold) || !mayEvict);
    start.disabled = !canStart(change, plan);
    part("again").hidden = !start.disabled;
    reviewed = plan;
    return plan;
  } catch (error) {
    if (signal.aborted) return;
    fill("plan", line(`The review failed at ${clock(new Date())}: ${api.explain(error)}`, "bad"));
    offerAgain();
  }
}

/**
 * Reports whether the servers that a review could not count still do not answer, and nothing else has changed.
 * @param {Plan} plan
 */
async function stillHolds(plan) {
  const silent = silentServers(plan);
  if (silent.length === 0) return true;
  const next = await review();
  if (!next) return false;
  const basis = (/** @type {Plan} */ p) => JSON.stringify([p.version, silentServers(p), risksOf(p)]);
  const same = basis(next) === basis(plan);
  if (!same)
    fill("outdated", "The servers or the topology have changed, so nothing was started. This is a new review.");
  return same;
}

start.addEventListener("click", async () => {
  const [request, plan] = [asked, reviewed];
  if (!request || !plan || !(await stillHolds(plan)) || !dialog.open) return;
  dialog.close();
  // The next change must choose again to lose keys.
  for (const id of ["flush", "cold"]) typed(id, HTMLInputElement).checked = false;
  // Refused if the topology or a server has changed since: the plan shown would not be the one run.
  const change = { ...request.change, if_version: plan.version, erases: plan.erases ?? [] };
  if (risksOf(plan).length > 0) change.confirmed = true;
  startChange(change, plan, newest && moveOf(newest, change.pool), request.started, () => {
    if (!dialog.open && !part("view").hidden) confirmChange(request.change, request.started);
  });
});
allowEviction.addEventListener("input", () => {
  if (asked) asked.change = { ...asked.change, allow_eviction: allowEviction.checked };
  review();
});
part("again").addEventListener("click", review);
part("cancel").addEventListener("click", closeReview);
dialog.addEventListener("close", () => dialog.open || counting.abort());
