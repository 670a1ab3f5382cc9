"""Which process is which rank, and where a schedule's chunks lie in tensors of any length."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from synth.model.blocks import BlockPattern
from synth.model.collective import Listed, Who
from synth.model.pattern import Pattern
from synth.model.problem import Problem
from topologies.support.compiled import Ints, spans
from topologies.support.errors import InputError, quoted

Span = tuple[int, int]  # half-open, in elements
Splits = Sequence[Sequence[int]] | Sequence[int] | np.ndarray


def members(problem: Problem) -> Ints:
    """The node that each process stands for: the ranks of all groups, in the network's order."""
    return np.sort(problem.groups, axis=None)


def require_processes(problem: Problem, processes: int) -> None:
    """Raise `InputError` unless there are as many `processes` as `problem` has ranks."""
    if processes != problem.groups.size:
        raise InputError(f"the schedule has {problem.groups.size} ranks, and there are {processes} processes")


def team(problem: Problem, process: int) -> list[int]:
    """The process at each position of this process's group."""
    nodes = members(problem)
    return np.searchsorted(nodes, problem.groups[problem.group_of[nodes[process]]]).tolist()


def _dealt(rows: int, blocks: int) -> list[int]:
    """`rows` cut into so many `blocks` as by `torch.tensor_split`: the first ones take the remainder."""
    each, remainder = divmod(rows, blocks)
    return [each + 1] * remainder + [each] * (blocks - remainder)


def _block_rows(problem: Problem, rows: int) -> list[int]:
    """The rows in each block, where every rank gives `rows`."""
    pattern, n = problem.pattern, problem.n
    if pattern.held_by is Who.COLUMN or pattern.buffer_blocks == 1:
        return [rows] * pattern.block_count
    return _dealt(rows, n) * (pattern.block_count // n)


def rows_of_blocks(
    problem: Problem, position: int, given: int, row_bytes: int, splits: Splits | None
) -> list[int]:
    """The rows in each block, where `position` gives `given` rows of `row_bytes`. `splits` is the user's."""
    if problem.listed:
        return _listed_rows(problem, problem.listed, position, given, row_bytes, splits)
    if problem.sizes is None:
        if splits is not None:
            raise InputError(f"splits is for alltoallv, not {problem.collective}")
        return _block_rows(problem, given)
    if splits is None and (not row_bytes or np.any(problem.sizes % row_bytes)):
        raise InputError(f"the schedule's sizes are not whole rows of {row_bytes} bytes: give splits")
    rows = _split_rows(problem, problem.sizes / row_bytes if splits is None else splits)
    if (sent := sum(rows[position * problem.n :][: problem.n])) != given:
        raise InputError(f"the tensor has {given} rows, and position {position} sends {sent}: see splits")
    return rows


def _listed_rows(
    problem: Problem, pattern: BlockPattern, position: int, given: int, row_bytes: int, splits: Splits | None
) -> list[int]:
    """Gather, scatter and sendrecv take their lengths from the tensor, unless there are `splits`."""
    kind, held = problem.collective, pattern.holders.blocks_of(position)
    if splits is None and not (kind.takes_sizes or kind is Listed.PATTERN):
        return _dealt(given, len(pattern)) if kind is Listed.SCATTER else [given] * len(pattern)
    if splits is None and (not row_bytes or np.any(pattern.lengths % row_bytes)):
        raise InputError(f"the schedule's sizes are not whole rows of {row_bytes} bytes: give splits")
    rows = _whole_rows(pattern.lengths / row_bytes if splits is None else splits, (len(pattern),))
    if rows is None:
        raise InputError(
            f"splits: {quoted(splits)} is not a list of whole rows for the {len(pattern)} blocks"
        )
    for block in np.flatnonzero((rows > 0) & (pattern.lengths == 0)):
        raise InputError(f"splits[{block}] is not 0, and the schedule was made for an empty block there")
    if len(held) and rows[held].sum() != given:
        raise InputError(
            f"the tensor has {given} rows, and position {position} holds {rows[held].sum()}: see splits"
        )
    return list(rows.tolist())


def _whole_rows(splits: Splits, shape: tuple[int, ...]) -> Ints | None:
    try:
        rows = np.asarray(splits, float)
    except (TypeError, ValueError):
        return None
    return rows.astype(np.int64) if rows.shape == shape and ((rows >= 0) & (rows % 1 == 0)).all() else None


def direct_pairs(pattern: BlockPattern) -> tuple[Ints, Ints, Ints]:
    """The block, holder and wanter of each direct send, in order of blocks. A holder serves itself."""
    holders, wanters = pattern.holders, pattern.wanters
    counts = np.where(pattern.sums, holders.counts, 1)[wanters.block]
    turn = np.where(pattern.sums[wanters.block], 0, np.arange(len(counts)) % holders.counts[wanters.block])
    holder, block, wanter = (
        holders.members[spans(holders.start[wanters.block] + turn, counts)],
        wanters.block.repeat(counts),
        wanters.members.repeat(counts),
    )
    return (
        block,
        np.where(wanters.within(holders).repeat(counts) & ~pattern.sums[block], wanter, holder),
        wanter,
    )


def _split_rows(problem: Problem, splits: Splits) -> list[int]:
    """The rows in each block of an alltoallv, from the user's matrix."""
    assert problem.sizes is not None
    if (matrix := _whole_rows(splits, problem.sizes.shape)) is None:
        raise InputError(f"splits: {quoted(splits)} is not a {problem.n} x {problem.n} matrix of whole rows")
    unsent = (matrix > 0) & (problem.sizes == 0) & ~np.eye(problem.n, dtype=bool)
    if unsent.any():
        s, d = np.argwhere(unsent)[0]
        raise InputError(f"splits[{s}][{d}] is not 0, and the schedule was made for an empty block there")
    return matrix.ravel().tolist()


class TensorLayout:
    """A group's blocks, laid end to end. A chunk is as near an equal share of its block as elements allow.

    Each block may first be cut into `segments`, each of which has all the block's chunks.
    """

    def __init__(self, pattern: Pattern, slices: int, lengths: Sequence[int], segments: int = 1) -> None:
        self.segments = segments
        self._pattern, self._slices = pattern, slices
        self._lengths, self._starts = lengths, [0, *accumulate(lengths)]

    def spans(self, ranges: Iterable[Sequence[int]], segment: int) -> list[Span]:
        """A segment's elements in ranges of chunks, as spans that are not empty and lie within one block."""
        elements, slices = [], self._slices
        for first, last in ranges:
            for block in range(first // slices, (last - 1) // slices + 1):
                start, stop = (
                    self._element(block, segment * slices + min(max(chunk - block * slices, 0), slices))
                    for chunk in (first, last)
                )
                if start < stop:
                    elements.append((start, stop))
        return elements

    def given(self, position: int) -> Span:
        """What a position brings. In a broadcast that is only room for the result, but at the root."""
        if self._pattern.summed or self._pattern.interchangeable:
            return 0, self._starts[-1]
        count = self._pattern.block_count // self._pattern.n
        return self._blocks(position * count, count)

    def held(self, position: int) -> list[Span]:
        """What a position's input has, in order."""
        if isinstance(self._pattern, BlockPattern):
            return [self._blocks(block, 1) for block in self._pattern.holders.blocks_of(position)]
        return [self.given(position)]

    def wanted(self, position: int) -> list[Span]:
        """What a position takes away, in order."""
        if isinstance(self._pattern, BlockPattern):
            return [self._blocks(block, 1) for block in self._pattern.wanters.blocks_of(position)]
        if self._pattern.wanted_by is Who.ROOT and position != self._pattern.root:
            return []
        if self._pattern.to_all or self._pattern.interchangeable:
            return [(0, self._starts[-1])]
        return [
            self._blocks(block, 1) for block in range(position, self._pattern.block_count, self._pattern.n)
        ]

    def _blocks(self, first: int, count: int) -> Span:
        return self._starts[first], self._starts[first + count]

    def _element(self, block: int, shares: int) -> int:
        return self._starts[block] + self._lengths[block] * shares // (self._slices * self.segments)
