"""Run cases through joblib, on local cores or a Dask cluster, and outlive the loss of a worker."""

from __future__ import annotations

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from itertools import takewhile
from multiprocessing import TimeoutError as Silence
from typing import Any, TypeVar

import joblib

from solvers.budget import Budget
from synth.model.errors import OutOfTime
from topologies.support.errors import InputError, quoted

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_CONNECT_SECONDS = 10
_SILENT_SECONDS = 600  # joblib is not told when Dask gives a task up, so silence past a case's time counts
_FRUITLESS_ROUNDS = 3


@contextmanager
def pool(jobs: int | None, cluster: str | None) -> Iterator[int]:
    """Choose where `distribute` runs. Yields the number of workers."""
    if cluster is None:
        with joblib.parallel_config("loky", initializer=_end_with, initargs=(os.getpid(),)):
            yield jobs or joblib.cpu_count()
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs Dask: pip install 'collective-synth[dask]'") from None
    if not cluster.strip():
        raise InputError("cluster: the address is empty; give the scheduler's, as in tcp://HOST:8786")
    try:
        client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cluster: no Dask scheduler answers at {quoted(cluster)}: {error}") from None
    with client, joblib.parallel_config("dask", client=client):
        try:
            workers = joblib.effective_n_jobs(-1)
        except TimeoutError:
            raise InputError(f"cluster: {quoted(cluster)} has no workers") from None
        yield max(2, jobs or workers)  # joblib would run a single job in this process


def distribute(
    work: Callable[[Task, float], Answer],
    tasks: Sequence[Task],
    workers: int,
    share: Callable[[int], float],
    deadline: Budget,
) -> Iterator[Answer]:
    """`work(task, seconds)` for the tasks, which start in order until the `deadline` and end in any order.

    `share(k)` is the time for one of k that remain.
    """
    if workers == 1:
        for number, task in enumerate(tasks):
            if not deadline.remaining:
                return
            yield work(task, min(share(len(tasks) - number), deadline.remaining))
        return
    # As bytes, the work is packed once, and joblib neither maps its arrays read-only nor leaves them on one
    # Dask worker, with which they would be lost.
    packed, waiting, fruitless = pickle.dumps(work, 4), dict(enumerate(tasks)), 0
    while waiting and deadline.remaining:
        left = list(waiting.items())
        calls = (
            joblib.delayed(_run)(
                packed, number, task, share(len(left) - sent), time.time() + deadline.remaining
            )
            for sent, (number, task) in takewhile(lambda _: deadline.remaining, enumerate(left))
        )
        parallel = joblib.Parallel(
            workers,
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,
            timeout=_SILENT_SECONDS + 10 * share(1),
        )
        try:
            for number, answer in parallel(calls):
                del waiting[number]
                if answer is not None:
                    yield answer
        except (BrokenExecutor, Silence):
            fruitless = fruitless + 1 if len(waiting) == len(left) else 0
            if fruitless == _FRUITLESS_ROUNDS:
                raise OutOfTime(
                    f"workers were lost {fruitless} times running, with {len(waiting)} cases to go; "
                    "finished cases are kept, and fewer jobs need less memory"
                ) from None


def _end_with(parent: int) -> None:
    """Left alone, the local workers of a sweep that was killed would stay for minutes."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # elsewhere a launcher may stand between the two processes
        threading.Thread(target=watch, daemon=True).start()


def _run(packed: bytes, number: int, task: Any, seconds: float, deadline: float) -> tuple[int, Any]:
    """A task may have waited in joblib's queue, so the deadline is a time of day."""
    work, left = pickle.loads(packed), deadline - time.time()
    return number, work(task, min(seconds, left)) if left > 0 else None
