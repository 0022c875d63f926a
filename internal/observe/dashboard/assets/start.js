// Sends a reviewed change, and says what is known of it until the move's panel takes over.

import * as api from "./api.js";
import { ACTED, dismiss, moveOf, notify } from "./notices.js";

/**
 * @param {Change} change
 * @param {Plan} plan its review
 * @param {Move | undefined} before the pool's newest move at that time
 * @param {() => void} started is called once it is known to have started
 * @param {() => void} reviewAgain is called if it has risks that the review did not show
 */
export async function startChange(change, plan, before, started, reviewAgain) {
  const key = `start ${change.pool}`;
  const lines = plan.changes;
  const sent = "The request has been sent, and cannot be taken back. Once the move runs, you can abort it.";
  notify(key, { title: "Starting…", lines: [...lines, sent] });
  dispatchEvent(new Event(ACTED));
  try {
    const { moves: [move] = [], notes = [] } = await api.start(change);
    if (!move) return notify(key, { title: "There was nothing left to do", lines: [...lines, ...notes] });
    started();
    const watch = (/** @type {Live} */ view) => moveOf(view, change.pool)?.number === move.number && dismiss(key);
    notify(key, { title: "Started", lines, watch });
  } catch (error) {
    if (error instanceof api.Refusal && error.code === "unconfirmed") {
      const unseen = "It has risks that its review did not show, so it needs a new one.";
      notify(key, { title: "The change was refused", lines: [...lines, unseen], alert: true });
      return reviewAgain();
    }
    const why = api.explain(error);
    if (api.wasRefused(error))
      return notify(key, { title: "The change was refused", lines: [...lines, why], alert: true });
    const watch = (/** @type {Live} */ view) => {
      const move = moveOf(view, change.pool);
      if (move?.id === before?.id || !move?.changes?.some((text) => lines.includes(`pool ${change.pool}: ${text}`)))
        return;
      started();
      notify(key, { title: "The change has started, although its answer was lost", lines });
    };
    const emptied = (change.erases ?? []).map(({ addr }) => `${addr} may have been emptied.`);
    const promise = plan.checked ? "If its move shows up, this will say so. " : ""; // an older leader names no change
    const next = `${promise}It is safe to review it again: a change is never made twice.`;
    notify(key, {
      title: "It is not known whether the change has started",
      lines: [...lines, why, ...emptied, next],
      alert: true,
      watch,
    });
  }
}
