// The panels that cover the whole cluster: problems, proxies and events.

import { fill, html, part } from "./dom.js";
import { clock, count, plural } from "./format.js";

/** @param {Live} view */
export function showCluster(view) {
  const { problems, proxies, version, release } = view.status;
  part("problems").hidden = problems.length === 0;
  fill(
    "problems",
    ...problems.map((p) => html("div", {}, html("strong", {}, p.problem), html("p", {}, `Remedy: ${p.remedy}`))),
  );
  fill("cluster-facts", `topology version ${version} · ringproxy ${release}`);
  fill("proxies", ...proxies.map((proxy) => proxyRow(proxy, view)));
  fill("events", ...view.events.map(eventRow));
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
