"""Keep a process group's calls in the order in which they were made, and never block an asynchronous one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent import futures
from functools import cache
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from synth.running.work import QueuedWork, current_stream

_Result = TypeVar("_Result")


class _Worker:
    """A thread that runs jobs in order. It starts with the first."""

    def __init__(self) -> None:
        self._local = threading.local()
        self._thread = futures.ThreadPoolExecutor(1, "synth", setattr, (self._local, "is_worker", True))
        self._last: futures.Future[None] | None = None

    @property
    def is_current(self) -> bool:
        return hasattr(self._local, "is_worker")

    @property
    def busy(self) -> bool:
        """Whether a new call has others before it. A callback that the worker itself runs has none."""
        return self._last is not None and not self._last.done() and not self.is_current

    def submit(self, job: Callable[[], None]) -> None:
        self._last = self._thread.submit(job)

    def drain(self, seconds: float | None) -> None:
        if self.busy and self._last and not futures.wait([self._last], seconds).done:
            raise RuntimeError(f"an earlier call of the process group has not ended after {seconds:g} s")


@cache
def _accelerator_worker() -> _Worker:
    """All groups share it, since NCCL may deadlock unless every rank launches their calls in one order."""
    return _Worker()


class CallQueue:
    """The calls of one process group on one `device`.

    A call that would block goes to a worker thread, and so do all later ones until the worker has caught up.
    On an accelerator, asynchronous calls run on a stream of their own, beside the caller's.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._worker = _Worker() if device.type == "cpu" else _accelerator_worker()
        self._module = torch.get_device_module(device)  # such as `torch.cuda`
        self._stream = None if device.type == "cpu" else self._module.Stream(device)
        self._scratch = torch.empty(0, dtype=torch.uint8, device="cpu")

    @property
    def busy(self) -> bool:
        """Whether the worker thread has calls that it has not yet issued."""
        return self._worker.busy

    def drain(self, seconds: float | None = None) -> None:
        """Wait until the worker thread has issued all its calls. Raise `RuntimeError` after `seconds`."""
        self._worker.drain(seconds)

    def run(self, call: Callable[[], _Result]) -> _Result:
        """Make a synchronous call, on the caller's thread and stream."""
        self.drain()
        if self._stream is not None and not is_capturing(self.device):
            current_stream(self.device).wait_stream(self._stream)
        return call()

    def start(
        self, call: Callable[[], dist.Work], outputs: list[Tensor], inputs: list[Tensor], blocks: bool
    ) -> QueuedWork:
        """Make an asynchronous call that writes `outputs` and reads `inputs`. Defer it if it `blocks`."""
        if self._stream is not None:
            for tensor in *outputs, *inputs:
                tensor.data.record_stream(self._stream)  # or the allocator could reuse it too early
        if self.busy or (blocks and not self._worker.is_current):
            return self._defer(call, outputs)
        issued: futures.Future[dist.Work] = futures.Future()
        issued.set_result(self._on_own_stream(call)())
        return QueuedWork(issued, outputs, self.device)

    def start_library_call(self, call: Callable[[], dist.Work], outputs: list[Tensor]) -> dist.Work:
        """Make an asynchronous call of the library that writes `outputs`. If it can, return that handle."""
        return self._defer(call, outputs) if self.busy else self._on_own_stream(call)()

    def scratch(self, length: int, like: Tensor) -> Tensor:
        """Room for `length` elements of `like`'s type, until the next call."""
        if not like.is_cpu:  # an accelerator's allocator reuses memory itself, and knows about streams
            return like.new_empty(length)
        if len(self._scratch) < (size := length * like.element_size()):
            self._scratch = like.new_empty(size, dtype=torch.uint8)
        return self._scratch[:size].view(like.dtype)

    def _defer(self, call: Callable[[], dist.Work], outputs: list[Tensor]) -> QueuedWork:
        issued: futures.Future[dist.Work] = futures.Future()
        call = self._on_own_stream(call)
        inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

        def issue() -> None:
            try:
                self._module.set_device(self.device)  # or this thread would take memory on the first GPU
                with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
                    work = call()
            except Exception as error:
                issued.set_exception(error)
            else:
                issued.set_result(work)

        self._worker.submit(issue)
        return QueuedWork(issued, outputs, self.device)

    def _on_own_stream(self, call: Callable[[], dist.Work]) -> Callable[[], dist.Work]:
        """`call` on the queue's stream, after all that the caller's stream has been given until now."""
        if self._stream is None:
            return call
        stream, ready = self._stream, current_stream(self.device).record_event()

        def on_stream() -> dist.Work:
            stream.wait_event(ready)
            with self._module.stream(stream):
                return call()

        return on_stream


_QUEUES: WeakKeyDictionary[dist.ProcessGroup, dict[torch.device, CallQueue]] = WeakKeyDictionary()


def queues_of(group: dist.ProcessGroup) -> dict[torch.device, CallQueue]:
    """The queue of `group` on each device that it has used."""
    return _QUEUES.setdefault(group, {})


def queue_of(group: dist.ProcessGroup, device: torch.device) -> CallQueue:
    """The queue of `group` on `device`, which `execute` and the backend share."""
    if device.type != "cpu" and device.index is None:
        device = torch.device(device.type, torch.get_device_module(device).current_device())
    if device not in (queues := queues_of(group)):
        queues[device] = CallQueue(device)
    return queues[device]


def is_capturing(device: torch.device) -> bool:
    """Whether calls on `device` are being recorded into a CUDA graph."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
