// BullMQ's scripts touch keys that they do not declare. The queues have plain
// names and the pool has no rule, so each queue's keys lie on several nodes.
import assert from "node:assert/strict";
import { test } from "node:test";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";
import { address as connection, patience } from "./pool.js";

/**
 * Starts a queue with one worker.
 * @param {import("node:test").TestContext} t
 * @param {string} name
 * @param {import("bullmq").Processor} work
 */
async function start(t, name, work) {
  const queue = new Queue(name, { connection });
  const events = new QueueEvents(name, { connection, lastEventId: "0" });
  const worker = new Worker(name, work, { connection });
  const parts = [worker, events, queue];
  t.after(() => Promise.all(parts.map((part) => part.close())));
  await Promise.all(parts.map((part) => part.waitUntilReady()));
  return { queue, events };
}

test("each job is done once", patience, async (t) => {
  let runs = 0;
  const { queue, events } = await start(t, "squares", async (job) => {
    runs++;
    return job.data ** 2;
  });
  const numbers = [1, 2, 3, 4, 5, 6, 7, 8];
  const jobs = await queue.addBulk(numbers.map((data) => ({ name: "square", data })));
  assert.deepEqual(
    await Promise.all(jobs.map((job) => job.waitUntilFinished(events))),
    numbers.map((n) => n ** 2),
  );
  assert.equal(runs, numbers.length);
  assert.equal(await queue.getCompletedCount(), numbers.length);
});

test("a delayed job that fails is tried again", patience, async (t) => {
  const { queue, events } = await start(t, "flaky", async (job) => {
    if (job.attemptsMade === 0) throw new Error("first try");
    return "second try";
  });
  const job = await queue.add("job", {}, { delay: 50, attempts: 2, backoff: 50 });
  assert.equal(await job.waitUntilFinished(events), "second try");
});

test("a parent waits for children in another queue", patience, async (t) => {
  await start(t, "children", async (job) => job.data.n);
  const { events } = await start(t, "parents", async (job) =>
    Object.values(await job.getChildrenValues()).sort(),
  );
  const flows = new FlowProducer({ connection });
  t.after(() => flows.close());
  const children = [1, 2, 3].map((n) => ({ name: "child", queueName: "children", data: { n } }));
  const { job } = await flows.add({ name: "parent", queueName: "parents", children });
  assert.deepEqual(await job.waitUntilFinished(events), [1, 2, 3]);
});
