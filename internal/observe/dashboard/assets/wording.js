// The proxies word their refusals for proxyctl. This words them for the page: a flag becomes the control that
// does the same, and where there is none the advice is to use proxyctl.

/** @type {Record<string, string>} */
const CONTROLS = {
  flush: "“Empty it first”",
  cold: "“Copy nothing”",
  "allow-eviction": "“Go ahead, and have keys evicted”",
};

export const STRAYS_ADVICE =
  "The page cannot move or erase them: see to them with proxyctl strays, and review the change again.";

/** @type {[RegExp, string][]} Advice that needs more than the name of a control. */
const PHRASES = [
  [
    /wait for it, or (run|stop it with:) proxyctl abort.*/g,
    "wait for it to end, or choose “Abort this move” if it is still copying",
  ],
  [/look at the plan again with --dry-run/g, "choose “Review change” again"],
  [/, which --dry-run lists/g, ", which “Review change” lists"],
  [/see:? proxyctl status/g, "see the problems at the top of the page"],
  [
    /leave them all out of proxyctl export and apply that with --cold/g,
    "use proxyctl apply, since that takes one change",
  ],
  [
    /remove or replace every ejected node in one change with --cold/g,
    "remove it with --cold; to remove several, use proxyctl apply",
  ],
  [/--strays rehome copies each.*/g, STRAYS_ADVICE],
  [/pass --strays delete/g, "erase the strays with proxyctl strays"],
  [/pass --take-over/g, "make the change with proxyctl, which can take servers over"],
  [/raise --max-pause/g, "allow a longer pause with proxyctl"],
  [/pass --drop-big-keys/g, "use proxyctl"],
  [/; a slow --rate makes that worse/g, ""],
  [/--max-pause is not below/g, "the longest pause is not below"],
  [/has no --data-dir/g, "has no data directory"],
  [/add --data-dir/g, "give it a data directory"],
  [/start it with --secret-file/g, "start it with a secret file"],
  [/the token or secret/g, "the token"],
  [/; an admin makes a token with: .*/g, ""],
  [/ or the cluster's secret; .*--token-file.*/g, "; sign in again"],
  [/use another proxy, or --secret-file/g, "use another proxy, or proxyctl with the secret"],
];

const CONTROL_FLAG = new RegExp(`(?<=^|\\s)([Pp]ass |with )?--(${Object.keys(CONTROLS).join("|")})(?![\\w-])`, "g");

/** @type {(match: string, verb: string | undefined, flag: string) => string} */
function control(_, verb, flag) {
  if (verb === "with ") return `with ${CONTROLS[flag]} ticked`;
  return `${{ "pass ": "tick ", "Pass ": "Tick " }[verb ?? ""] ?? ""}${CONTROLS[flag]}`;
}

/**
 * Text in double quotes is a key or a name, and stays as it is.
 * @param {string} message
 */
export const forPage = (message) =>
  message
    .split(/("(?:[^"\\\n]|\\.)*")/)
    .map((text, i) =>
      i % 2 === 1
        ? text
        : PHRASES.reduce((worded, [phrase, words]) => worded.replace(phrase, words), text).replace(
            CONTROL_FLAG,
            control,
          ),
    )
    .join("");
