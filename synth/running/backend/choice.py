"""The ranks of a group agree on a schedule for a kind of call, or on the library. All of this blocks."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from synth.running.backend.schedules import LOG, CallKind
from synth.running.work import current_stream

_HEARTBEAT_SECONDS = 0.5
_TRIALS = 4
_TRIAL_SECONDS = 1.0  # after so long, no further trial is started
_GAIN = 0.97  # a schedule must take less than this part of the library's time


def from_first_rank(library: dist.ProcessGroup, device: torch.device, find: Callable[[], Any]) -> Any:
    """What `find` returns at the first rank of `library`, sent to the others through `device`'s memory.

    Meanwhile that rank sends a heartbeat, so that a search may take longer than the group's timeout.
    """

    def broadcast(tensor: Tensor) -> Tensor:
        tensor = tensor.to(device)
        library.broadcast([tensor]).wait()
        return tensor.cpu()

    content, length = b"", 0
    with futures.ThreadPoolExecutor(1) as thread:
        search = thread.submit(find) if library.rank() == 0 else None
        while not length:
            if search and futures.wait([search], _HEARTBEAT_SECONDS).done:
                content = pickle.dumps(search.result())
            length = int(broadcast(torch.tensor(len(content), device="cpu")))
    return pickle.loads(broadcast(torch.frombuffer(bytearray(content or length), dtype=torch.uint8)).numpy())


def quickest(
    library: dist.ProcessGroup,
    device: torch.device,
    kind: CallKind,
    scheduled: Sequence[Callable[[], object]],
    unscheduled: Callable[[], object],
) -> int | None:
    """The index of the quickest of the `scheduled` calls, or None unless it beats the library's own."""
    trials: list[list[float]] = []
    while len(trials) < _TRIALS and sum(map(sum, trials)) < _TRIAL_SECONDS:
        trials.append([_seconds(library, device, call) for call in (*scheduled, unscheduled)])
    *seconds, library_seconds = map(min, zip(*trials, strict=True))
    LOG.info("%s takes %.3g s, and %.3g s with the library", kind, min(seconds), library_seconds)
    return seconds.index(min(seconds)) if min(seconds) < _GAIN * library_seconds else None


def _seconds(library: dist.ProcessGroup, device: torch.device, call: Callable[[], object]) -> float:
    """The time that `call` takes at the slowest rank."""

    def largest(value: float) -> float:
        tensor = torch.tensor([value], dtype=torch.float32, device=device)
        library.allreduce(tensor, dist.ReduceOp.MAX).wait()
        return float(tensor)

    largest(0.0)  # all ranks start together
    start = time.perf_counter()
    call()
    if device.type != "cpu":
        current_stream(device).synchronize()
    return largest(time.perf_counter() - start)
