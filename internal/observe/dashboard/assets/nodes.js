// The table of a pool's nodes, with those that need attention first.

import { fill, html } from "./dom.js";
import { bytes, colour, count, dotted, hitRate, latency, percent } from "./format.js";

/** Each state's tone, in the order of the table. */
const STATES = { Down: "bad", Ejected: "warn", Up: "good", "Drained, down": "blue", Drained: "blue" };

/** @type {(node: PoolNode) => keyof typeof STATES} */
function stateOf(node) {
  if (node.weight === 0) return node.up ? "Drained" : "Drained, down";
  return node.ejected ? "Ejected" : node.up ? "Up" : "Down";
}

/** @type {(pool: Pool, traffic: PoolTraffic, hasLeader: boolean) => void} */
export function showNodes(pool, traffic, hasLeader) {
  const order = Object.keys(STATES);
  const rows = pool.nodes.map((node, i) => {
    const replicas = (node.replicas ?? []).map((addr) => replicaState(pool, node, addr, hasLeader));
    const troubled = replicas.some(({ tone }) => tone === "warn");
    return { node, traffic: traffic.nodes[i], replicas, rank: 2 * order.indexOf(stateOf(node)) - Number(troubled) };
  });
  rows.sort((a, b) => a.rank - b.rank);
  fill("nodes", ...rows.map(({ node, traffic, replicas }) => nodeRow(node, traffic, replicas)));
  const tally = order.map((state) => ({ state, n: pool.nodes.filter((node) => stateOf(node) === state).length }));
  fill("node-states", dotted(...tally.map(({ state, n }) => n > 0 && `${count(n)} ${state.toLowerCase()}`)));
}

/** @typedef {{text: string, tone: string}} Replica */

/**
 * Only a leader compares a replica with its primary, and in a Redis Cluster nobody here does.
 * @type {(pool: Pool, node: PoolNode, addr: string, hasLeader: boolean) => Replica}
 */
function replicaState(pool, node, addr, hasLeader) {
  const text = `replica ${addr}`;
  if (pool.protocol === "redis-cluster") return { text, tone: "" };
  if (!hasLeader) return { text: `${text}: not checked without a leader`, tone: "" };
  if (node.set_aside?.includes(addr)) return { text: `${text}: set aside, neither used nor erased`, tone: "warn" };
  return node.in_sync?.includes(addr)
    ? { text: `${text}: in sync`, tone: "" }
    : { text: `${text}: not in sync`, tone: "warn" };
}

/** @type {(node: PoolNode) => string} */
function memory({ memory_used_bytes: used, memory_limit_bytes: limit }) {
  if (used === undefined) return "memory unknown";
  if (limit === undefined) return `${bytes(used)}, limit unknown`;
  return limit === 0 ? `${bytes(used)}, no limit` : `${percent(used / limit)} of ${bytes(limit)}`;
}

/** @type {(node: PoolNode, traffic: PoolTraffic["nodes"][number], replicas: Replica[]) => Node} */
function nodeRow(node, traffic, replicas) {
  const state = stateOf(node);
  const about = dotted(node.addr !== node.name && node.addr, node.weight > 1 && `weight ${node.weight}`);
  const figures = {
    Keys: percent(traffic.share || NaN),
    "Req/s": count(traffic.requests),
    Hits: percent(hitRate(traffic)),
    p99: latency(traffic.p99_ms),
  };
  return html(
    "tr",
    {},
    html(
      "td",
      { class: "name" },
      html("strong", { class: "node", "--node": colour(node.name) }, node.name),
      " ",
      html("span", { class: "quiet" }, about),
      html(
        "p",
        { class: "quiet" },
        dotted(memory(node), node.evictions !== undefined && `${count(node.evictions)} evicted`),
      ),
      ...replicas.map(({ text, tone }) => html("p", { class: `quiet ${tone}` }, text)),
    ),
    html("td", {}, html("span", { class: `pill ${STATES[state]}` }, state)),
    ...Object.entries(figures).map(([label, text]) => html("td", { class: "number", "data-label": label }, text)),
  );
}
