// Polls the proxy, and hands each view to the panels.

import * as api from "./api.js";
import { showCluster } from "./cluster.js";
import { fill, html, part, typed } from "./dom.js";
import { record, showFigures } from "./figures.js";
import { clock } from "./format.js";
import { showKeys } from "./keys.js";
import { showMove } from "./move.js";
import { showRing } from "./ring.js";
import { showWhatIf } from "./whatif.js";

const POLL_MS = 1000;

/** @type {Live | undefined} */
let view;
let paused = false;

function show() {
  if (!view) return;
  showCluster(view);
  const pools = view.status.pools ?? [];
  const wanted = new URLSearchParams(location.hash.slice(1)).get("pool");
  const chosen = pools.find((pool) => pool.name === wanted) ?? pools.at(0);
  const link = (/** @type {Pool} */ pool) =>
    html(
      "a",
      { href: `#${new URLSearchParams({ pool: pool.name })}`, "aria-current": pool === chosen ? "page" : "false" },
      pool.name,
    );
  const focused = [...part("pools").children].findIndex((a) => a.matches(":focus"));
  fill("pools", ...pools.map(link));
  part("pools").querySelectorAll("a")[focused]?.focus();

  const traffic = view.pools.find((pool) => pool.name === chosen?.name);
  if (!chosen || !traffic) return;
  showFigures(traffic);
  showRing(chosen, traffic);
  showMove(chosen);
  showKeys(traffic);
  showWhatIf(chosen, traffic, view.read_only);
}

/** @type {(text: string, tone: string) => void} */
function showState(text, tone) {
  fill("health", text);
  part("health").className = `pill ${tone}`;
}

/** @param {unknown} error */
function showOutage(error) {
  const age = view ? ` The figures below are from ${clock(view.at)}.` : "";
  fill("outage", `No news: ${api.explain(error)}. Trying again.${age}`);
  part("outage").hidden = false;
  part("view").classList.add("stale");
  showState("Out of touch", "bad");
}

/** Resolves once a secret has been entered. */
async function askForSecret() {
  const input = typed("secret", HTMLInputElement);
  fill("login-error", api.signOut() ? "The proxy does not accept that secret." : "");
  showState("Signed out", "quiet");
  for (const id of ["view", "outage", "pause"]) part(id).hidden = true;
  part("login").hidden = false;
  input.focus();
  await new Promise((entered) => part("login").addEventListener("submit", entered, { once: true }));
  api.signIn(input.value);
  input.value = "";
  fill("login-error");
}

async function refresh() {
  const next = await api.live();
  record(next);
  if (paused) return;
  view = next;
  part("login").hidden = part("outage").hidden = true;
  part("view").hidden = part("pause").hidden = false;
  part("view").classList.remove("stale");
  const problems = view.status.problems.length;
  if (problems === 0) showState("Healthy", "good");
  else showState(problems === 1 ? "1 problem" : `${problems} problems`, "bad");
  show();
}

part("login").addEventListener("submit", (event) => event.preventDefault());
part("pause").addEventListener("click", () => {
  paused = !paused;
  fill("pause", paused ? "Resume" : "Pause");
  if (paused) showState("Paused", "warn");
});
addEventListener("hashchange", show);

for (;;) {
  const tick = new Promise((due) => setTimeout(due, POLL_MS));
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    if (error instanceof api.Refusal && error.code === "unauthorized") {
      await askForSecret();
      continue;
    }
    if (!(error instanceof api.Refusal)) console.warn(error);
    showOutage(error);
  }
  await tick;
}
