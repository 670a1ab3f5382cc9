"""PyTorch's handles, `Work`, for calls that the communication library does not itself keep track of."""

from __future__ import annotations

import time
from concurrent import futures
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

NO_TIMEOUT = timedelta(0)  # as PyTorch writes it
_POLL_SECONDS = 1e-3


class IssuedWork(dist.Work):
    """A call with these `outputs` that has ended on the CPU, or lies whole on `device`'s current stream."""

    def __init__(self, outputs: list[Tensor], device: torch.device) -> None:
        super().__init__()
        self._outputs, self._device = outputs, device
        self._end = None if device.type == "cpu" else current_stream(device).record_event()

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        """Make the current stream wait for the call. With a `timeout` the host waits too, as for NCCL."""
        deadline = time.monotonic() + timeout.total_seconds()
        while timeout and not self.is_completed():
            if time.monotonic() > deadline:
                raise _timed_out(timeout)
            time.sleep(_POLL_SECONDS)
        if self._end is not None:
            current_stream(self._device).wait_event(self._end)
        return True

    def is_completed(self) -> bool:
        return self._end is None or self._end.query()

    def result(self) -> list[Tensor]:
        return self._outputs

    def get_future(self) -> torch.futures.Future:
        future = _future_on(self._device)
        if self._end is None:
            future.set_result(self._outputs)
        else:
            accelerator = torch.get_device_module(self._device)
            with accelerator.stream(accelerator.Stream(self._device)):  # or the caller's stream would wait
                self.wait()
                future.set_result(self._outputs)
        return future


class QueuedWork(dist.Work):
    """A call that writes `outputs` on `device`. Once its turn has come, `issued` has its own `Work`."""

    def __init__(
        self, issued: futures.Future[dist.Work], outputs: list[Tensor], device: torch.device
    ) -> None:
        super().__init__()
        self._issued, self._device = issued, device
        # Compiled code may wait for a tensor and not for the handle, so PyTorch has a registry of both.
        self._registered = outputs if c10d._allow_inflight_collective_as_graph_input() else []
        for tensor in self._registered:
            c10d._register_work(tensor, self)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        """Wait as the library's handles do, and raise `RuntimeError` after `timeout`."""
        start = time.monotonic()
        if not futures.wait([self._issued], timeout.total_seconds() or None).done:
            raise _timed_out(timeout)
        left = max(timeout - timedelta(seconds=time.monotonic() - start), timedelta(seconds=_POLL_SECONDS))
        succeeded = self._issued.result().wait(left if timeout else NO_TIMEOUT)
        registered, self._registered = self._registered, []
        for tensor in registered:
            torch.ops._c10d_functional.wait_tensor(tensor)  # nothing else takes it out of the registry
        return succeeded

    def synchronize(self) -> None:
        if self._device.type != "cpu":
            self.wait()

    def is_completed(self) -> bool:
        return self._issued.done() and (self.exception() is not None or self._issued.result().is_completed())

    def is_success(self) -> bool:
        return self.exception() is None and (not self._issued.done() or self._issued.result().is_success())

    def exception(self) -> BaseException | None:
        return self._issued.exception() if self._issued.done() else None

    def result(self) -> list[Tensor]:
        return self._issued.result().result()

    def get_future(self) -> torch.futures.Future:
        future = _future_on(self._device)

        def complete(ended: torch.futures.Future) -> None:
            try:
                future.set_result(ended.wait())
            except Exception as error:
                future.set_exception(error)

        def follow(issued: futures.Future[dist.Work]) -> None:
            try:
                issued.result().get_future().add_done_callback(complete)
            except Exception as error:
                future.set_exception(error)

        self._issued.add_done_callback(follow)
        return future.then(lambda ended: ended.wait())  # only so does C++ code, as in DDP, see an error


def current_stream(device: torch.device) -> torch.Stream:
    """The stream to which this thread now gives work for the accelerator `device`."""
    return torch.get_device_module(device).current_stream(device)


def _future_on(device: torch.device) -> torch.futures.Future:
    return torch.futures.Future(devices=[] if device.type == "cpu" else [device])


def _timed_out(timeout: timedelta) -> RuntimeError:
    return RuntimeError(f"Operation timed out after {timeout.total_seconds():g} s")
