// The lists of hot keys, biggest values and slow requests.

import { fillList, html, line } from "./dom.js";
import { bytes, client, clock, colour, count, dotted, latency, plural } from "./format.js";
import { mayOperate } from "./session.js";

/**
 * Reports whether a text is what a viewer gets in place of a key. For anyone else it is a key of that name.
 * @param {string | undefined} text
 */
const isHidden = (text) => text === "(hidden)" && !mayOperate();

/** @param {PoolTraffic} traffic */
export function showKeys({ hot_keys, biggest_values, slow }) {
  const hot = hot_keys.map((key) =>
    html(
      "li",
      key.node ? { "--node": colour(key.node) } : {},
      html(
        "code",
        { class: "grow bar", "--part": `${(100 * key.per_second) / hot_keys[0].per_second}%` },
        ...keyText(key),
      ),
      key.node !== "" && html("span", { class: "node quiet" }, key.node),
      html("span", { class: "number rate" }, count(key.per_second)),
    ),
  );
  fillList("hot", hot, "No key stands out.");
  const big = (biggest_values ?? []).map((value) =>
    html(
      "li",
      {},
      html(
        "div",
        { class: "grow" },
        html("code", {}, ...keyText(value)),
        line(dotted(clock(value.at), value.node && `node ${value.node}`, value.command, client(value)), "quiet"),
      ),
      html("span", { class: "number rate" }, bytes(value.bytes)),
    ),
  );
  fillList("biggest", big, "None of 1 KiB or more.");
  fillList("slow", slow.map(slowRow), "None so far.");
}

/**
 * A key that was cut ends in its digest, which tells it from others that begin alike.
 * @param {Key} key
 */
function keyText({ key, digest }) {
  if (isHidden(key)) return [html("span", { class: "quiet", title: "Key names need the role operator." }, key)];
  return digest
    ? [key, html("span", { class: "digest", title: "The key is cut. This is a digest of all of it." }, `… #${digest}`)]
    : [key];
}

/** @param {Slow} slow */
function slowRow(slow) {
  const culprit = slow.role === "ran" || slow.role === "large";
  const stranger = slow.client_name ? "a proxy, for itself or an unknown client" : "not a known client of the proxies";
  const sender = slow.foreign ? dotted(slow.client, stranger) : client(slow);
  return html(
    "li",
    {},
    html(
      "div",
      { class: "grow" },
      html("span", { class: "quiet" }, slow.command || (slow.write ? "write" : "read"), " "),
      html("code", {}, ...keyText(slow)),
      line(role(slow), culprit ? "quiet warn" : "quiet"),
      line(dotted(clock(slow.at), `node ${slow.node}`, sender), "quiet"),
    ),
    html("span", { class: "number rate" }, latency(slow.ms)),
  );
}

/**
 * A proxy of an earlier release gives no role.
 * @param {Slow} slow
 */
function role({ role, behind, others }) {
  const company = others > 0 ? `, with ${plural(others, "other")}` : "";
  if (role === "ran") return "Culprit: the node took long to run it";
  if (role === "large") return "Culprit: a large request or reply";
  if (role === "waited") return `Waited behind ${(!isHidden(behind) && behind) || "another request"}${company}`;
  return role === "unexplained" ? `Held up for no known reason${company}` : "";
}
