// What came of the operator's own requests. A notice stays until it is dismissed or a view outdates it.

import { html, line, part } from "./dom.js";
import { clock } from "./format.js";

/** The event by which the page is told to show what a request has done. */
export const ACTED = "ringproxy-acted";

/**
 * @typedef {object} Notice
 * @property {string} title
 * @property {string[]} lines
 * @property {boolean} [alert]
 * @property {(view: Live) => void} [watch] is given each later view
 */

/** @type {Map<string, Notice & {element: HTMLElement}>} */
const notices = new Map();

/**
 * Shows a notice in place of the last one with that key.
 * @type {(key: string, notice: Notice) => void}
 */
export function notify(key, notice) {
  const time = html("time", { class: "quiet" }, ` ${clock(new Date())}`);
  const text = html(
    "div",
    { class: "grow" },
    html("strong", {}, notice.title),
    time,
    ...notice.lines.map((text) => line(text)),
  );
  const button = html("button", { type: "button" }, "Dismiss");
  button.addEventListener("click", () => dismiss(key));
  const element = html("div", { class: notice.alert ? "card alert" : "card" }, text, button);
  dismiss(key);
  notices.set(key, { ...notice, element });
  part("notices").append(element);
  if (notice.alert) scrollTo({ top: 0 });
}

/** @param {string} key */
export function dismiss(key) {
  notices.get(key)?.element.remove();
  notices.delete(key);
}

/** @param {Live} view */
export function updateNotices(view) {
  for (const notice of [...notices.values()]) notice.watch?.(view);
}

/** @type {(view: Live, pool: string) => Move | undefined} */
export const moveOf = (view, pool) => view.status.pools?.find(({ name }) => name === pool)?.move;
