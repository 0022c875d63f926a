// The form for a change of nodes, and which keys that would move. What the operator has chosen in it changes
// only by their hand.

import * as api from "./api.js";
import { confirmChange } from "./confirm.js";
import { fill, html, part, typed } from "./dom.js";
import { count, percent } from "./format.js";
import { outcome } from "./outcome.js";
import { mayOperate } from "./session.js";

const TYPING_MS = 250;

const form = typed("whatif-form", HTMLFormElement);
const op = typed("op", HTMLSelectElement);
const name = typed("add-name", HTMLInputElement);
const weight = typed("add-weight", HTMLInputElement);
const addr = typed("add-addr", HTMLInputElement);
const flush = typed("flush", HTMLInputElement);
const cold = typed("cold", HTMLInputElement);
const leaving = typed("remove-name", HTMLSelectElement);

let pool = "";
/** @type {string[]} */
let nodes = [];
/** What the answer on show depends on, besides the form. */
let placement = "";
/** Whether the last question got no answer, and so is to be asked again. */
let unanswered = false;
/** Whether the new node's name is only the page's suggestion. */
let suggested = true;
/** The node that this page is adding. The form is cleared once it is in the pool. */
let joining = "";
/** @type {string[]} */
let hotKeys = [];
let asking = new AbortController();
let typing = 0;

/** @type {(next: Pool, traffic: PoolTraffic, readOnly: boolean, inTouch: boolean) => void} */
export function showWhatIf(next, traffic, readOnly, inTouch) {
  part("whatif").hidden = next.protocol === "redis-cluster";
  const viewer = !mayOperate();
  part("read-only").hidden = !readOnly;
  part("no-change").hidden = readOnly || !viewer;
  for (const control of form.querySelectorAll(".to-change")) control.toggleAttribute("hidden", viewer);
  typed("review", HTMLButtonElement).disabled = readOnly || viewer; // which also stops Enter in a field
  if (part("whatif").hidden) return;
  hotKeys = traffic.hot_keys.filter((hot) => !viewer && hot.node !== "" && !hot.digest).map((hot) => hot.key);
  const weights = next.nodes.map((node) => [node.name, node.weight]);
  const now = JSON.stringify([next.name, next.distribution, next.hash, weights, viewer]);
  if (now === placement) {
    if (unanswered && inTouch) compare();
    return;
  }
  const samePool = next.name === pool;
  [pool, placement, nodes] = [next.name, now, next.nodes.map((node) => node.name)];
  if (!samePool) flush.checked = cold.checked = false;
  if (!samePool || (nodes.includes(joining) && name.value.trim() === joining)) {
    [suggested, joining, addr.value] = [true, "", ""];
  }
  if (suggested) {
    name.value =
      [..."abcdefghijklmnopqrstuvwxyz"].find((free, i) => i >= nodes.length && !nodes.includes(free)) ?? "new";
  }
  listNodes(samePool && op.value === "remove-node" ? leaving.value : nodes[0]);
  say("");
  compare();
}

/**
 * A chosen node that has left the pool stays in the list, so that no other takes its place.
 * @param {string} chosen
 */
function listNodes(chosen) {
  const options = nodes.map((text) => html("option", { value: text }, text));
  if (!nodes.includes(chosen)) options.unshift(html("option", { value: chosen }, `${chosen} (gone)`));
  fill("remove-name", ...options);
  leaving.value = chosen;
}

/** Returns what is wrong with the form, or "". The browser then refuses to submit it. */
function vet() {
  const badWeight = `The weight must be a whole number from 1 to ${count(Number(weight.max))}.`;
  weight.setCustomValidity("");
  if (!weight.validity.valid) weight.setCustomValidity(badWeight);
  name.setCustomValidity(name.value.trim() === "" ? "Give the new node a name." : "");
  leaving.setCustomValidity(nodes.includes(leaving.value) ? "" : `Node ${leaving.value} is no longer in the pool.`);
  return op.value === "add-node" ? name.validationMessage || weight.validationMessage : leaving.validationMessage;
}

/** @param {string} problem which takes the place of the answer */
function say(problem) {
  fill("whatif-summary", html("span", { class: "bad" }, problem));
  fill("outcomes");
}

async function compare() {
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  const keys = hotKeys;
  unanswered = false;
  const problem = vet();
  if (problem) return say(problem);
  const edit =
    op.value === "add-node" ? { add: name.value.trim(), weight: weight.valueAsNumber } : { remove: leaving.value };
  try {
    const report = await api.remap({ pool, keys, ...edit }, signal);
    if (signal.aborted) return;
    const change = edit.add ? `Adding ${edit.add}` : `Removing ${edit.remove}`;
    fill(
      "whatif-summary",
      `${change} moves ${percent(report.least)} of the keys in a perfect split. Each dot is a key; those in colour change node.`,
    );
    fill("outcomes", ...report.distributions.map((result) => outcome(result, report, keys.length)));
  } catch (error) {
    if (signal.aborted) return;
    unanswered = !(error instanceof api.Refusal) || ["unavailable", "unauthorized", "forbidden"].includes(error.code);
    say(unanswered ? `No answer yet: ${api.explain(error)}. Trying again.` : api.explain(error));
  }
}

op.addEventListener("input", () => {
  for (const [id, value] of Object.entries({ adding: "add-node", removing: "remove-node" })) {
    const fields = typed(id, HTMLFieldSetElement);
    fields.hidden = fields.disabled = op.value !== value;
  }
  cold.checked = false;
});

part("adding").addEventListener("input", () => {
  suggested = false;
});

form.addEventListener("input", ({ target }) => {
  vet();
  if (target === addr || target === flush || target === cold) return;
  clearTimeout(typing);
  typing = setTimeout(compare, TYPING_MS);
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const common = { pool, cold: cold.checked };
  if (op.value === "remove-node") return confirmChange({ ...common, op: "remove-node", node: leaving.value }, () => {});
  const server = { node: name.value.trim(), addr: addr.value.trim(), weight: weight.valueAsNumber };
  confirmChange({ ...common, ...server, op: "add-node", flush: flush.checked }, () => {
    joining = server.node;
    if (nodes.includes(joining)) placement = "";
  });
});
