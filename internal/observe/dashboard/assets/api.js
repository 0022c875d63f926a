// Calls the admin API, with the token if one was entered. Only this tab keeps it.

import { forPage } from "./wording.js";

const TOKEN = "ringproxy-token";

/** The proxy's refusal of a call. */
export class Refusal extends Error {
  /** @param {{code: string, error: string}} body */
  constructor(body) {
    super(body.error);
    this.code = body.code;
  }
}

/** No answer came, or none from a proxy. The call may have been carried out. */
export class Silence extends Error {}

/** @param {string} token */
export function keepToken(token) {
  // A header is bytes, and a file of tokens is UTF-8.
  sessionStorage.setItem(TOKEN, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {object} [request]
 * @returns {Promise<T>}
 */
async function call(method, path, signal, request) {
  const headers = new Headers({ "Content-Type": "application/json" });
  const token = sessionStorage.getItem(TOKEN);
  try {
    if (token !== null) headers.set("Authorization", `Bearer ${token}`);
    const response = await fetch(`api/v1/${path}`, { method, headers, signal, body: JSON.stringify(request) });
    const body = await response.json();
    if (response.ok) return body;
    throw typeof body.code === "string" && typeof body.error === "string" ? new Refusal(body) : new Silence();
  } catch (error) {
    throw error instanceof Refusal ? error : new Silence();
  }
}

const LIVE_TIMEOUT_MS = 5000;
const REMAP_TIMEOUT_MS = 30_000;
const CHANGE_TIMEOUT_MS = 60_000;

/** @type {() => Promise<Caller>} */
export const whoami = () => call("GET", "whoami", AbortSignal.timeout(LIVE_TIMEOUT_MS));

/** @type {() => Promise<Live>} */
export const live = () => call("GET", "live", AbortSignal.timeout(LIVE_TIMEOUT_MS));

/** @type {(question: object, signal: AbortSignal) => Promise<RemapReport>} */
export const remap = (question, signal) =>
  call("POST", "remaps", AbortSignal.any([signal, AbortSignal.timeout(REMAP_TIMEOUT_MS)]), question);

/** @type {(change: Change, signal: AbortSignal) => Promise<Plan>} */
export const estimate = (change, signal) => call("POST", "estimates", signal, change);

/** @type {(change: Change) => Promise<Plan>} */
export const start = (change) => call("POST", "changes", AbortSignal.timeout(CHANGE_TIMEOUT_MS), change);

/** @type {(pool: string, id: string) => Promise<{changed: boolean, message: string}>} */
export const abort = (pool, id) =>
  call(
    "DELETE",
    `pools/${encodeURIComponent(pool)}/moves/${encodeURIComponent(id)}`,
    AbortSignal.timeout(CHANGE_TIMEOUT_MS),
  );

/** @param {unknown} error what a call threw */
export const explain = (error) => (error instanceof Refusal ? forPage(error.message) : "the proxy did not answer");

/**
 * Reports whether a call was turned down. Otherwise it may have been carried out, as when the leader changed under it.
 * @param {unknown} error what the call threw
 */
export const wasRefused = (error) => error instanceof Refusal && error.code !== "unavailable";
