"""Compiled kernels run side by side, in threads that an interrupt does not wait for."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

THREADS = 2

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")


def side_by_side(function: Callable[[_Item], _Answer], items: Sequence[_Item]) -> list[_Answer]:
    """`function` of each of the `items`, computed by up to `THREADS` threads.

    A `ThreadPoolExecutor` would make Ctrl-C wait for them, and a kernel cannot be stopped. These are daemons.
    """
    futures: list[Future[_Answer]] = [Future() for _ in items]

    def work(tasks: Iterator[tuple[_Item, Future[_Answer]]]) -> None:
        for item, future in tasks:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(item))
                except Exception as error:
                    future.set_exception(error)

    tasks = zip(items, futures, strict=True)
    for _ in range(min(THREADS, len(items))):
        Thread(target=work, args=(tasks,), daemon=True).start()
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
