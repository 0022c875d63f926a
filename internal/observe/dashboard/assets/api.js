// Calls the admin API, with the secret if one was entered.

import { forPage } from "./wording.js";

const SECRET = "ringproxy-secret";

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

/** @param {string} secret */
export function signIn(secret) {
  // A header is bytes, and the secret file is UTF-8.
  sessionStorage.setItem(SECRET, String.fromCharCode(...new TextEncoder().encode(secret.trim())));
}

/** Forgets the secret, and reports whether there was one. */
export function signOut() {
  const had = sessionStorage.getItem(SECRET) !== null;
  sessionStorage.removeItem(SECRET);
  return had;
}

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
  const secret = sessionStorage.getItem(SECRET);
  if (secret !== null) headers.set("Authorization", `Bearer ${secret}`);
  try {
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
