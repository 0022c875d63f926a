// The panels that cover the whole cluster: problems, advice, proxies and events.

import { fill, html, part } from "./dom.js";
import { clock, count, plural } from "./format.js";

/** @param {Live} view */
export function showCluster(view) {
  const { problems, advice, proxies, version, release } = view.status;
  part("problems").hidden = problems.length === 0;
  fill(
    "problems",
    ...problems.map((p) => html("div", {}, html("strong", {}, p.problem), html("p", {}, `Remedy: ${p.remedy}`))),
  );
  part("advice").hidden = advice.length === 0;
  fill("advice", ...advice.flatMap(adviceRows));
  fill("cluster-facts", `topology version ${version} · ringproxy ${release}`);
  fill("proxies", ...proxies.map((proxy) => proxyRow(proxy, view)));
  fill("events", ...view.events.map(eventRow));
}

/**
 * The steps are elements of their own, so that a selected command outlasts a change of the rate.
 * @param {Status["advice"][number]} item
 */
function adviceRows({ advice, steps, command }) {
  const row = (/** @type {string} */ step) =>
    step.endsWith(command)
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
  if (holdsVIP) about.push(`holds ${status.vip?.address}`);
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
      html("p", { class: "quiet" }, [event.proxies.join(", "), event.details].filter(Boolean).join(" · ")),
    ),
  );
}
