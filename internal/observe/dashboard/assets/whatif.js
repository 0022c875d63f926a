// Shows which keys a change of nodes would move under each distribution.

import * as api from "./api.js";
import { confirmChange } from "./confirm.js";
import { fill, html, part, svg, typed } from "./dom.js";
import { colour, count, percent } from "./format.js";

const DOTS = { across: 33, down: 6 };
const TYPING_MS = 250;

const op = typed("op", HTMLSelectElement);
const name = typed("add-name", HTMLInputElement);
const weight = typed("add-weight", HTMLInputElement);
const leaving = typed("remove-name", HTMLSelectElement);

let pool = "";
/** What the answer on show depends on, besides the form. */
let placement = "";
/** @type {string[]} */
let hotKeys = [];
let asking = new AbortController();
let typing = 0;

/** @type {(next: Pool, traffic: PoolTraffic, readOnly: boolean) => void} */
export function showWhatIf(next, traffic, readOnly) {
  part("whatif").hidden = next.protocol === "redis-cluster";
  part("read-only").hidden = !readOnly;
  typed("review", HTMLButtonElement).disabled = readOnly;
  hotKeys = traffic.hot_keys.filter((hot) => hot.node !== "").map((hot) => hot.key);
  const now = JSON.stringify([next.name, next.distribution, next.hash, next.nodes.map((n) => [n.name, n.weight])]);
  if (now === placement || part("whatif").hidden) return;
  [pool, placement] = [next.name, now];
  const names = next.nodes.map((node) => node.name);
  fill("remove-name", ...names.map((text) => html("option", { value: text }, text)));
  if (name.value === "" || names.includes(name.value)) {
    name.value =
      [..."abcdefghijklmnopqrstuvwxyz"].find((free, i) => i >= names.length && !names.includes(free)) ?? "new";
    typed("add-addr", HTMLInputElement).value = "";
  }
  compare();
}

async function compare() {
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  const keys = hotKeys;
  const edit =
    op.value === "add-node"
      ? { add: name.value.trim(), weight: Math.trunc(Number(weight.value)) }
      : { remove: leaving.value };
  if (edit.add === "") {
    fill("whatif-summary", "Give the new node a name.");
    fill("outcomes");
    return;
  }
  try {
    const report = await api.remap({ pool, keys, ...edit }, signal);
    const change = edit.add ? `Adding ${edit.add}` : `Removing ${edit.remove}`;
    fill(
      "whatif-summary",
      `${change} moves ${percent(report.least)} of the keys in a perfect split. Each dot is a key; those in colour change node.`,
    );
    fill("outcomes", ...report.distributions.map((result) => outcome(result, report, keys.length)));
  } catch (error) {
    if (signal.aborted) return;
    fill("whatif-summary", html("span", { class: "bad" }, api.explain(error)));
    fill("outcomes");
  }
}

/**
 * @param {RemapResult} result
 * @param {RemapReport} report
 * @param {number} hot how many of the followed keys are hot ones, which come first
 */
function outcome(result, report, hot) {
  const keys = result.paths.map((path, i) => ({ ...path, key: report.followed[i], moves: path.from !== path.to }));
  const dots = keys.slice(0, DOTS.across * DOTS.down).map(({ key, from, to, moves }, i) =>
    svg(
      "circle",
      {
        cx: 5 + 10 * (i % DOTS.across),
        cy: 5 + 10 * Math.floor(i / DOTS.across),
        r: 3.6,
        ...(moves && { fill: colour(to) }),
      },
      svg("title", {}, moves ? `${key}: ${from} → ${to}` : `${key} stays on ${from}`),
    ),
  );
  const listed = (hot > 0 ? keys.slice(0, hot) : keys).filter((key) => key.moves);
  const wasteful = result.moved > 1.25 * report.least + 0.01;
  return html(
    "div",
    { class: result.current ? "outcome current" : "outcome" },
    html(
      "div",
      { class: "heading" },
      html("h3", {}, result.distribution),
      result.current && html("span", { class: "pill blue" }, "In use"),
      html(
        "span",
        { class: `moved ${wasteful ? "bad" : "good"}` },
        percent(result.moved),
        html("span", { class: "quiet" }, " move"),
      ),
    ),
    svg("svg", { class: "dots", viewBox: `0 0 ${10 * DOTS.across} ${10 * DOTS.down}`, "aria-hidden": "true" }, ...dots),
    html("p", { class: "quiet" }, `Busiest node: ${result.busiest.toFixed(2)}× its fair share`),
    html(
      "details",
      { class: "quiet" },
      html("summary", {}, `${count(listed.length)} of ${hot > 0 ? `${hot} hot` : `${keys.length} sample`} keys move`),
      html(
        "ul",
        { class: "scroll" },
        ...listed.map(({ key, from, to }) => html("li", {}, html("code", {}, key), ` ${from} → ${to}`)),
      ),
    ),
  );
}

op.addEventListener("input", () => {
  for (const [id, value] of Object.entries({ adding: "add-node", removing: "remove-node" })) {
    const fields = typed(id, HTMLFieldSetElement);
    fields.hidden = fields.disabled = op.value !== value;
  }
});

for (const field of [op, name, weight, leaving]) {
  field.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(compare, TYPING_MS);
  });
}

part("whatif-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = (/** @type {string} */ id) => typed(id, HTMLInputElement);
  if (op.value === "add-node") {
    const server = {
      addr: input("add-addr").value.trim(),
      weight: Number(weight.value),
      flush: input("flush").checked,
    };
    confirmChange({ op: "add-node", pool, node: name.value.trim(), ...server });
  } else {
    confirmChange({ op: "remove-node", pool, node: leaving.value, cold: input("cold").checked });
  }
});
