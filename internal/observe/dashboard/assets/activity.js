// The lists of the busiest clients and commands, and of errors by cause.

import { fillList, html, line } from "./dom.js";
import { bytes, client, clock, count, dotted, latency, plural } from "./format.js";

/** The causes of proxy/stats/activity.go. One that is not here is shown as it is named. */
const CAUSES = new Map([
  ["unknown_command", "Unknown command"],
  ["not_passed_on", "Command that the proxy does not pass on"],
  ["bad_request", "Wrong syntax or arguments, or out of turn"],
  ["not_logged_in", "Not logged in"],
  ["not_permitted", "Not allowed to the client's user"],
  ["cross_node", "Keys on different nodes"],
  ["reserved_key", "Key reserved for the proxy"],
  ["too_large", "Too large"],
  ["unavailable", "Node out of reach, or too long a wait"],
  ["fill_guard", "Told by the fill guard to try again"],
  ["out_of_memory", "Node out of memory"],
  ["wrong_type", "Wrong type of value for the command"],
  ["node_error", "Another error from a node"],
]);

/** @type {(figure: string, ...children: (Node | false)[]) => Node} */
const row = (figure, ...children) =>
  html("li", {}, html("div", { class: "grow" }, ...children), html("span", { class: "number rate" }, figure));

/** @param {number} rate */
const failing = (rate) => rate > 0 && line(`${plural(rate, "error")} a second`, "quiet bad");

/** @param {PoolTraffic} traffic */
export function showActivity({ busiest_clients, busiest_commands, refusals }) {
  const clients = (busiest_clients ?? []).map((c) =>
    row(
      count(c.requests),
      html("p", {}, c.name || c.host, " ", c.name !== "" && html("span", { class: "quiet" }, c.host)),
      line(
        dotted(plural(c.connections, "connection"), `${bytes(c.request_bytes)}/s in, ${bytes(c.reply_bytes)}/s out`),
        "quiet",
      ),
      c.busiest !== "" && line(dotted(`busiest ${c.busiest} on ${c.proxy}`, c.command), "quiet"),
      failing(c.errors),
    ),
  );
  fillList("clients", clients, "None just now.");
  const commands = (busiest_commands ?? []).map((c) =>
    row(
      count(c.requests),
      html("code", {}, c.name),
      c.p99_ms > 0 && line(`mean ${latency(c.mean_ms)} · p99 ${latency(c.p99_ms)}`, "quiet"),
      failing(c.errors),
    ),
  );
  fillList("commands", commands, "None just now.");
  const causes = (refusals ?? []).map((r) =>
    row(
      count(r.total),
      line(CAUSES.get(r.cause) ?? r.cause),
      line(dotted(`latest ${clock(r.at)}`, r.command, client(r)), "quiet"),
      failing(r.per_second),
    ),
  );
  fillList("refusals", causes, "None so far.");
}
