"""Keep RQ at work on two queues, with jobs that may be retried.

A job runs once, and once more for each failure. It ends as finished.
"""

from collections import Counter

from redis import Redis
from rq import Queue, Retry, Worker

import jobs

NAMES = ["high", "low"]


def work() -> None:
    worker = Worker(NAMES, connection=Redis.from_url(jobs.WORKER_URL))
    worker.work(logging_level="CRITICAL")


def main() -> None:
    jobs.start_worker(work)
    connection = Redis.from_url(jobs.POOL_URL)
    queues = [Queue(name, connection=connection) for name in NAMES]
    wanted: Counter[str] = Counter()

    def one_round(n: int) -> None:
        sent = {}
        for i, queue in enumerate(queues):
            name, failures = f"{queue.name}-{n}", (n + i) % 2
            wanted[name] = 1 + failures
            sent[name] = queue.enqueue(jobs.attempt, name, failures, retry=Retry(max=2))
        jobs.wait_for(
            "the jobs to end",
            lambda: all(job.is_finished or job.is_failed for job in sent.values()),
        )
        jobs.expect_runs(wanted)
        for name, job in sent.items():
            assert job.is_finished, f"{name} ended as {job.get_status()}"
            assert job.return_value() == name
        for queue in queues:
            assert queue.count == queue.failed_job_registry.count == 0
            assert sent[f"{queue.name}-{n}"] in queue.finished_job_registry

    jobs.repeat(one_round)


if __name__ == "__main__":
    main()
