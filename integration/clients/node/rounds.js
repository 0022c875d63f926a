// Keeps one client at work on the same connections until it is killed, as
// rounds_test.go describes. Usage: node rounds.js node-redis | ioredis | bullmq
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { address, spread } from "./pool.js";

/** @typedef {(n: number) => Promise<void>} Round */

const name = String(process.argv[2]);
const keys = spread(name);
const patience = 1000 * Number(process.env.ROUND_SECONDS);
const pause = 1000 * Number(process.env.PAUSE_SECONDS);
const heard = new EventEmitter();

/** @param {unknown} error */
function report(error) {
  if (error instanceof assert.AssertionError) throw error;
  console.log(`failed: ${error}`);
}

/** The round that last wrote all the keys. */
let written = 0;

/** @param {(string | null)[]} values */
function expectWritten(values) {
  assert.ok(
    values.every((value) => Number(value) >= written),
    `after round ${written}, read ${values}`,
  );
}

/** @returns {Promise<Round>} */
async function nodeRedis() {
  const { createClient } = await import("redis");
  const connect = (options = {}) =>
    createClient({ socket: address, ...options })
      .on("error", report)
      .connect();
  const [client, subscriber] = [await connect(), await connect()];
  const cached = await connect({ clientSideCache: { ttl: 0 } });
  await subscriber.subscribe(keys, (message) => heard.emit(message));
  return async (n) => {
    const [key, value] = [String(keys[n % keys.length]), String(n)];
    expectWritten(await client.mGet(keys));
    const multi = client.multi();
    for (const key of keys) multi.set(key, value);
    await multi.exec();
    written = n;
    await Promise.all([once(heard, value), client.publish(key, value)]);
    while ((await Promise.all(keys.map((key) => cached.get(key)))).some((got) => Number(got) < n)) {
      await setTimeout(5);
    }
  };
}

/** @returns {Promise<Round>} */
async function ioredis() {
  const { Redis } = await import("ioredis");
  const connect = () => new Redis(address).on("error", report);
  const client = /** @type {import("ioredis").Redis & {put(key: string, n: number): Promise<string>}} */ (
    connect()
  );
  const subscriber = connect().on("pmessage", (_pattern, _channel, message) => heard.emit(message));
  client.defineCommand("put", { numberOfKeys: 1, lua: "return redis.call('SET', KEYS[1], ARGV[1])" });
  await subscriber.psubscribe(`${name}:*`);
  return async (n) => {
    expectWritten(await client.mget(keys));
    await Promise.all(keys.map((key) => client.put(key, n)));
    written = n;
    await Promise.all([once(heard, String(n)), client.publish(String(keys[n % keys.length]), String(n))]);
  };
}

/** @returns {Promise<Round>} */
async function bullmq() {
  const { Queue, QueueEvents, Worker } = await import("bullmq");
  const options = { connection: address };
  process.on("unhandledRejection", report); // waitUntilFinished leaks the error of its own first check
  const queue = new Queue("rounds", options).on("error", report);
  const events = new QueueEvents("rounds", { ...options, lastEventId: "0" }).on("error", report);
  const started = new Set();
  /** @param {import("bullmq").Job} job */
  const double = async (job) => {
    if (started.has(job.data)) report(`job ${job.data} ran twice`);
    started.add(job.data);
    return job.data * 2;
  };
  new Worker("rounds", double, options).on("error", report);
  return async (n) => {
    const job = await queue.add("double", n);
    assert.equal(await job.waitUntilFinished(events), n * 2);
  };
}

/** @type {Record<string, () => Promise<Round>>} */
const clients = { "node-redis": nodeRedis, ioredis, bullmq };
const round = await clients[name]?.();
assert.ok(round, `no client is named ${name}`);
for (let n = 1; ; n++) {
  const late = setTimeout(patience).then(() => Promise.reject(new Error(`round ${n} did not end`)));
  await Promise.race([round(n), late]).then(() => console.log("done"), report);
  await setTimeout(pause);
}
