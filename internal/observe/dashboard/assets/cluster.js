// The panels that cover the whole cluster: problems, advice, proxies and events.

import { fill, fillList, html, part } from "./dom.js";
import { clock, count, dotted, plural } from "./format.js";
import { failure } from "./move.js";

/** @param {Live} view */
export function showCluster(view) {
  const { problems, advice, proxies, version, release, upgrade, vip, pools } = view.status;
  part("problems").hidden = problems.length === 0;
  fill("problems", ...problems.map((problem) => problemRow(problem, pools ?? [])));
  part("advice").hidden = advice.length === 0;
  fill("advice", ...advice.flatMap(adviceRows));
  showGaps(view);
  fill("cluster-facts", dotted(`topology version ${version}`, `ringproxy ${release}`, upgrade));
  fill("proxies", ...proxies.map((proxy) => proxyRow(proxy, view)));
  part("vip").hidden = !vip;
  part("vip").className = vip?.holder ? "quiet" : "warn";
  fill("vip", vip ? `VIP ${vip.address}: ${vip.holder ? `held by ${vip.holder}` : "no holder is known"}` : "");
  fillList("events", view.events.map(eventRow), "None so far.");
}

/**
 * Names the proxies whose traffic the figures or the lists lack.
 * @param {Live} view
 */
function showGaps({ status, proxies }) {
  const named = (/** @type {{id: string}[]} */ some) =>
    `${some.length === 1 ? "proxy" : "proxies"} ${some.map(({ id }) => id).join(", ")}`;
  const missing = status.proxies.filter(({ id }) => !proxies.some((counted) => counted.id === id));
  part("uncounted").hidden = missing.length === 0;
  fill("uncounted", `The figures leave out the traffic of ${named(missing)}.`);
  const older = proxies.filter(({ itemized }) => !itemized);
  part("unitemized").hidden = older.length === 0;
  fill(
    "unitemized",
    `Until the upgrade is finished, the lists of clients, commands, errors and values leave out ${named(older)}.`,
  );
}

/**
 * A problem that quotes a move's error words it as the move's panel does.
 * @type {(problem: Status["problems"][number], pools: Pool[]) => Node}
 */
function problemRow({ problem, remedy }, pools) {
  const move = pools.find(({ move }) => move?.error && problem.endsWith(move.error))?.move;
  const text = move?.error ? problem.slice(0, -move.error.length) + failure(move) : problem;
  return html("div", {}, html("strong", {}, text), html("p", {}, `Remedy: ${remedy}`));
}

/**
 * The steps are elements of their own, so that a selected command outlasts a change of the rate.
 * @param {Status["advice"][number]} item
 */
function adviceRows({ advice, steps, command }) {
  const row = (/** @type {string} */ step) =>
    command && step.endsWith(command)
      ? html("p", {}, step.slice(0, -command.length), html("code", {}, command))
      : html("p", {}, step);
  return [html("strong", {}, `Advice: ${advice}`), ...steps.map(row)];
}

/** @type {(proxy: Status["proxies"][number], view: Live) => Node} */
function proxyRow(proxy, { status, proxies }) {
  const load = proxies.find((p) => p.id === proxy.id);
  const pill = (/** @type {string} */ text, /** @type {string} */ tone) =>
    html("span", { class: `pill ${tone}` }, text);
  const holdsVIP = status.vip?.holder === proxy.id;
  const about = proxy.peer ? [proxy.peer, proxy.voter ? "voter" : "follower"] : ["stands alone"];
  if (proxy.peer && proxy.id === status.id) about.push("this page");
  return html(
    "li",
    {},
    html("div", { class: "grow" }, html("strong", {}, proxy.id), html("p", { class: "quiet" }, about.join(" · "))),
    proxy.id === status.leader && pill("Leader", "blue"),
    holdsVIP && pill("VIP", "violet"),
    status.leader !== "" && !proxy.in_touch && pill("Out of touch", "bad"),
    html(
      "div",
      { class: "number" },
      load && `${count(load.requests)} req/s`,
      html("p", { class: "quiet" }, load ? plural(load.clients, "client") : "not counted"),
    ),
  );
}

/** @param {Live["events"][number]} event */
function eventRow(event) {
  const tone = { WARN: "warn", ERROR: "bad" }[event.level];
  return html(
    "li",
    {},
    html("time", { class: "quiet number" }, clock(event.at)),
    html(
      "div",
      { class: "grow" },
      html("span", { class: tone ?? "" }, tone && "⚠ ", event.message),
      html("p", { class: "quiet" }, dotted(event.proxies.join(", "), event.details)),
    ),
  );
}
