// Who is signed in, and what their role lets the page offer. The proxy enforces the roles by itself.

import * as api from "./api.js";
import { fill, html, part, typed } from "./dom.js";
import { dated } from "./format.js";

/** The callers of internal/admin/api/access.go who have no token of the cluster. */
const UNNAMED = new Map([
  ["(local)", "On the proxy's host"],
  ["(secret)", "The cluster's secret"],
  ["(viewer-token-file)", "A token from a file"],
]);

/** Where the reason for a sign-out waits while the page loads again. */
const REASON = "ringproxy-signed-out";

/** @type {Caller | undefined} */
let caller;

/** Asks the proxy who is calling, once for each sign-in: a token's name and role never change. */
export async function identify() {
  caller ??= await api.whoami();
}

/** Reports whether the caller may see keys, review and start changes, and abort moves. */
export const mayOperate = () => caller?.role === "operator" || caller?.role === "admin";

export function showSession() {
  part("sign-out").hidden = !api.hasToken();
  part("caller").hidden = !caller;
  part("watching").hidden = mayOperate();
  if (!caller) return;
  const { name, role, expires } = caller;
  fill(
    "caller",
    html("span", { class: name === "(secret)" ? "warn" : "" }, UNNAMED.get(name) ?? name),
    html("span", { class: "pill violet" }, role),
    ...(expires ? [html("span", { class: "quiet" }, `until ${dated(expires)}`)] : []),
  );
}

/**
 * Forgets a token that the proxy has refused, and keeps the reason for askForToken.
 * @param {api.Refusal} refusal
 */
export function dropToken(refusal) {
  const verdict = caller ? "You have been signed out" : "The proxy does not accept that token";
  if (api.hasToken()) sessionStorage.setItem(REASON, `${verdict}: ${api.explain(refusal)}`);
  api.forgetToken();
  caller = undefined;
  showSession();
}

/** Resolves once a token has been entered. */
export async function askForToken() {
  const input = typed("token", HTMLInputElement);
  fill("login-error", sessionStorage.getItem(REASON) ?? "");
  sessionStorage.removeItem(REASON);
  fill("health", "Signed out");
  // Behind a relay on its own host, the proxy cannot tell that the browser's side is unencrypted.
  part("unencrypted").hidden = isSecureContext;
  part("credentials").hidden = !isSecureContext;
  part("login").hidden = false;
  input.focus();
  await new Promise((entered) => part("login").addEventListener("submit", entered, { once: true }));
  part("login").hidden = true;
  api.keepToken(input.value);
  input.value = "";
}

part("login").addEventListener("submit", (event) => event.preventDefault());
part("sign-out").addEventListener("click", () => {
  api.forgetToken();
  location.reload(); // so that nothing which the token was shown stays in the page
});
