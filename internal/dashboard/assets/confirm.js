// The dialog that checks a change against the real servers, and then starts it.

import * as api from "./api.js";
import { fill, html, part, typed } from "./dom.js";
import { count, plural } from "./format.js";

const dialog = typed("confirm", HTMLDialogElement);
const start = typed("start", HTMLButtonElement);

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
  fill("plan", line("Checking the servers and counting their keys…", "quiet"));
  dialog.showModal();
  try {
    const plan = await api.estimate(change, signal);
    fill("plan", ...describe(change, plan));
    // Refused if the topology or a server has changed since: the plan shown would not be the one run.
    reviewed = { ...change, if_version: plan.version, erases: plan.erases ?? [] };
    start.disabled = plan.changes.length === 0 || plan.stray_keys !== undefined;
  } catch (error) {
    if (!signal.aborted) fill("plan", line(api.explain(error), "bad"));
  }
}

/** @type {(change: Change, plan: Plan) => Node[]} */
function describe(change, plan) {
  const lines = plan.changes.map((text) => html("strong", {}, text));
  const notes = (plan.notes ?? []).map((note) => line(note, "quiet"));
  if (lines.length === 0) return [line("There is nothing to do."), ...notes];
  const costs = (plan.estimates ?? []).flatMap(({ keys, moving, servers, warnings }) => [
    ...(change.cold
      ? describeColdLosses(servers)
      : [line(`${count(moving)} of ${plural(keys, "key")} will be copied while the pool serves.`)]),
    ...(warnings ?? []).map((warning) => line(warning, "warn")),
  ]);
  const strays = plan.stray_keys ? [...plan.stray_keys.map(describeStrays), line(straysAdvice)] : [];
  return [...lines, ...(plan.erases ?? []).map(describeErasure), ...strays, ...costs, ...notes];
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
  "This change would erase those keys, and they may be the only copies. If the cluster's first file was wrong, " +
  "keep them: stop the proxies, and start them from the right file with empty data directories and --take-over. " +
  "To erase them, make the change with proxyctl and --strays delete.";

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
part("cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => counting.abort());
