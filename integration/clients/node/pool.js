// What the suites share.
import { setTimeout } from "node:timers/promises";

export const address = { host: "127.0.0.1", port: Number(process.env.POOL_PORT) };

/** Bounds a test, and is used up only by one that fails. */
export const patience = { timeout: 60_000 };

/**
 * Returns enough keys that every node has some.
 * @param {string} prefix
 */
export function spread(prefix) {
  return Array.from({ length: 40 }, (_, i) => `${prefix}:${i}`);
}

/**
 * Waits until a condition holds, or the test is over.
 * @param {import("node:test").TestContext} t
 * @param {() => Promise<boolean> | boolean} condition
 */
export async function eventually(t, condition) {
  while (!(await condition())) {
    await setTimeout(10, undefined, { signal: t.signal });
  }
}
