"""Keep redis-py at work until it is killed, as rounds_test.go describes."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis

PATIENCE = int(os.environ["ROUND_SECONDS"])
PAUSE = float(os.environ["PAUSE_SECONDS"])
KEYS = [f"redis-py:{i}" for i in range(40)]
QUEUES = [f"redis-py:queue:{i}" for i in range(8)]


class Rounds:
    def __init__(self) -> None:
        port = int(os.environ["POOL_PORT"])
        self.client = redis.Redis("127.0.0.1", port, db=1)
        self.worker = ThreadPoolExecutor(1)
        self.written = 0

    def cache(self, n: int) -> None:
        values: Any = self.client.mget(KEYS)
        assert all(int(v or 0) >= self.written for v in values), (self.written, values)
        pipeline = self.client.pipeline()
        for key in KEYS:
            pipeline.set(key, n, ex=1000)
        pipeline.execute()
        self.written = n
        assert set(self.client.scan_iter("redis-py:[0-9]*", count=1000)) == {
            key.encode() for key in KEYS
        }

    def take(self, n: int) -> None:
        """Wait as Celery does. A round that failed may have left its job."""
        while True:
            popped: Any = self.client.brpop(QUEUES, PATIENCE)
            if popped is None:
                raise redis.TimeoutError(f"job {n} did not arrive")
            if int(popped[1]) == n:
                return

    def queue(self, n: int) -> None:
        taken = self.worker.submit(self.take, n)
        try:
            self.client.lpush(QUEUES[n % len(QUEUES)], n)
        finally:
            taken.result()


def main() -> None:
    rounds = Rounds()
    for n in itertools.count(1):
        try:
            rounds.cache(n)
            rounds.queue(n)
            print("done", flush=True)
        except redis.RedisError as error:
            print("failed:", error, flush=True)
        time.sleep(PAUSE)


if __name__ == "__main__":
    main()
