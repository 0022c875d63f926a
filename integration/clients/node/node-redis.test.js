// node-redis speaks RESP3, and has no fallback.
import assert from "node:assert/strict";
import { test } from "node:test";
import { createClient, WatchError } from "redis";
import { address, eventually, patience, spread } from "./pool.js";

/**
 * @param {import("node:test").TestContext} t
 * @param {{database?: number, clientSideCache?: {ttl: number}}} [options]
 */
async function connect(t, options) {
  const client = await createClient({ socket: address, ...options }).connect();
  t.after(() => client.destroy());
  return client;
}

test("replies have their RESP3 types", patience, async (t) => {
  const client = await connect(t);
  await client.hSet("hash", { a: "1", b: "2" });
  await client.zAdd("scores", { score: 1.5, value: "x" });
  assert.deepEqual({ ...(await client.hGetAll("hash")) }, { a: "1", b: "2" });
  assert.deepEqual(await client.zRangeWithScores("scores", 0, -1), [{ value: "x", score: 1.5 }]);
  assert.equal(await client.get("none"), null);
  await assert.rejects(client.incr("hash"), /WRONGTYPE/);
});

test("multi-key commands and SCAN span the nodes", patience, async (t) => {
  const client = await connect(t);
  const keys = spread("wide");
  await client.mSet(Object.fromEntries(keys.map((key) => [key, key])));
  assert.deepEqual(await client.mGet([...keys, "none"]), [...keys, null]);
  const found = new Set();
  for await (const page of client.scanIterator({ MATCH: "wide:*" })) {
    for (const key of page) found.add(key);
  }
  assert.deepEqual(found, new Set(keys));
  assert.equal(await client.del(keys), keys.length);
});

test("a transaction spans the nodes", patience, async (t) => {
  const multi = (await connect(t)).multi();
  const keys = spread("multi");
  for (const [i, key] of keys.entries()) multi.incrBy(key, i);
  assert.deepEqual(await multi.exec(), [...keys.keys()]);
});

test("WATCH sees another client's write", patience, async (t) => {
  const [client, other] = [await connect(t), await connect(t)];
  await client.watch("watched");
  await other.set("watched", "theirs");
  await assert.rejects(client.multi().set("watched", "mine").exec(), WatchError);
  assert.equal(await client.get("watched"), "theirs");
});

test("databases are separate", patience, async (t) => {
  const [zero, one] = [await connect(t), await connect(t, { database: 1 })];
  await one.set("separate", "1");
  assert.deepEqual([await zero.get("separate"), await one.get("separate")], [null, "1"]);
});

test("subscribers get messages", patience, async (t) => {
  const [subscriber, publisher] = [await connect(t), await connect(t)];
  const heard = new Set();
  await subscriber.subscribe("news", (message) => heard.add(`channel ${message}`));
  await subscriber.pSubscribe("n*s", (message) => heard.add(`pattern ${message}`));
  await subscriber.sSubscribe("shard", (message) => heard.add(`shard ${message}`));
  await publisher.publish("news", "a");
  await publisher.sPublish("shard", "b");
  await eventually(t, () => heard.size === 3);
  assert.deepEqual(heard, new Set(["channel a", "pattern a", "shard b"]));
});

test("the client's cache is invalidated", patience, async (t) => {
  const [cached, writer] = [await connect(t, { clientSideCache: { ttl: 0 } }), await connect(t)];
  for (const key of spread("cached")) {
    await writer.set(key, "old");
    assert.deepEqual([await cached.get(key), await cached.get(key)], ["old", "old"]);
    await writer.set(key, "new");
    await eventually(t, async () => (await cached.get(key)) === "new");
  }
  assert.ok(Number(cached.clientSideCache?.stats().hitCount) > 0);
});
