"""redis-py as Django and Celery use it: its pipelines are transactions."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import redis

PATIENCE = 30  # seconds, used up only by a test that fails


def spread(prefix: str) -> list[bytes]:
    """Return enough keys that every node has some."""
    return [f"{prefix}:{i}".encode() for i in range(40)]


class Defaults(unittest.TestCase):
    options: ClassVar[dict[str, Any]] = {}

    def connect(self, db: int = 0) -> redis.Redis:
        port = int(os.environ["POOL_PORT"])
        client = redis.Redis("127.0.0.1", port, db, **self.options)
        self.addCleanup(client.close)
        return client

    def setUp(self) -> None:
        self.client = self.connect()
        self.client.flushall()

    def test_pipeline_spans_the_nodes(self) -> None:
        keys = spread("many")
        pipeline = self.client.pipeline()
        pipeline.mset({key: key for key in keys})
        for key in keys:
            pipeline.expire(key, 100)
        pipeline.mget(keys)
        self.assertEqual(pipeline.execute(), [True] * (len(keys) + 1) + [keys])

    def test_delete_by_pattern(self) -> None:
        self.client.mset(dict.fromkeys(spread("old") + spread("new"), 1))
        self.assertEqual(self.client.delete(*self.client.scan_iter("old:*")), 40)
        self.assertEqual(set(self.client.scan_iter()), set(spread("new")))
        self.assertEqual(self.client.dbsize(), 40)

    def test_flushdb_clears_one_database(self) -> None:
        other, keys = self.connect(db=1), spread("both")
        for client in self.client, other:
            client.mset(dict.fromkeys(keys, 1))
        other.flushdb()
        self.assertEqual([self.client.exists(*keys), other.exists(*keys)], [40, 0])

    def test_watch_loses_no_update(self) -> None:
        def add_one(pipeline: redis.client.Pipeline) -> None:
            length = pipeline.strlen("tally")
            assert isinstance(length, int)
            pipeline.multi()
            pipeline.set("tally", "x" * (length + 1))

        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(lambda _: self.client.transaction(add_one, "tally"), range(40))
            )
        self.assertEqual(self.client.strlen("tally"), 40)

    def test_script_is_loaded_on_every_node(self) -> None:
        self.client.script_flush()
        script = self.client.register_script("return KEYS[1]")
        keys = spread("script")
        self.assertEqual([script(keys=[key]) for key in keys], keys)

    def test_lock(self) -> None:
        with self.client.lock("lock", timeout=100):
            self.assertFalse(self.connect().lock("lock").acquire(blocking=False))
        self.assertEqual(self.client.exists("lock"), 0)

    def test_brpop_waits_on_several_queues(self) -> None:
        queues = spread("queue")[:8]
        with ThreadPoolExecutor(1) as pool:
            for queue in queues:
                popped: Any = pool.submit(self.client.brpop, queues, PATIENCE)
                self.client.lpush(queue, "job")
                self.assertEqual(list(popped.result()), [queue, b"job"])

    def test_result_is_published_in_a_transaction(self) -> None:
        with self.client.pubsub() as subscriber:
            subscriber.psubscribe("task-*")
            self.assertEqual(subscriber.get_message(timeout=PATIENCE)["data"], 1)
            pipeline = self.client.pipeline()
            pipeline.set("task-1", "done", ex=100)
            pipeline.publish("task-1", "done")
            self.assertEqual(pipeline.execute(), [True, 1])
            self.assertEqual(subscriber.get_message(timeout=PATIENCE)["data"], b"done")

    def test_info_parses(self) -> None:
        info: Any = self.client.info()
        self.assertGreaterEqual(int(info["redis_version"].split(".")[0]), 7)


class Resp3(Defaults):
    options: ClassVar[dict[str, Any]] = {"protocol": 3}


if __name__ == "__main__":
    unittest.main()
