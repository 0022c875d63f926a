// ioredis is ready only once INFO has succeeded, and sends a script just once.
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Redis } from "ioredis";
import { address, patience, spread } from "./pool.js";

/** @param {import("node:test").TestContext} t */
async function connect(t) {
  const client = new Redis(address);
  t.after(() => client.disconnect());
  await once(client, "ready");
  return client;
}

test("a pipeline keeps its order past an error", patience, async (t) => {
  const client = await connect(t);
  const keys = spread("pipeline");
  const pipeline = client.pipeline().call("NOPE");
  for (const key of keys) pipeline.set(key, key).get(key);
  const [first, ...rest] = (await pipeline.exec()) ?? [];
  assert.match(String(first?.[0]), /unknown command/);
  assert.deepEqual(
    rest.map(([error, reply]) => error ?? reply),
    keys.flatMap((key) => ["OK", key]),
  );
});

test("binary values survive", patience, async (t) => {
  const client = await connect(t);
  const value = Buffer.from(Array.from({ length: 300_000 }, (_, i) => i % 256));
  await client.set("binary", value);
  assert.deepEqual(await client.getBuffer("binary"), value);
});

test("a transaction and a scan span the nodes", patience, async (t) => {
  const client = await connect(t);
  const keys = spread("multi");
  const replies = await client.multi(keys.map((key) => ["append", key, key])).exec();
  assert.deepEqual(
    replies,
    keys.map((key) => [null, key.length]),
  );
  const pages = await client.scanStream({ match: "multi:*" }).toArray();
  assert.deepEqual(new Set(pages.flat()), new Set(keys));
});

test("a defined script runs on every node", patience, async (t) => {
  const client = /** @type {Redis & {tag(key: string): Promise<string>}} */ (await connect(t));
  client.defineCommand("tag", { numberOfKeys: 1, lua: "return 'seen ' .. KEYS[1]" });
  for (const key of spread("script")) assert.equal(await client.tag(key), `seen ${key}`);
});

test("blocking reads wake up", patience, async (t) => {
  const [list, stream, writer] = [await connect(t), await connect(t), await connect(t)];
  const waiting = Promise.all([list.blpop("list", 0), stream.xread("BLOCK", 0, "STREAMS", "stream", "0")]);
  await writer.rpush("list", "job");
  await writer.xadd("stream", "1-1", "field", "value");
  assert.deepEqual(await waiting, [["list", "job"], [["stream", [["1-1", ["field", "value"]]]]]]);
});

test("a subscriber gets messages", patience, async (t) => {
  const [subscriber, publisher] = [await connect(t), await connect(t)];
  const channels = spread("channel");
  assert.equal(await subscriber.subscribe(...channels), channels.length);
  for (const channel of channels) {
    const message = once(subscriber, "message");
    assert.equal(await publisher.publish(channel, "hello"), 1);
    assert.deepEqual(await message, [channel, "hello"]);
  }
});
