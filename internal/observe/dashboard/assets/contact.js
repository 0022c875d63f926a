// Says whether what is on show is current, and where to turn when this proxy does not answer.

import * as api from "./api.js";
import { fill, html, line, part } from "./dom.js";
import { clock, plural } from "./format.js";

/** @type {Status["proxies"]} The proxies, each with the last admin address that was heard of. */
let peers = [];
let ownID = "";

/** @param {Status} status */
export function notePeers(status) {
  const known = new Map(peers.map(({ id, admin, admin_tls }) => [id, { admin, admin_tls }]));
  peers = status.proxies.map((proxy) => (proxy.admin ? proxy : { ...proxy, ...known.get(proxy.id) }));
  ownID = status.id;
}

/** @type {(view: Live | undefined, paused: boolean, outage: unknown) => void} */
export function showContact(view, paused, outage) {
  const out = outage !== undefined;
  const age = view ? ` The figures below are from ${clock(view.at)}.` : "";
  part("outage").hidden = !out;
  if (out) fill("outage", line(`No news: ${api.explain(outage)}. Trying again.${age}`), ...remedies(outage));
  part("paused").hidden = !paused || out;
  fill("paused", `Paused.${age}`);

  const problems = view?.status.problems.length;
  let [text, tone] = problems ? [plural(problems, "problem"), "bad"] : ["Healthy", "good"];
  if (out) [text, tone] = ["Out of touch", "bad"];
  else if (paused) [text, tone] = ["Paused", "warn"];
  else if (!view) [text, tone] = ["Connecting", "quiet"];
  fill("health", text);
  part("health").className = `pill ${tone}`;
}

/** @param {unknown} outage */
function remedies(outage) {
  const others = peers.filter(({ id }) => id !== ownID).map(whereIs);
  const proxy = ownID ? `proxy ${ownID}` : "the proxy";
  return [
    ...(outage instanceof api.Silence
      ? [line(`Check that ${proxy} is running, and that you can reach ${location.host}.`)]
      : []),
    ...(others.length > 0
      ? [html("p", {}, "Or try another proxy: ", ...others.flatMap((other) => [", ", other]).slice(1))]
      : []),
  ];
}

const hostOf = (addr = "") => addr.slice(0, addr.lastIndexOf(":"));
const isLoopback = (addr = "") => /^(127\.[\d.]+|\[::1\]|localhost)$/.test(hostOf(addr));

/**
 * A loopback address is a link only if this page came from the loopback of the same host. Any other is one only
 * if that proxy has a certificate, since it shows no page over plain HTTP.
 * @param {Status["proxies"][number]} proxy
 */
function whereIs({ id, peer, admin, admin_tls }) {
  if (!admin) return `${id} (on ${hostOf(peer)})`;
  const own = peers.find((proxy) => proxy.id === ownID);
  const sameHost = hostOf(own?.peer) === hostOf(peer) || isLoopback(peer);
  if (isLoopback(admin) && !(sameHost && isLoopback(own?.admin))) return `${id} (${admin}, only from ${hostOf(peer)})`;
  if (!isLoopback(admin) && !admin_tls) return `${id} (${admin}, only through a tunnel)`;
  // A certificate seldom names loopback, where plain HTTP is as safe.
  const scheme = admin_tls && (!isLoopback(admin) || location.protocol === "https:") ? "https" : "http";
  return html("a", { href: `${scheme}://${admin}/${location.hash}` }, `${id} (${admin})`);
}
