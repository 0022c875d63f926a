// Prints how many jobs a second BullMQ adds and completes. `make bench` runs it.
// Usage: POOL_PORT=6380 node bullmq-rate.js [JOBS]
import assert from "node:assert/strict";
import { Queue, Worker } from "bullmq";
import { address as connection } from "./pool.js";

const jobs = Number(process.argv[2] ?? 3000);
/** How many jobs are added at once, and how many are worked on at once. */
const concurrency = 10;

/** @param {unknown} error */
function fail(error) {
  console.error(String(error));
  process.exit(1);
}

/** @type {number[]} */
const runs = [];
const name = `rate-${process.pid}`;
const queue = new Queue(name, { connection }).on("error", fail);
const worker = new Worker(name, async (job) => void runs.push(job.data), { connection, concurrency });
worker.on("error", fail).on("failed", (_job, error) => fail(error));
const allCompleted = new Promise((resolve) => {
  let completed = 0;
  worker.on("completed", () => ++completed === jobs && resolve(undefined));
});
await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);

let added = 0;
async function produce() {
  while (added < jobs) await queue.add("job", added++).catch(fail);
}

const start = performance.now();
await Promise.all([allCompleted, ...Array.from({ length: concurrency }, produce)]);
const seconds = (performance.now() - start) / 1000;

assert.equal(await queue.getCompletedCount(), jobs);
assert.deepEqual([runs.length, new Set(runs).size], [jobs, jobs], "each job must run once");
await Promise.all([worker.close(), queue.close()]);
console.log(Math.round(jobs / seconds));
