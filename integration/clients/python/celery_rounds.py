"""Keep restarting a Celery worker while it holds tasks with a countdown.

A worker that stops puts such tasks back in the queue. Each must then run once.
"""

from collections import Counter
from typing import Any

from celery import Celery
from redis import Redis

import jobs

COUNTDOWN = 2  # seconds, about as long as a restart takes
TASKS = 4


def new_app(url: str) -> Celery:
    app = Celery(broker=url, backend=url)
    app.task(name="attempt")(jobs.attempt)
    return app


def work() -> None:
    # The default concurrency would start a process for each of the machine's cores.
    new_app(jobs.WORKER_URL).worker_main(["--quiet", "worker", "--concurrency=1"])


def main() -> None:
    worker = jobs.start_worker(work)
    app, client = new_app(jobs.POOL_URL), Redis.from_url(jobs.POOL_URL)
    wanted: Counter[str] = Counter()

    def one_round(n: int) -> None:
        nonlocal worker
        # A countdown must not run out while the first worker is still starting.
        if n == 1:
            ready = app.send_task("attempt", ["ready"])
            wanted["ready"] = 1
            jobs.wait_for("the worker to start", ready.successful)

        names = [f"task-{n}-{i}" for i in range(TASKS)]
        wanted.update(names)
        sent = [app.send_task("attempt", [name], countdown=COUNTDOWN) for name in names]

        def all_taken() -> bool:
            held: Any = client.hlen("unacked")
            return bool(held >= TASKS) or any(name in jobs.runs() for name in names)

        jobs.wait_for("the worker to hold the tasks", all_taken)
        worker.terminate()
        jobs.wait_for("the worker to stop", lambda: not worker.is_alive())
        worker = jobs.start_worker(work)

        jobs.wait_for("the tasks to run", lambda: all(task.ready() for task in sent))
        jobs.expect_runs(wanted)
        assert [task.result for task in sent] == names
        jobs.wait_for(
            "the broker to empty",
            lambda: not client.exists("celery", "unacked", "unacked_index"),
        )

    jobs.repeat(one_round)


if __name__ == "__main__":
    main()
