"""Run compiled schedules on tensors, with the point-to-point calls of a PyTorch process group."""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from synth.model.layout import sorted_by_journey
from synth.model.messages import messages
from synth.model.schedule import Schedule
from synth.running.layout import Splits, TensorLayout, members, rows_of_blocks, team
from synth.running.rank_program import RankProgram, Receive, Region, Send, compile_rank
from topologies.support.errors import InputError, quoted

OPERATIONS = {"sum": torch.add, "avg": torch.add, "min": torch.minimum, "max": torch.maximum}

_ALONE_BYTES = 2**17  # from here on, copying a span takes longer than a message of its own
_SEGMENT_BYTES = 2**17  # of the mean message
_MOST_SEGMENTS = 2
_FIRST_TAG = 0x530000  # well clear of the tags that programs choose for their own messages
_SHAPES = 256  # the programs that are kept for one schedule


class WorkQueue:
    """Runs the collectives of one process group in the order of their calls, so they share scratch memory."""

    def __init__(self) -> None:
        self._here = threading.local()
        self._worker = futures.ThreadPoolExecutor(1, "synth", setattr, (self._here, "is_worker", True))
        self._last: futures.Future[None] | None = None
        self._scratch = torch.empty(0, dtype=torch.uint8)

    def drain(self) -> None:
        """Wait for all that was started. A callback that the worker runs has nothing before it."""
        if self._last and not hasattr(self._here, "is_worker"):
            self._last.result()

    def start(self, work: Callable[[], Any], device: torch.device) -> torch.futures.Future:
        """The future of `work`. On an accelerator the caller's own thread enqueues it, on its stream."""
        future = torch.futures.Future(devices=[] if device.type == "cpu" else [device])

        def complete() -> None:
            try:
                result = work()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        if device.type != "cpu" or hasattr(self._here, "is_worker"):
            complete()
        else:
            self._last = self._worker.submit(complete)
        return future

    def scratch(self, length: int, like: Tensor) -> Tensor:
        if not like.is_cpu:  # an accelerator's allocator reuses memory itself, and knows about streams
            return like.new_empty(length)
        if len(self._scratch) < (size := length * like.element_size()):
            self._scratch = torch.empty(size, dtype=torch.uint8)
        return self._scratch[:size].view(like.dtype)


class _Prepared(NamedTuple):
    """A program, its result's shape, and the elements by which the output follows the input in place."""

    program: RankProgram
    shape: tuple[int, ...]
    shift: int | None
    divisors: Sequence[tuple[int, int]] = ()  # for a list of blocks: each one's elements, and its holders


class Executor:
    """One node's part of a valid schedule. It is compiled once for each shape of tensor.

    `peers` has the rank in the process group for each position of the node's group.
    """

    def __init__(self, schedule: Schedule, node: int, peers: list[int]) -> None:
        self._problem, self._slices = schedule.problem, schedule.slices
        self._peers, self._position = peers, int(self._problem.position_of[node])
        if len(schedule.ranges) > len(schedule.way):
            # Chunks that travel together then lie together.
            schedule = sorted_by_journey(schedule, schedule.slices)
        self._steps = messages(schedule, np.array([node]))
        ways = schedule.ways
        own = np.flatnonzero(ways.senders == node)
        exits = np.diff(ways.route_start)[own].tolist(), ways.nodes[ways.route_start[own] + 1].tolist()
        receivers = self._problem.position_of[ways.receivers[own]].tolist()
        self._exits = dict(zip(receivers, zip(*exits, strict=True), strict=True))
        moved = float(np.diff(schedule.ranges).sum()) / schedule.slices
        self._blocks_per_transfer = moved / max(len(schedule.way), 1)
        self._prepared = lru_cache(_SHAPES)(self._prepare)

    @classmethod
    def of_process(cls, schedule: Schedule, process: int) -> Executor:
        """Where process i is the i-th of the schedule's ranks, in the network's order."""
        return cls(schedule, members(schedule.problem)[process], team(schedule.problem, process))

    def bind(
        self,
        group: ProcessGroup,
        queue: WorkQueue,
        tensor: Tensor,
        out: Tensor | None = None,
        op: str = "sum",
        splits: Splits | None = None,
        in_batches: bool = False,
    ) -> Callable[[], Tensor]:
        """Check the arguments of a call, and return the function that carries it out."""
        summed = self._problem.pattern.summed
        if op not in OPERATIONS:
            raise InputError(f"op: {quoted(op)} is not one of {', '.join(OPERATIONS)}")
        if op != "sum" and not summed:
            raise InputError(f"op is for collectives that reduce, not {self._problem.collective}")
        if op == "avg" and not (tensor.is_floating_point() or tensor.is_complex()):
            raise InputError(f"op: an average needs floating-point numbers, not {tensor.dtype}")
        program, shape, shift, divisors = self._prepared(
            tuple(tensor.shape), tensor.element_size(), _hashable(splits)
        )
        result = tensor.new_empty(shape) if out is None else out
        if (result.numel(), result.dtype, result.device) != (math.prod(shape), tensor.dtype, tensor.device):
            raise InputError(
                f"out must have {math.prod(shape)} elements of {tensor.dtype} on {tensor.device}"
            )
        has_result = not self._problem.collective.rooted or not summed or self._position == self._problem.root

        @torch.inference_mode()
        def call() -> Tensor:
            source, target = tensor.contiguous().view(-1), result.contiguous().view(-1)
            if _clash(source, target, shift):
                source = source.clone()
            buffers = source, target, queue.scratch(program.scratch, source)
            run = _Execution(program, buffers, OPERATIONS[op], group, self._peers)
            run.in_batches() if in_batches or not source.is_cpu else run.posted_ahead()
            if not has_result:
                target.copy_(source)
            elif op == "avg" and self._problem.listed:
                for part, (_, holders) in zip(
                    target.split([one for one, _ in divisors]), divisors, strict=True
                ):
                    part.div_(holders)
            elif op == "avg":
                target.div_(self._problem.n)
            if not result.is_contiguous():
                result.copy_(target.view(result.shape))
            return result

        return call

    def _prepare(self, shape: tuple[int, ...], element_size: int, splits: Splits | None) -> _Prepared:
        problem, pattern, position = self._problem, self._problem.pattern, self._position
        given, *row = (math.prod(shape),) if pattern.interchangeable or not shape else shape
        width = math.prod(row)
        rows = rows_of_blocks(problem, position, given, width * element_size, splits)
        message_bytes = self._blocks_per_transfer * sum(rows) / len(rows) * width * element_size
        segments = min(max(round(message_bytes / _SEGMENT_BYTES), 1), _MOST_SEGMENTS, len(self._steps) or 1)
        layout = TensorLayout(pattern, self._slices, [count * width for count in rows], segments)
        summed = pattern.summed and not problem.listed  # there, a rank's send need not be part of its sum
        program = compile_rank(
            self._steps, position, layout, summed, _ALONE_BYTES // element_size, self._exits
        )
        if blocks := problem.listed:
            wanted, counts = (
                blocks.wanters.blocks_of(position),
                np.where(blocks.sums, blocks.holders.counts, 1),
            )
            divisors = [(rows[block] * width, int(counts[block])) for block in wanted] or [(0, 1)]
            return _Prepared(program, (sum(rows[block] for block in wanted), *row), None, divisors)
        if pattern.interchangeable:
            return _Prepared(program, shape, 0)
        shift = None if pattern.unicast else layout.wanted(position)[0][0] - layout.given(position)[0]
        return _Prepared(program, (sum(rows if pattern.to_all else rows[position :: problem.n]), *row), shift)


def _hashable(splits: Splits | None) -> Any:
    plain = splits.tolist() if isinstance(splits, np.ndarray | Tensor) else splits
    return tuple(map(_hashable, plain)) if isinstance(plain, list | tuple) else plain


def _clash(source: Tensor, target: Tensor, shift: int | None) -> bool:
    """Whether the two share memory in any other way than the collective's in-place form."""
    distance = target.data_ptr() - source.data_ptr()
    return -target.nbytes < distance < source.nbytes and distance / source.element_size() != shift


class _Execution:
    """One run of a program."""

    def __init__(
        self,
        program: RankProgram,
        buffers: Sequence[Tensor],
        reduce: Callable[..., Tensor],
        group: ProcessGroup,
        peers: list[int],
    ) -> None:
        self._program, self._buffers, self._reduce = program, buffers, reduce
        self._group, self._peers = group, peers

    def posted_ahead(self) -> None:
        """Post every receive, and then issue each send as soon as its data has landed.

        gloo sends nothing until the receiver says that it is ready, and that notice would otherwise queue
        behind the data on the link.
        """
        receives = self._program.receives
        posted = [self._post(receive) for receive in receives]
        self._keep()
        in_flight: dict[int, Any] = {}
        landed = 0

        def land_up_to(count: int) -> None:
            nonlocal landed
            while landed < count:
                posted[landed].wait()
                for reader in receives[landed].readers:
                    if reader in in_flight:
                        in_flight.pop(reader).wait()
                self._land(receives[landed])
                landed += 1

        for number, send in enumerate(self._program.sends):
            land_up_to(send.needs)
            self._pack(send)
            in_flight[number] = self._issue(send)
        land_up_to(len(receives))
        for request in in_flight.values():
            request.wait()

    def in_batches(self) -> None:
        """Issue each step as one batch, with the messages of a pair in the same order at both ends.

        NCCL ignores tags, and a receive holds up its stream, so none may be posted ahead of its step.
        """
        steps: dict[int, tuple[list[Send], list[Receive]]] = defaultdict(lambda: ([], []))
        for send in self._program.sends:
            steps[send.step][0].append(send)
        for receive in self._program.receives:
            steps[receive.step][1].append(receive)
        self._keep()
        device = self._buffers[0].device
        for _, (sends, receives) in sorted(steps.items()):
            for send in sends:
                self._pack(send)
            if device.type != "cpu":  # as `batch_isend_irecv` does, which takes only registered groups
                self._group._start_coalescing(device)
            requests = [self._post(receive) for receive in sorted(receives, key=lambda one: one.tag)]
            requests += [self._issue(send) for send in sorted(sends, key=lambda one: one.tag)]
            for request in requests if device.type == "cpu" else [self._group._end_coalescing(device)]:
                request.wait()
            for receive in receives:
                self._land(receive)

    def _view(self, region: Region) -> Tensor:
        return self._buffers[region.buffer][region.start : region.stop]

    def _keep(self) -> None:
        for source, target in self._program.kept:
            self._view(target).copy_(self._view(source))

    def _post(self, receive: Receive) -> Any:
        return self._group.recv(
            [self._view(receive.region)], self._peers[receive.peer], _FIRST_TAG + receive.tag
        )

    def _pack(self, send: Send) -> None:
        if send.parts:
            torch.cat([self._view(part) for part in send.parts], out=self._view(send.region))

    def _issue(self, send: Send) -> Any:
        return self._group.send([self._view(send.region)], self._peers[send.peer], _FIRST_TAG + send.tag)

    def _land(self, receive: Receive) -> None:
        for part, home in receive.firsts:
            self._view(home).copy_(self._view(part))
        for part, met, home in receive.landings:
            if receive.reduces:
                self._reduce(self._view(met), self._view(part), out=self._view(home))
            else:
                self._view(home).copy_(self._view(part))
