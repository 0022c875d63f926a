// The ring and the table of its nodes. A node's many small arcs are drawn as one.

import { fill, html, svg } from "./dom.js";
import { bytes, colour, count, hitRate, latency, percent } from "./format.js";

const KEYS = { radius: 100, width: 32 };
const REQUESTS = { radius: 74, width: 8 };
/** An arc is labelled if it has at least this share, and its name this many letters at most. */
const LABELLED = { share: 0.05, letters: 4 };

/** @type {(pool: Pool, traffic: PoolTraffic) => void} */
export function showRing(pool, traffic) {
  fill("pool-facts", `${pool.protocol} on ${pool.listen} · ${pool.distribution} with ${pool.hash}`);
  fill("nodes", ...pool.nodes.map((node, i) => nodeRow(node, traffic.nodes[i])));
  const owners = pool.nodes.filter((node) => node.weight > 0).length;
  const keys = traffic.nodes.map((node) => node.share);
  const requests = traffic.nodes.map((node) => node.requests);
  fill(
    "ring",
    svg("g", { id: "key-arcs" }, ...arcs(pool.nodes, keys, KEYS, "keys")),
    svg("g", {}, ...arcs(pool.nodes, requests, REQUESTS, "requests")),
    svg("text", { class: "total", y: -8 }, count(owners)),
    svg("text", { class: "quiet", y: 20 }, owners === 1 ? "node" : "nodes"),
  );
}

/**
 * @param {PoolNode[]} nodes
 * @param {number[]} amounts
 * @param {{radius: number, width: number}} band
 * @param {string} unit
 */
function arcs(nodes, amounts, band, unit) {
  const circle = { r: band.radius, "stroke-width": band.width };
  const total = amounts.reduce((sum, amount) => sum + amount, 0);
  if (total === 0) return [svg("circle", { ...circle, stroke: "var(--line)" })];
  let start = 0;
  return nodes.flatMap((node, i) => {
    if (node.weight === 0) return [];
    const share = amounts[i] / total;
    const drawn = share === 1 ? 1 : Math.max(share - 0.005, share * 0.8);
    const middle = 2 * Math.PI * (start + drawn / 2);
    const arc = svg(
      "circle",
      {
        ...circle,
        stroke: colour(node.name),
        opacity: node.up && !node.ejected ? 1 : 0.25,
        pathLength: 1,
        "stroke-dasharray": `${drawn} 1`,
        transform: `rotate(${360 * start - 90})`,
      },
      svg("title", {}, `${node.name}: ${percent(share)} of the ${unit}`),
    );
    start += share;
    if (band !== KEYS || share < LABELLED.share || node.name.length > LABELLED.letters) return [arc];
    const at = { x: band.radius * Math.sin(middle), y: -band.radius * Math.cos(middle) };
    return [arc, svg("text", { class: "label", ...at }, node.name)];
  });
}

/** @type {(node: PoolNode) => string} */
function memory({ memory_used_bytes: used, memory_limit_bytes: limit }) {
  if (used === undefined) return "? of ?";
  if (limit === undefined) return `${bytes(used)} of ?`;
  return limit === 0 ? `${bytes(used)}, no limit` : `${percent(used / limit)} of ${bytes(limit)}`;
}

/** @type {(node: PoolNode) => [text: string, tone: string]} */
function stateOf(node) {
  if (node.weight === 0) return [node.up ? "Drained" : "Drained, down", "blue"];
  return node.ejected ? ["Ejected", "warn"] : node.up ? ["Up", "good"] : ["Down", "bad"];
}

/** @type {(node: PoolNode, traffic: PoolTraffic["nodes"][number]) => Node} */
function nodeRow(node, traffic) {
  const [state, tone] = stateOf(node);
  const about = node.addr === node.name ? [] : [node.addr];
  if (node.weight > 1) about.push(`weight ${node.weight}`);
  if (node.replicas) about.push(`${node.in_sync?.length ?? 0}/${node.replicas.length} replicas in sync`);
  if (node.set_aside) about.push(`${node.set_aside.length} set aside`);
  const evicted = node.evictions === undefined ? "?" : count(node.evictions);
  const figures = [
    percent(traffic.share || NaN),
    count(traffic.requests),
    percent(hitRate(traffic)),
    latency(traffic.p99_ms),
  ];
  return html(
    "tr",
    {},
    html(
      "td",
      {},
      html("strong", { class: "node", "--node": colour(node.name) }, node.name),
      html("span", { class: "quiet about" }, about.join(" · ")),
      html("div", { class: "quiet" }, `${memory(node)} · ${evicted} evicted`),
    ),
    html("td", {}, html("span", { class: `pill ${tone}` }, state)),
    ...figures.map((text) => html("td", { class: "number" }, text)),
  );
}
