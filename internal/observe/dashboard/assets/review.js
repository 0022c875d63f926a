// Puts a dry run into words: what the change would do, and what it would cost.

import { html, line } from "./dom.js";
import { bytes, count, percent, plural } from "./format.js";
import { forPage, STRAYS_ADVICE } from "./wording.js";

/**
 * A leader of an earlier release neither shows what it would erase nor checks for room.
 * @type {(change: Change, plan: Plan) => boolean}
 */
const needsUpgrade = (change, plan) => !plan.checked && Boolean(change.flush || change.allow_eviction);

/**
 * A change that is finished or under way has no estimate.
 * @type {(change: Change, plan: Plan) => boolean}
 */
export const canStart = (change, plan) =>
  plan.estimates !== undefined &&
  !plan.estimates.some((estimate) => estimate.no_room) &&
  !plan.stray_keys &&
  !needsUpgrade(change, plan);

/** @param {Plan} plan */
export const silentServers = (plan) =>
  (plan.estimates ?? []).flatMap(({ servers }) => servers.filter((s) => s.unreachable).map((s) => s.addr));

/** @type {(change: Change, plan: Plan) => Node[]} */
export function describe(change, plan) {
  const lines = plan.changes.map((text) => html("strong", {}, text));
  const notes = (plan.notes ?? []).map((note) => line(note, "quiet"));
  if (lines.length === 0) return [line("There is nothing to do."), ...notes];
  const costs = (plan.estimates ?? []).flatMap((estimate) => [
    ...(change.cold ? describeLosses(estimate) : describeCopy(estimate)),
    describeServers(estimate.servers, Boolean(change.cold)),
    ...(estimate.no_room ? [line(forPage(estimate.no_room), "bad")] : []),
    ...(estimate.warnings ?? []).map((warning) => line(forPage(warning), "warn")),
  ]);
  const stop = `Those keys stop the change, since they may be the only copies. ${STRAYS_ADVICE}`;
  const strays = plan.stray_keys ? [...plan.stray_keys.map(describeStrays), line(stop)] : [];
  if (!plan.checked) {
    const lacks =
      "The leader runs an earlier release, so this shows neither what would be erased nor whether the keys fit.";
    notes.push(needsUpgrade(change, plan) ? line(`${lacks} Finish the upgrade first.`, "bad") : line(lacks, "warn"));
  }
  return [...lines, ...(plan.erases ?? []).map(describeErasure), ...strays, ...costs, ...notes];
}

/**
 * Returns the sentences that the operator agrees to by starting the change.
 * @param {Plan} plan
 */
export const risksOf = (plan) =>
  (plan.risks ?? []).map(({ kind, pool, text }) => {
    const effect = kind === "opens" ? "opens up" : "could stop clients of";
    return `This ${effect} ${pool ? `pool ${pool}` : "every pool"}: ${text}`;
  });

/** @param {Estimate} estimate */
function counted({ keys, moving, servers }) {
  const where = servers.some((server) => server.unreachable) ? " on the servers that answer" : "";
  return `${count(moving)} of ${plural(keys, "key")}${where}${keys > 0 ? ` (${percent(moving / keys)})` : ""}`;
}

/** @param {Estimate} estimate */
const describeCopy = (estimate) => [line(`${counted(estimate)} will be copied while the pool serves.`)];

/** @param {Estimate} estimate */
function describeLosses(estimate) {
  const silent = estimate.servers.filter((server) => server.unreachable);
  return [
    line(`${counted(estimate)} will be lost.`, "bad"),
    ...silent.map(({ node, addr }) =>
      line(`${addr} (node ${node}) does not answer, so it is not known how many of its keys will be lost.`, "bad"),
    ),
    line("Nothing is copied, so any key written from now on that changes server is lost too."),
  ];
}

/** @type {(servers: ServerEstimate[], cold: boolean) => Node} */
function describeServers(servers, cold) {
  const titles = ["Keys", cold ? "Loses" : "Gives", "Holds", "At most", "Afterwards", "Limit"];
  const heads = [html("th", {}, "Node"), ...titles.map((text) => html("th", { class: "number" }, text))];
  const rows = servers.map(({ node, addr, keys, gives, unreachable, memory }) => {
    const counts = unreachable ? ["?", "?"] : [count(keys), count(gives)];
    const sizes = memory
      ? [bytes(memory.bytes), bytes(memory.peak), bytes(memory.after), memory.limit > 0 ? bytes(memory.limit) : "none"]
      : ["?", "?", "?", "?"];
    return html(
      "tr",
      { class: memory?.short ? "bad" : "" },
      html("td", { class: "name" }, node, " ", addr !== node && html("span", { class: "quiet" }, addr)),
      ...[...counts, ...sizes].map((text, i) => html("td", { class: "number", "data-label": titles[i] }, text)),
    );
  });
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...rows));
  return html("div", { class: "scroll" }, table);
}

/** @type {(keys: Record<string, number>) => string} */
const byDatabase = (keys) =>
  Object.entries(keys)
    .map(([database, n]) => `database ${database}: ${count(n)}`)
    .join(", ");

/** @type {(strays: Strays) => Node} */
function describeStrays({ addr, keys, samples = [] }) {
  return line(`${addr} has keys that it does not own (${byDatabase(keys)}), such as ${samples.join(", ")}.`, "bad");
}

/** @type {(erasure: Erasure) => Node} */
function describeErasure({ addr, keys, replicas }) {
  const total = Object.values(keys).reduce((sum, n) => sum + n, 0);
  const where = replicas ? `${addr} and its ${plural(replicas, "replica")}` : addr;
  return line(`${plural(total, "key")} on ${where} will be erased (${byDatabase(keys)}).`, "bad");
}
