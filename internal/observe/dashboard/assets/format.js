// Turns figures into text, and node names into colours.

const NONE = "–";

/** @param {number} n */
export const count = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });

/** @type {(n: number, one: string, many?: string) => string} */
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${count(n) === "1" ? one : many}`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${count(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} share from 0 to 1, or NaN */
export const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : NONE);

/** @param {number} ms 0 if nothing was measured */
export const latency = (ms) => (ms === 0 ? NONE : `${ms < 10 ? ms.toFixed(2) : count(ms)} ms`);

/** @param {Traffic} traffic */
export const hitRate = (traffic) => traffic.hits / (traffic.hits + traffic.misses);

/** @param {(string | false | undefined)[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {Sender} sender */
export const client = ({ client, client_name }) => (client_name ? `${client_name} (${client})` : client);

/** @param {string | Date} at */
export function clock(at) {
  const time = new Date(at);
  const today = time.toDateString() === new Date().toDateString();
  return today
    ? time.toLocaleTimeString("en-GB")
    : time.toLocaleString("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
}

/** @param {string} at which may be years away */
export const dated = (at) => new Date(at).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

const PALETTE = ["#5b9dff", "#2fd0a6", "#b58cff", "#f7b955", "#f783c4", "#4fd1e8", "#a8d05a", "#ff9466"];

/** @type {Map<string, string>} */
const colours = new Map();

/**
 * Returns a node's colour, which stays the same while the page is open.
 * @param {string} name
 */
export function colour(name) {
  const chosen = colours.get(name) ?? PALETTE[colours.size] ?? `hsl(${(colours.size * 137.5) % 360} 65% 68%)`;
  colours.set(name, chosen);
  return chosen;
}
