// The ring of a pool's nodes. A node's many small arcs are drawn as one.

import { fill, svg } from "./dom.js";
import { colour, count, percent } from "./format.js";

const KEYS = { radius: 100, width: 32 };
const REQUESTS = { radius: 74, width: 8 };
/** An arc is labelled if it has at least this share, and its name this many letters at most. */
const LABELLED = { share: 0.05, letters: 4 };

/** @type {(pool: Pool, traffic: PoolTraffic) => void} */
export function showRing(pool, traffic) {
  const cluster = pool.protocol === "redis-cluster";
  const placement = cluster ? "the Redis Cluster places the keys" : `${pool.distribution} with ${pool.hash}`;
  fill("pool-facts", `${pool.protocol} on ${pool.listen} · ${placement}`);
  const owners = pool.nodes.filter((node) => node.weight > 0).length;
  const [one, many] = !cluster ? ["node", "nodes"] : pool.slots ? ["primary", "primaries"] : ["seed", "seeds"];
  const keys = traffic.nodes.map((node) => node.share);
  const requests = traffic.nodes.map((node) => node.requests);
  fill(
    "ring",
    svg("g", { id: "key-arcs" }, ...arcs(pool.nodes, keys, KEYS, "keys")),
    svg("g", {}, ...arcs(pool.nodes, requests, REQUESTS, "requests")),
    svg("text", { class: "total", y: -8 }, count(owners)),
    svg("text", { class: "quiet", y: 20 }, owners === 1 ? one : many),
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
