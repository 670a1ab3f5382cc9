"""The process group of the backend "synth". Whatever it does not override goes to the wrapped library."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from synth.running.backend.schedules import LOG, CallKind
from synth.running.executor import OPERATIONS, Executor, WorkQueue
from topologies.support.errors import InputError

if TYPE_CHECKING:
    from synth.running.backend.registration import TorchBackend

NAME = "synth"

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_TRIALS = 4
_TRIAL_SECONDS = 1.0  # after so long, no further trial is started
_GAIN = 0.97  # a schedule must take less than this part of the library's time

LibraryCall = Callable[[Tensor, Tensor], Any]
"""The library's own form of a collective, from an output and an input to a `Work`."""


def device_types() -> list[str]:
    return ["cpu", "cuda"] if dist.is_nccl_available() and torch.cuda.is_available() else ["cpu"]


class _ScheduledWork(dist.Work):
    """PyTorch's handle of a call. Its own wrapper of a future does not raise errors in `wait`."""

    def __init__(self, future: torch.futures.Future) -> None:
        super().__init__()
        self._future = future

    def wait(self, timeout: object = None) -> bool:
        self._future.wait()
        return True

    def is_completed(self) -> bool:
        return self._future.done()

    def get_future(self) -> torch.futures.Future:
        return self._future.then(torch.futures.Future.wait)  # only so does C++ code, as in DDP, see an error


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda group, *args, **keywords: getattr(group._library, name)(*args, **keywords)


class SynthGroup(dist.ProcessGroup):
    """All ranks see the same calls in the same order, so they take each decision alike."""

    # Without these, PyTorch would call the library while it holds the GIL (see PyProcessGroup.hpp). That
    # deadlocks with a worker of gloo's that frees a tensor, and so waits for the GIL, under its queue's lock.
    allgather = _forwarded("allgather")
    allreduce_coalesced = _forwarded("allreduce_coalesced")
    reduce_scatter = _forwarded("reduce_scatter")
    send = _forwarded("send")
    recv = _forwarded("recv")

    def __init__(self, backend: TorchBackend, options: Any, nccl_options: Any = None) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)
        self._backend, self._network = backend, backend.network
        self._global_ranks = options.global_ranks_in_group or list(range(size))
        ranks, processes = len(self._network.ranks), max(self._global_ranks) + 1
        if processes > ranks or (processes < ranks and not options.global_ranks_in_group):
            raise InputError(f"the network has {ranks} ranks, and there are {processes} processes")
        self._library = dist.ProcessGroup(options.store, rank, size)
        for device in device_types():
            store = dist.PrefixStore(f"{device}/", options.store)
            if device == "cpu":
                kind, wrapped = (
                    self.BackendType.GLOO,
                    dist.ProcessGroupGloo(store, rank, size, options.timeout),
                )
            else:
                nccl_options = nccl_options or dist.ProcessGroupNCCL.Options()
                nccl_options._timeout = options.timeout
                kind, wrapped = self.BackendType.NCCL, dist.ProcessGroupNCCL(store, rank, size, nccl_options)
            for group in self, self._library:
                group._register_backend(torch.device(device), kind, wrapped)
                group._set_default_backend(kind)
        self._queue = WorkQueue()
        self._executors: dict[tuple[CallKind, str], Executor | None] = {}

    def getBackendName(self) -> str:
        return NAME

    def allreduce(self, tensors: Any, *args: Any, **keywords: Any) -> Any:
        def library(out: Tensor, _: Tensor) -> Any:
            return self._library.allreduce([out], opts)

        opts = _is_single(tensors) and _options(dist.AllreduceOptions, *args, *keywords.values())
        found = opts and self._try("allreduce", tensors[0], tensors[0], library, op=opts.reduceOp)
        return found or self._library.allreduce(tensors, *args, **keywords)

    def broadcast(self, tensors: Any, *args: Any, **keywords: Any) -> Any:
        def library(out: Tensor, _: Tensor) -> Any:
            return self._library.broadcast([out], opts)

        opts = _is_single(tensors) and _options(dist.BroadcastOptions, *args, *keywords.values())
        found = opts and self._try("broadcast", tensors[0], tensors[0], library, root=opts.rootRank)
        return found or self._library.broadcast(tensors, *args, **keywords)

    def all_gather_single(self, output: Tensor, tensor: Tensor, *opts: Any) -> Any:
        def library(out: Tensor, given: Tensor) -> Any:
            return self._library.all_gather_single(out, given, *opts)

        return self._try("allgather", output, tensor, library) or library(output, tensor)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        opts = opts or dist.ReduceScatterOptions()

        def library(out: Tensor, given: Tensor) -> Any:
            return self._library.reduce_scatter_single(out, given, opts)

        return self._try("reducescatter", output, tensor, library, op=opts.reduceOp) or library(
            output, tensor
        )

    def all_to_all_single(self, output: Tensor, tensor: Tensor, received: Any, sent: Any, *opts: Any) -> Any:
        def library(out: Tensor, given: Tensor) -> Any:
            return self._library.all_to_all_single(out, given, received, sent, *opts)

        return (not (received or sent) and self._try("alltoall", output, tensor, library)) or library(
            output, tensor
        )

    def all_gather_single_coalesced(self, outputs: Any, tensors: Any, *opts: Any) -> Any:
        """DTensor's calls come this way, with one tensor."""
        if _is_single(tensors):
            return self.all_gather_single(*outputs, *tensors, *opts)
        return self._library.all_gather_single_coalesced(outputs, tensors, *opts)

    def reduce_scatter_single_coalesced(self, outputs: Any, tensors: Any, *opts: Any) -> Any:
        if _is_single(tensors):
            return self.reduce_scatter_single(*outputs, *tensors, *opts)
        return self._library.reduce_scatter_single_coalesced(outputs, tensors, *opts)

    def barrier(self, *args: Any, **keywords: Any) -> Any:
        self._queue.drain()  # as gloo's own barrier waits for the calls before it
        return self._library.barrier(*args, **keywords)

    def shutdown(self) -> None:
        self._queue.drain()
        self._library.shutdown()

    def _try(
        self,
        collective: str,
        output: Tensor,
        tensor: Tensor,
        library: LibraryCall,
        op: Any = None,
        root: int = 0,
    ) -> _ScheduledWork | None:
        """Start the call with a schedule, unless it is one for the library."""
        name = "sum" if op is None else _operation(op, tensor.dtype)
        if name is None or tensor.layout != torch.strided or self.size() == 1:
            return None
        size = max(output.nbytes, tensor.nbytes)
        if size < self._backend.min_size or (collective == "alltoall" and len(tensor) % self.size()):
            return None
        if self._network is not self._backend.network:
            self._network, self._executors = self._backend.network, {}
        key = CallKind.of(collective, size, root), tensor.device.type
        if key not in self._executors:
            self._executors[key] = self._choose(key[0], output, tensor, library)
        if (executor := self._executors[key]) is None:
            return None
        # The library's calls leave autograd's version counters alone, and so does writing to `data`.
        call = executor.bind(self._library, self._queue, tensor.data.reshape(-1), output.data, name)
        self._backend.scheduled[collective] += 1
        return _ScheduledWork(self._queue.start(lambda: [call()], tensor.device))

    def _choose(
        self, kind: CallKind, output: Tensor, tensor: Tensor, library: LibraryCall
    ) -> Executor | None:
        """The group's first rank finds the schedules and sends them to the others, so all have the same."""
        self._queue.drain()
        network = self._network
        ranks = [network.ids[node] for node in network.ranks[self._global_ranks]]
        find = partial(self._backend.cache.schedules, network, ranks, kind, self._backend.measure)
        executors: list[Executor] = [
            Executor(schedule, schedule.problem.groups[0, self.rank()], list(range(self.size())))
            for schedule in self._from_first(find)
        ]
        if not executors:
            return None
        # With NCCL, every rank must join a group's first call, and a step may leave some out.
        self._library.allreduce([torch.zeros(1, device=tensor.device)]).wait()
        if not self._backend.measure:
            return executors[0]
        out, given = output.data.new_zeros(output.shape), tensor.data.new_zeros(tensor.shape)
        calls = [one.bind(self._library, self._queue, given.view(-1), out) for one in executors]
        calls.append(lambda: library(out, given).wait())
        trials: list[list[float]] = []
        while len(trials) < _TRIALS and sum(map(sum, trials)) < _TRIAL_SECONDS:
            trials.append([self._seconds(call, out) for call in calls])
        *ours, library_seconds = map(min, zip(*trials, strict=True))
        LOG.info("%s takes %.3g s, and %.3g s with the library", kind, min(ours), library_seconds)
        return executors[ours.index(min(ours))] if min(ours) < _GAIN * library_seconds else None

    def _from_first(self, find: Callable[[], Any]) -> Any:
        content = bytearray(pickle.dumps(find()) if self.rank() == 0 else b"")
        length = torch.tensor(len(content), device="cpu")
        self._library.broadcast([length]).wait()
        content = content or bytearray(int(length))
        self._library.broadcast([torch.frombuffer(content, dtype=torch.uint8)]).wait()
        return pickle.loads(content)

    def _seconds(self, call: Callable[[], object], like: Tensor) -> float:
        """The slowest rank's time."""
        seconds = torch.zeros(1, device="cpu")
        self._library.allreduce([seconds]).wait()
        start = time.perf_counter()
        call()
        if like.is_cuda:
            torch.cuda.synchronize(like.device)
        self._library.allreduce(seconds.fill_(time.perf_counter() - start), dist.ReduceOp.MAX).wait()
        return seconds.item()


def _is_single(tensors: object) -> bool:
    return isinstance(tensors, list) and len(tensors) == 1


def _options(kind: type, *given: Any) -> Any:
    """The options of a call in its usual form. The other forms are left to the library."""
    if not given:
        return kind()
    return given[0] if len(given) == 1 and isinstance(given[0], kind) else None


def _operation(op: Any, dtype: torch.dtype) -> str | None:
    """The executor's name for a reduction, if it has one for this type."""
    name = op.op.name.lower()
    whole = dtype in (torch.int32, torch.int64) and name != "avg"
    return name if name in OPERATIONS and (dtype in _FLOATS or whole) else None
