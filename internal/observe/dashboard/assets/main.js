// Polls the proxy, and hands each view to the panels.

import { showActivity } from "./activity.js";
import * as api from "./api.js";
import { showCluster } from "./cluster.js";
import { checkReview, closeReview } from "./confirm.js";
import { notePeers, showContact } from "./contact.js";
import { fill, html, part } from "./dom.js";
import { record, showFigures } from "./figures.js";
import { showKeys } from "./keys.js";
import { showMove } from "./move.js";
import { showNodes } from "./nodes.js";
import { ACTED, updateNotices } from "./notices.js";
import { showRing } from "./ring.js";
import { askForToken, dropToken, identify, showSession } from "./session.js";
import { showWhatIf } from "./whatif.js";

const POLL_MS = 1000;

/** @type {{view: Live, history: Charts} | undefined} What is on show, which a pause keeps. */
let shown;
let paused = false;
/** @type {unknown} Why the last poll failed, if it did. */
let outage;
/** The pool on show while the address names none. It stays, whatever pools come and go. */
let firstPool = "";

/** Draws the whole page from the state above. */
function show() {
  showSession();
  showContact(shown?.view, paused, outage);
  fill("pause", paused ? "Resume" : "Pause");
  part("view").hidden = part("pause").hidden = !shown;
  if (!shown) return;
  const { view, history } = shown;
  part("view").classList.toggle("stale", outage !== undefined);
  showCluster(view);
  const pools = view.status.pools ?? [];
  firstPool ||= pools.at(0)?.name ?? "";
  const wanted = new URLSearchParams(location.hash.slice(1)).get("pool") ?? firstPool;
  const chosen = pools.find((pool) => pool.name === wanted);
  showPools(pools, chosen);

  const traffic = view.pools.find((pool) => pool.name === wanted);
  part("view").classList.toggle("poolless", !chosen || !traffic);
  fill("no-pool", pools.length > 0 ? `There is no pool ${wanted}. Choose one above.` : "There are no pools.");
  if (!chosen || !traffic) return;
  showFigures(traffic, history.get(wanted) ?? []);
  showRing(chosen, traffic);
  showNodes(chosen, traffic, view.status.leader !== "");
  showMove(chosen, view.status.leader !== "");
  showKeys(traffic);
  showActivity(traffic);
  showWhatIf(chosen, traffic, view.read_only, outage === undefined);
}

/** @type {(pools: Pool[], chosen?: Pool) => void} */
function showPools(pools, chosen) {
  const link = (/** @type {Pool} */ pool) =>
    html(
      "a",
      { href: `#${new URLSearchParams({ pool: pool.name })}`, "aria-current": pool === chosen ? "page" : "false" },
      pool.name,
    );
  const focused = [...part("pools").children].findIndex((a) => a.matches(":focus"));
  fill("pools", ...pools.map(link));
  part("pools").querySelectorAll("a")[focused]?.focus({ preventScroll: true });
}

/**
 * Takes everything off show, and resolves once a token has been entered.
 * @param {api.Refusal} refusal
 */
async function signIn(refusal) {
  const drawn = shown !== undefined;
  closeReview();
  [shown, paused, outage] = [undefined, false, undefined];
  show();
  fill("pools");
  dropToken(refusal);
  // Only a new page is sure to hold nothing that the token was shown. It asks for the next one.
  if (drawn) await new Promise(() => location.reload());
  await askForToken();
  show();
}

async function refresh() {
  await identify();
  const view = await api.live();
  const history = record(view);
  notePeers(view.status);
  checkReview(view);
  if (paused) return;
  shown = { view, history };
  updateNotices(view);
}

part("pause").addEventListener("click", () => {
  paused = !paused;
  show();
});
addEventListener(ACTED, () => {
  paused = false;
  show();
  scrollTo({ top: 0 });
});
addEventListener("hashchange", () => shown && show());

for (;;) {
  const tick = new Promise((due) => setTimeout(due, POLL_MS));
  if (!document.hidden) {
    try {
      await refresh();
      outage = undefined;
    } catch (error) {
      if (error instanceof api.Refusal && error.code === "unauthorized") {
        await signIn(error);
        continue;
      }
      if (!(error instanceof api.Refusal || error instanceof api.Silence)) reportError(error);
      outage = error;
    }
    try {
      show();
    } catch (error) {
      reportError(error); // and go on polling, since the next view may be one that can be drawn
    }
  }
  await tick;
}
