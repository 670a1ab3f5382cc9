"""The process group of the backend "synth". It wraps the library: gloo, and NCCL for CUDA tensors."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from functools import partial, partialmethod
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from synth.running.backend.calls import SCHEDULED_METHODS, Call, awaited, schedulable, tensors_in
from synth.running.backend.choice import from_first_rank, quickest
from synth.running.backend.schedules import CallKind
from synth.running.call_queue import CallQueue, is_capturing, queue_of, queues_of
from synth.running.executor import Executor
from synth.running.work import IssuedWork
from topologies.network import Network
from topologies.support.errors import InputError

if TYPE_CHECKING:
    from synth.running.backend.registration import TorchBackend

NAME = "synth"

_LIBRARY_METHODS = (
    "allgather",
    "allgather_coalesced",
    "allreduce_coalesced",
    "alltoall",
    "barrier",
    "gather",
    "gather_into_tensor",
    "gather_single",
    "reduce",
    "reduce_scatter",
    "scatter",
)
_POINT_TO_POINT_METHODS = "send", "recv", "recv_anysource"


def device_types() -> list[str]:
    """The kinds of device whose tensors the backend takes."""
    return ["cpu", "cuda"] if dist.is_nccl_available() and torch.cuda.is_available() else ["cpu"]


def _with_every_call(group: type[SynthGroup]) -> type[SynthGroup]:
    """Override each method that communicates, so that none overtakes a call that is still queued.

    Without an override, PyTorch would also call the library while it holds the GIL (PyProcessGroup.hpp). That
    deadlocks with a thread of gloo's that frees a tensor, and so waits for the GIL, under its queue's lock.
    """
    for method in (*SCHEDULED_METHODS, *_LIBRARY_METHODS, *_POINT_TO_POINT_METHODS):
        if hasattr(dist.ProcessGroup, method):
            setattr(group, method, partialmethod(group._call, method))
    return group


@_with_every_call
class SynthGroup(dist.ProcessGroup):
    """All ranks make the same collective calls in the same order, so they take each decision alike.

    `options` are those that PyTorch gives to a backend, and `nccl_options` the user's `pg_options`.
    """

    def __init__(self, backend: TorchBackend, options: Any, nccl_options: Any = None) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)
        self._backend = backend
        self._global_ranks = options.global_ranks_in_group or list(range(size))
        ranks, processes = len(backend.network.ranks), max(self._global_ranks) + 1
        if processes > ranks or (processes < ranks and not options.global_ranks_in_group):
            raise InputError(f"the network has {ranks} ranks, and there are {processes} processes")
        self._library = dist.ProcessGroup(options.store, rank, size)
        for device_type in device_types():
            backend_type, wrapped = _library_backend(device_type, options, nccl_options)
            for group in self, self._library:
                group._register_backend(torch.device(device_type), backend_type, wrapped)
                group._set_default_backend(backend_type)
        # What serves each kind of call, by network and type of device. None stands for the library.
        self._executors: dict[tuple[Network, str, CallKind], Executor | None] = {}
        self._batch: list[Callable[[], object]] | None = None  # the calls since `_start_coalescing`

    def getBackendName(self) -> str:
        return NAME

    def get_group_store(self) -> dist.Store:
        return self._library.get_group_store()

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        queue_of(self, torch.device("cpu")).drain(timeout.total_seconds() if timeout else None)
        self._library.monitored_barrier(timeout, wait_all_ranks=wait_all_ranks)

    def shutdown(self) -> None:
        for queue in queues_of(self).values():
            queue.drain()
        self._library.shutdown()

    def _start_coalescing(self, device: torch.device) -> None:
        """A batch is issued whole at its end, because NCCL needs all of it on one thread."""
        self._batch = []

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        calls, self._batch, queue = self._batch or [], None, queue_of(self, device)

        def issue() -> dist.Work:
            self._library._start_coalescing(device)
            for call in calls:
                call()
            return self._library._end_coalescing(device) or IssuedWork([], queue.device)

        return issue() if is_capturing(device) else queue.start_library_call(issue, [])

    start_coalescing, end_coalescing = _start_coalescing, _end_coalescing  # as C++ code calls them

    def _call(self, method: str, /, *arguments: Any, **keywords: Any) -> dist.Work | None:
        """Make a call of `ProcessGroup`'s `method`, on a schedule or with the library."""
        positional, keywords = awaited(arguments), {key: awaited(value) for key, value in keywords.items()}
        library_call = partial(getattr(self._library, method), *positional, **keywords)
        if self._batch is not None:
            self._batch.append(library_call)
            return None
        given = [*positional, *keywords.values()]
        options = next((argument for argument in given if hasattr(argument, "asyncOp")), None)
        device = _device_of(given, options)
        if device.type not in ("cpu", "cuda") or is_capturing(device):
            return library_call()
        queue, outputs = queue_of(self, device), list(tensors_in(given[:1]))
        if method in _POINT_TO_POINT_METHODS and (device.type == "cpu" or not queue.busy):
            return library_call()  # gloo matches these by tag, so they may overtake collectives
        synchronous = options is not None and not options.asyncOp
        call = schedulable(method, given, len(self._global_ranks), self._backend.min_size)
        if call is None or keywords.keys() - {"opts"} or self._goes_to_library(call):
            return queue.run(library_call) if synchronous else queue.start_library_call(library_call, outputs)
        network = self._backend.network

        def issue() -> dist.Work | None:
            if (key := (network, device.type, call.kind)) not in self._executors:
                self._executors[key] = self._choose(network, call, queue)
            if (executor := self._executors[key]) is None:
                return library_call()
            self._backend.scheduled[call.collective] += 1
            self._execute(executor, call, queue)
            return IssuedWork([call.output], device)

        if synchronous:
            return queue.run(issue)
        blocks = device.type == "cpu" or (network, device.type, call.kind) not in self._executors
        return queue.start(issue, outputs, [call.input], blocks)

    def _goes_to_library(self, call: Call) -> bool:
        """Whether the ranks have already chosen the library for calls like `call`."""
        key = self._backend.network, call.input.device.type, call.kind
        return key in self._executors and self._executors[key] is None

    def _execute(self, executor: Executor, call: Call, queue: CallQueue) -> None:
        transport = self._library._get_backend(queue.device)
        if transport.supports_coalescing:
            _wait_for_library_stream(transport, self.rank(), queue.device)
        # The library's calls leave autograd's version counters alone, and so does writing to `data`.
        _, run = executor.bind(transport, queue, call.input.data.reshape(-1), call.output.data, call.op)
        run()

    def _choose(self, network: Network, call: Call, queue: CallQueue) -> Executor | None:
        """This rank's part of the schedule for calls like `call`, or None if they go to the library."""
        backend, ranks = self._backend, [network.ids[node] for node in network.ranks[self._global_ranks]]
        find = partial(backend.cache.schedules, network, ranks, call.kind, backend.measure)
        executors = [
            Executor(
                schedule.unfolded("a run"), schedule.problem.groups[0, self.rank()], list(range(self.size()))
            )
            for schedule in from_first_rank(self._library, queue.device, find)
        ]
        if not executors:
            return None
        if not backend.measure:
            return executors[0]
        output = call.output.data.new_zeros(call.output.numel())
        given = output if call.input is call.output else output.new_zeros(call.input.numel())
        trial = call._replace(output=output, input=given)
        scheduled = [partial(self._execute, executor, trial, queue) for executor in executors]
        best = quickest(self._library, queue.device, call.kind, scheduled, partial(self._by_library, trial))
        return None if best is None else executors[best]

    def _by_library(self, call: Call) -> None:
        """Carry out a trial `call` with the library. Any reduction stands for them all."""
        if call.collective == "allreduce":
            work = self._library.allreduce([call.output])
        elif call.collective == "broadcast":
            work = self._library.broadcast(call.output, call.root)
        elif call.collective == "allgather":
            work = self._library._allgather_base(call.output, call.input)
        elif call.collective == "reducescatter":
            work = self._library._reduce_scatter_base(call.output, call.input)
        else:
            work = self._library.alltoall_base(call.output, call.input, [], [])
        work.wait()


def _library_backend(device_type: str, options: Any, nccl_options: Any) -> tuple[Any, Any]:
    """The type and the object of the library's backend for tensors of `device_type`."""
    store = dist.PrefixStore(f"{device_type}/", options.store)
    rank, size = options.group_rank, options.group_size
    if device_type == "cpu":
        return dist.ProcessGroup.BackendType.GLOO, dist.ProcessGroupGloo(store, rank, size, options.timeout)
    nccl_options = nccl_options or dist.ProcessGroupNCCL.Options()
    nccl_options._timeout = options.timeout
    nccl_options.global_ranks_in_group, nccl_options.group_name = (
        options.global_ranks_in_group,
        options.group_id,
    )
    return dist.ProcessGroup.BackendType.NCCL, dist.ProcessGroupNCCL(store, rank, size, nccl_options)


def _device_of(arguments: list[Any], options: Any) -> torch.device:
    """Where a call runs. A barrier has no tensor, and takes the device in its `options`, or the default."""
    for tensor in tensors_in(arguments):
        return tensor.device
    return getattr(options, "device", None) or torch.device(device_types()[-1])


def _wait_for_library_stream(transport: Any, rank: int, device: torch.device) -> None:
    """Make the current stream wait for NCCL's, by a message from `rank` to itself.

    NCCL runs a group's calls in order, so a program may pass the result of one to the next without waiting.
    """
    sent, received = torch.empty(2, 1, dtype=torch.uint8, device=device)
    transport._start_coalescing()
    transport.send([sent], rank, 0)
    transport.recv([received], rank, 0)
    transport._end_coalescing().wait()
