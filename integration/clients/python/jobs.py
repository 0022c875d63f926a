"""What the rounds of RQ and Celery share: a job, a worker's process and the loop.

Runs are noted in a file in the working directory, so that the count of them
does not depend on the pool under test.
"""

import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

PATIENCE = int(os.environ["ROUND_SECONDS"])
PAUSE = float(os.environ["PAUSE_SECONDS"])
POOL_URL = f"redis://127.0.0.1:{os.environ['POOL_PORT']}"
WORKER_URL = f"redis://127.0.0.1:{os.environ['WORKER_PORT']}"
RUNS = Path("runs")


def runs() -> Counter[str]:
    """Return how often each job has run."""
    return Counter(RUNS.read_text().split())


def attempt(name: str, failures: int = 0) -> str:
    """Note a run of the job, and fail the first few."""
    with RUNS.open("a") as file:
        file.write(name + "\n")
    if runs()[name] <= failures:
        raise RuntimeError(f"{name} fails on purpose")
    return name


def expect_runs(wanted: Counter[str]) -> None:
    got = runs()
    assert got == wanted, f"runs too many: {got - wanted}; too few: {wanted - got}"


def wait_for(what: str, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not done():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def start_worker(work: Callable[[], None]) -> BaseProcess:
    """Fork a worker that ends, with its children, even if this process is killed."""

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.killpg(0, signal.SIGKILL)

    def run() -> None:
        os.setpgid(0, 0)
        threading.Thread(target=end_with_parent, daemon=True).start()
        work()

    worker = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    worker.start()
    return worker


def repeat(one_round: Callable[[int], None]) -> None:
    """Do rounds until one fails or the process is killed."""
    RUNS.touch()
    for n in itertools.count(1):
        one_round(n)
        print("done", flush=True)
        time.sleep(PAUSE)
