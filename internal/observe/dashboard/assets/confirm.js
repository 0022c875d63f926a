// The dialog that checks a change against the real servers, and then starts it.

import * as api from "./api.js";
import { fill, html, part, typed } from "./dom.js";
import { bytes, count, plural } from "./format.js";

const dialog = typed("confirm", HTMLDialogElement);
const start = typed("start", HTMLButtonElement);
const allowEviction = typed("allow-eviction", HTMLInputElement);

/** @type {Change | undefined} */
let asked;
/** @type {Change | undefined} */
let reviewed;
let counting = new AbortController();

/** @type {(text: string, tone?: string) => Node} */
const line = (text, tone = "") => html("p", { class: tone }, text);

/** @param {Change} change */
export async function confirmChange(change) {
  counting = new AbortController();
  const { signal } = counting;
  start.disabled = true;
  if (!change.allow_eviction) part("evicting").hidden = true;
  allowEviction.checked = Boolean(change.allow_eviction);
  asked = change;
  fill("plan", line("Checking the servers and counting their keys…", "quiet"));
  if (!dialog.open) dialog.showModal();
  try {
    const plan = await api.estimate(change, signal);
    fill("plan", ...describe(change, plan));
    // Refused if the topology or a server has changed since: the plan shown would not be the one run.
    reviewed = { ...change, if_version: plan.version, erases: plan.erases ?? [] };
    const noRoom = (plan.estimates ?? []).some((estimate) => estimate.no_room);
    if (noRoom) part("evicting").hidden = false;
    start.disabled = plan.changes.length === 0 || plan.stray_keys !== undefined || noRoom;
  } catch (error) {
    if (!signal.aborted) fill("plan", line(api.explain(error), "bad"));
  }
}

/** @type {(change: Change, plan: Plan) => Node[]} */
function describe(change, plan) {
  const lines = plan.changes.map((text) => html("strong", {}, text));
  const notes = (plan.notes ?? []).map((note) => line(note, "quiet"));
  if (lines.length === 0) return [line("There is nothing to do."), ...notes];
  const costs = (plan.estimates ?? []).flatMap(({ keys, moving, servers, warnings, no_room }) => [
    ...(change.cold
      ? describeColdLosses(servers)
      : [line(`${count(moving)} of ${plural(keys, "key")} will be copied while the pool serves.`)]),
    describeMemory(servers),
    ...(no_room ? no_room.split("\n").map((text) => line(text, "bad")) : []),
    ...(warnings ?? []).map((warning) => line(warning, "warn")),
  ]);
  const strays = plan.stray_keys ? [...plan.stray_keys.map(describeStrays), line(straysAdvice)] : [];
  return [...lines, ...(plan.erases ?? []).map(describeErasure), ...strays, ...costs, ...notes];
}

/** @type {(servers: ServerEstimate[]) => Node} */
function describeMemory(servers) {
  const heads = ["Node", "Server", "Holds", "At most", "Afterwards", "Limit"].map((text) => html("th", {}, text));
  const rows = servers.map(({ node, addr, memory }) => {
    const figures = memory
      ? [bytes(memory.bytes), bytes(memory.peak), bytes(memory.after), memory.limit > 0 ? bytes(memory.limit) : "none"]
      : ["?", "?", "?", "?"];
    const cells = [node, addr, ...figures].map((text) => html("td", {}, text));
    return html("tr", { class: memory?.short ? "bad" : "" }, ...cells);
  });
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...rows));
  return html("div", { class: "scroll" }, table);
}

/** @type {(servers: ServerEstimate[]) => Node[]} */
function describeColdLosses(servers) {
  const losers = servers.filter(({ gives, unreachable }) => gives > 0 || unreachable);
  return [
    ...losers.map(({ node, addr, gives, unreachable }) =>
      unreachable
        ? line(`${addr} (node ${node}) does not answer, so it is not known how many of its keys will be lost.`, "bad")
        : line(`${plural(gives, "key")} on ${addr} (node ${node}) will be lost.`, "bad"),
    ),
    line("Nothing is copied, so any key written from now on that changes server is lost too."),
  ];
}

const straysAdvice =
  "Those keys stop the change, since they may be the only copies. Copy them to their owners with " +
  "proxyctl strays --rehome, or erase them with proxyctl strays --delete, and review the change again.";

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

start.addEventListener("click", async () => {
  if (!reviewed) return;
  start.disabled = true;
  try {
    await api.start(reviewed);
    // The next change must choose again to lose keys.
    for (const id of ["flush", "cold"]) typed(id, HTMLInputElement).checked = false;
    dialog.close();
    scrollTo({ top: 0 });
  } catch (error) {
    fill("plan", line(api.explain(error), "bad"));
    part("cancel").focus();
  }
});
allowEviction.addEventListener("input", () => {
  counting.abort();
  if (asked) confirmChange({ ...asked, allow_eviction: allowEviction.checked });
});
part("cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => counting.abort());
