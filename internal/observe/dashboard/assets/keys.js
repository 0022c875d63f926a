// The lists of hot keys and slow requests.

import { fill, html } from "./dom.js";
import { clock, colour, count, latency } from "./format.js";

/** @param {PoolTraffic} traffic */
export function showKeys({ hot_keys, slow }) {
  const hot = hot_keys.map(({ key, node, per_second }) =>
    html(
      "li",
      node ? { "--node": colour(node) } : {},
      html("code", { class: "grow bar", "--part": `${(100 * per_second) / hot_keys[0].per_second}%` }, key),
      node !== "" && html("span", { class: "node quiet" }, node),
      html("span", { class: "number rate" }, count(per_second)),
    ),
  );
  fillList("hot", hot, "No key stands out.");
  const late = slow.map(({ at, key, node, ms, write }) =>
    html(
      "li",
      { "--node": colour(node) },
      html("time", { class: "quiet number" }, clock(at)),
      html(
        "span",
        { class: "grow" },
        html("span", { class: "quiet" }, write ? "write " : "read "),
        html("code", {}, key),
      ),
      html("span", { class: "node quiet" }, node),
      html("span", { class: "number rate" }, latency(ms)),
    ),
  );
  fillList("slow", late, "None so far.");
}

/** @type {(id: string, rows: Node[], otherwise: string) => void} */
function fillList(id, rows, otherwise) {
  fill(id, ...(rows.length > 0 ? rows : [html("li", { class: "quiet" }, otherwise)]));
}
