"""The rounds of the textbook algorithms along one axis.

Axes are taken from the first to the last, so that the far exchanges carry the least. With one radix as large
as the axis, `bruck` is the direct algorithm; the direct algorithm along each digit is recursive doubling.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from synth.methods.baselines.rounds import Axis, Pairs, Payload, PayloadTable, RankLayout, Round, Shifts
from synth.model.problem import Problem
from topologies.support.compiled import Ints, spans


def _digits(size: int, radices: Sequence[int]) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """The stride and radix of each digit, and those multiples of the stride that fit in `size`."""
    stride = 1
    for radix in radices:
        if stride < size:
            yield stride, radix, tuple(range(stride, min(stride * radix, size), stride))
        stride *= radix


def _shared(held: Ints, outer: int, which: Ints, each: int) -> PayloadTable:
    """Senders that differ only in `outer` earlier digits send the same. `held` begins with the group."""
    chunks = held.reshape(-1, len(which))
    row = np.arange(len(chunks)).reshape(len(held), 1, -1).repeat(outer, axis=1)
    return PayloadTable(chunks, row.ravel(), which, each)


def _listed(src: Ints, dst: Ints, start: Ints | int, chunks: int, chunk_bytes: float) -> Round:
    """A round in which each message carries one run of chunks."""
    src, dst, first = (part.ravel() for part in np.broadcast_arrays(src, dst, start))
    order = np.argsort(src, kind="stable")
    payload = Payload(np.arange(len(src)), first[order], first[order] + chunks)
    return Round(Pairs(src[order], dst[order], np.ones(len(src))), chunks * chunk_bytes, lambda _: payload)


@dataclass(frozen=True)
class AllGatherRounds:
    """AllGather. Before an axis, a rank holds the blocks of all who differ from it in earlier digits only."""

    problem: Problem

    def ring(self, axis: Axis, both_ways: bool) -> list[Round]:
        if not both_ways:
            return [self._round(axis, (1,), (1,), 0, axis.size - 1)]
        turns, odd = divmod(axis.size - 1, 2)
        rounds = [self._round(axis, (1, -1), (1, 1), 0, turns), self._round(axis, (1,), (1,), turns, odd)]
        return [round_ for round_ in rounds if round_.turns]

    def bruck(self, axis: Axis, radices: Sequence[int]) -> list[Round]:
        return [
            self._round(axis, shifts, tuple(min(stride, axis.size - shift) for shift in shifts), 0, 1)
            for stride, _, shifts in _digits(axis.size, radices)
        ]

    def exchange(self, axis: Axis, span: int) -> Round:
        """All ranks along the axis exchange and reduce the `span` blocks left after the later digits."""
        problem, peers = self.problem, axis.size - 1

        def payload(_: int) -> Payload | PayloadTable:
            if span == problem.n:
                message = np.arange(axis.layout.order.size * peers)
                return Payload(message, np.zeros_like(message), np.full_like(message, span))
            blocks = problem.position_of[Axis(axis.layout, 1, span).cube]
            return _shared(np.tile(blocks.swapaxes(2, 3), peers), span, np.arange(peers).repeat(span), peers)

        traffic = Shifts(axis, tuple(range(1, axis.size)), (1,) * peers)
        return Round(traffic, problem.size * span / problem.n, payload)

    def _round(
        self, axis: Axis, shifts: tuple[int, ...], counts: tuple[int, ...], lag: int, turns: int
    ) -> Round:
        """Each message carries what `count` ranks held at first, from `lag` places behind its sender on."""

        def payload(turn: int) -> PayloadTable:
            blocks, size = self.problem.position_of[axis.cube], axis.size
            which = np.repeat(np.arange(len(shifts)), counts)
            behind = np.sign(shifts)[which] * spans(np.full(len(shifts), lag + turn), np.array(counts))
            held = blocks[:, :, (np.arange(size)[:, None] - behind) % size].transpose(0, 2, 4, 3, 1)
            return _shared(held, axis.outer, which.repeat(axis.outer), len(shifts))

        scale = self.problem.size * axis.outer / self.problem.n
        return Round(Shifts(axis, shifts, counts), scale, payload, turns)


@dataclass(frozen=True)
class BroadcastRounds:
    """The whole buffer, from the first place of the layout. With `bruck` this is a k-nomial tree."""

    problem: Problem

    def ring(self, axis: Axis, both_ways: bool) -> list[Round]:
        front, back = np.arange(axis.size), -np.arange((axis.size + 1) // 2 if both_ways else 1)
        return [
            self._round(
                axis, *np.array([way[turn : turn + 2] for way in (front, back) if turn + 1 < len(way)]).T
            )
            for turn in range(axis.size - len(back))
        ]

    def bruck(self, axis: Axis, radices: Sequence[int]) -> list[Round]:
        rounds = []
        for stride, radix, _ in _digits(axis.size, radices):
            reached = np.flatnonzero(np.arange(0, axis.size, stride) % (stride * radix)) * stride
            rounds.append(self._round(axis, reached - reached % (stride * radix), reached))
        return rounds[::-1]

    def double_tree(self, layout: RankLayout) -> list[Round]:
        """Two binary trees with half the buffer each, where one's leaves are the other's inner ranks.

        Needs two slices.
        """
        others, blocks = self.problem.n - 1, self.problem.pattern.block_count
        parent, low, high = np.array([0]), np.array([0]), np.array([others])
        rounds = []
        while len(parent):
            child = low + 2 ** (np.frexp(high - low)[1] - 1)
            src, dst = (
                layout.order[:, np.stack([places, np.where(places > 0, places % others + 1, 0)], axis=1)]
                for places in (parent, child)
            )
            rounds.append(_listed(src, dst, np.array([0, blocks]), blocks, self.problem.size / blocks / 2))
            parent, low, high = np.tile(child, 2), np.append(low, child), np.append(child - 1, high)
            parent, low, high = parent[low < high], low[low < high], high[low < high]
        return rounds

    def scatter_gather(self, axes: Sequence[Axis]) -> list[Round]:
        """A slice for each rank, scattered and then gathered. Needs n slices."""
        n = self.problem.n
        order = axes[0].layout.order
        rounds: list[Round] = []
        for axis in axes:
            # Slices are numbered by the digits in reverse, which makes each rank's holding one run.
            first = (
                np.arange(n)
                .reshape([other.size for other in reversed(axes)])
                .T.reshape(axis.cube.shape[1:])[0]
            )
            run = partial(_listed, chunks=axis.outer, chunk_bytes=self.problem.size / n)
            rounds.insert(0, run(axis.cube[:, 0, :1], axis.cube[:, 0, 1:], first[1:]))
            src, dst, _ = Shifts(axis, tuple(range(1, axis.size)), ()).messages()
            start = np.repeat(np.broadcast_to(first, axis.cube.shape), axis.size - 1)
            lacks = ~np.isin(dst, order[:, : first.shape[1]])
            rounds.append(run(src[lacks], dst[lacks], start[lacks]))
        return rounds

    def _round(self, axis: Axis, src: Ints, dst: Ints) -> Round:
        line, blocks = axis.cube[..., 0], self.problem.pattern.block_count
        return _listed(line[..., src], line[..., dst], 0, blocks, self.problem.size / blocks)


@dataclass(frozen=True)
class AllToAllRounds:
    """AlltoAll. Before an axis, a block is at the rank with its receiver's earlier digits."""

    problem: Problem

    def bruck(self, axis: Axis, radices: Sequence[int]) -> list[Round]:
        """In each round a block travels one digit of its distance along the axis."""
        rounds = [self._round(axis, *digit) for digit in _digits(axis.size, radices)]
        return (
            rounds if self.problem.sizes is None else [sized for r in rounds for sized in self._with_sizes(r)]
        )

    def _round(self, axis: Axis, stride: int, radix: int, shifts: tuple[int, ...]) -> Round:
        size = axis.size
        digit = np.arange(size) // stride % radix
        counts = np.bincount(digit)[1:]
        distance = np.argsort(digit, kind="stable")[size - counts.sum() :]

        def payload(_: int) -> PayloadTable:
            position = self.problem.position_of[axis.cube].astype(np.int64)
            origin = np.arange(size)[:, None] - distance % stride
            # By group, the holder's three digits, distance, the sender's earlier and receiver's later digits.
            sender = position[:, :, origin % size].transpose(0, 2, 4, 3, 1)[:, None, ..., None]
            receiver = position[:, :, (origin + distance) % size][:, :, :, None, :, None]
            which = (digit[distance] - 1).repeat(self.problem.n // size)
            return _shared(self.problem.pattern.block_of(sender, receiver), 1, which, len(shifts))

        return Round(Shifts(axis, shifts, tuple(counts.tolist())), self.problem.size / size, payload)

    def _with_sizes(self, even: Round) -> list[Round]:
        """The round with each block at its own size, less the empty blocks and messages."""
        sizes, (src, dst, _) = self.problem.pattern.block_bytes, even.traffic.messages()
        message, block, _ = even.payload(0).listed()
        weight = np.bincount(message, sizes[block], len(src)).astype(float, copy=False)
        sent = weight > 0

        def payload(_: int) -> Payload:
            message, block, _stop = even.payload(0).listed()
            full = sizes[block] > 0
            return Payload((np.cumsum(sent) - 1)[message[full]], block[full], block[full] + 1)

        return [Round(Pairs(src[sent], dst[sent], weight[sent]), 1.0, payload)] if sent.any() else []


def core_ranks(problem: Problem, layout: RankLayout, core: int) -> tuple[RankLayout, list[Round]]:
    """`core` evenly spaced ranks of each group, and the round that gives the others the whole buffer."""
    leaders = np.arange(core) * problem.n // core
    others = np.setdiff1d(np.arange(problem.n), leaders)
    src = layout.order[:, leaders[np.searchsorted(leaders, others) - 1]]
    handover = _listed(src, layout.order[:, others], 0, problem.n, problem.size / problem.n)
    return RankLayout(layout.order[:, leaders], (core,)), [handover] if len(others) else []
