"""Recognize a list of blocks as a built-in collective, which has textbook algorithms and sharper bounds.

Blocks with the same ends are pieces of one block: whatever schedule moves that moves them, at the same cost.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from synth.model.blocks import BlockPattern
from synth.model.collective import Collective
from synth.model.moves import assemble, moves_of
from synth.model.pattern import Pattern
from synth.model.problem import Problem, separated
from synth.model.schedule import Schedule
from topologies.support.compiled import Floats, Ints, spans

_WHOLE = -1  # in place of a block's number: it is cut like the whole buffer of an AllReduce


class Equivalent(NamedTuple):
    """The pattern's block `listed[i]` travels with block `block[i]` of the built-in `problem`.

    It does so in every group or, where the pattern itself has been split into groups, in `group[i]`.
    """

    problem: Problem
    listed: Ints
    block: Ints
    group: Ints | None = None

    @property
    def stretch(self) -> int:
        """The pattern's slices for each of the built-in collective's."""
        return self.problem.pattern.block_count if self.block[0] == _WHOLE else 1

    def translated(self, schedule: Schedule, problem: Problem) -> Schedule:
        """A schedule of the built-in collective, as one of the pattern's own `problem`."""
        blocks, slices = self.problem.pattern.block_count // self.stretch, schedule.slices * self.stretch
        moves = moves_of(schedule).cut_every(slices)
        keys, key = np.maximum(self.block, 0), moves.start // slices
        if self.group is not None:
            keys, key = keys + self.group * blocks, key + moves.groups(schedule) * np.int64(blocks)
        order = np.argsort(keys, kind="stable")
        first, beyond = (np.searchsorted(keys[order], key, side) for side in ("left", "right"))
        moves, listed = moves.repeat(beyond - first), self.listed[order[spans(first, beyond - first)]]
        shift = (listed - moves.start // slices) * slices
        moves = moves._replace(start=moves.start + shift, stop=moves.stop + shift)
        return assemble(problem, slices, schedule.ways, moves.take(np.argsort(moves.start, kind="stable")))


class _Match(NamedTuple):
    collective: Collective
    size: float
    block: Ints
    sizes: Floats | None = None
    root: int = 0

    def problem(self, like: Problem, groups: Ints) -> Problem:
        pattern = Pattern(self.collective, groups.shape[1], self.size, self.sizes, self.root)
        return replace(like, pattern=pattern, groups=groups)


_KNOWN: WeakKeyDictionary[Problem, Equivalent | None] = WeakKeyDictionary()


def equivalent(problem: Problem) -> Equivalent | None:
    """The built-in collective in the same groups, whose schedules and bounds are those of this problem."""
    if problem.listed is None:
        return None
    if problem not in _KNOWN:
        moving = problem.listed.moving
        match = _match(problem.listed.take(moving)) if len(moving) else None
        _KNOWN[problem] = match and Equivalent(match.problem(problem, problem.groups), moving, match.block)
    return _KNOWN[problem]


def plainest(problem: Problem) -> Problem:
    """The built-in collective that a problem amounts to, or else the problem itself."""
    return found.problem if (found := equivalent(problem)) else problem


def evened(problem: Problem) -> Equivalent | None:
    """The AllGather or ReduceScatter that a problem would be if its ranks' blocks were of one size."""
    if problem.listed is None or not len(moving := problem.listed.moving) or equivalent(problem):
        return None
    match = _match(problem.listed.take(moving), evening=True)
    found = match and match.problem(problem, problem.groups)
    return Equivalent(found, moving, match.block) if match and found and not separated(found) else None


def in_groups(problem: Problem) -> Equivalent | None:
    """One built-in collective in smaller groups. Its bound is too high, since other ranks may relay here."""
    from scipy.sparse import csgraph, csr_array

    if problem.listed is None or len(problem.groups) > 1 or not len(moving := problem.listed.moving):
        return None
    pattern = problem.listed.take(moving)
    ends = pattern.holders, pattern.wanters
    tails, heads = (
        np.concatenate(side)
        for side in zip(*((ends[0].first[e.block], e.members) for e in ends), strict=True)
    )
    part = csgraph.connected_components(csr_array((np.ones(len(tails)), (tails, heads)), (pattern.n,) * 2))[1]
    parts, group = np.unique(part[ends[0].first], return_inverse=True)
    members = [np.flatnonzero(part == one) for one in parts]
    if len({len(one) for one in members}) > 1 or len(members[0]) == problem.n:
        return None
    block, first = np.empty(len(moving), np.int64), None
    for number, positions in enumerate(members):
        own = np.flatnonzero(group == number)
        match = _match(pattern.take(own).among([pattern.ranks[p] for p in positions]))
        if match is None or not _alike(match, first := first or match):
            return None
        block[own] = match.block
    assert first is not None
    found = first.problem(problem, problem.groups[0][np.array(members)])
    block[:] = _WHOLE if (block == _WHOLE).any() else block
    return None if separated(found) else Equivalent(found, moving, block, group)


def _alike(a: _Match, b: _Match) -> bool:
    same_sizes = a.sizes is None or b.sizes is None or np.array_equal(a.sizes, b.sizes)
    return (
        (a.collective, a.root) == (b.collective, b.root) and _equal(np.array([a.size, b.size])) and same_sizes
    )


def _equal(sizes: Floats) -> bool:
    return bool(sizes.min() >= sizes.max() * (1 - 1e-12))


def _match(pattern: BlockPattern, evening: bool = False) -> _Match | None:
    """Somebody lacks each of the blocks."""
    n, holders, lacking, lengths = pattern.n, pattern.holders, pattern.lacking, pattern.lengths
    if (holders.counts == 1).all():
        if (lacking.counts == n - 1).all() and (
            found := _by_owner(pattern, holders.first, Collective.BROADCAST, Collective.ALLGATHER, evening)
        ):
            return found
        if (lacking.counts == 1).all():
            block = holders.first * n + lacking.first
            sizes = np.bincount(block, lengths, n * n).reshape(n, n).astype(float)
            if _equal(apart := sizes[~np.eye(n, dtype=bool)]):
                return _Match(Collective.ALLTOALL, float(apart.min() * n), block)
            return _Match(Collective.ALLTOALLV, float(sizes.sum(axis=1).max()), block, sizes)
    elif pattern.sums.all() and (holders.counts == n).all():
        if (lacking.counts == 1).all():
            return _by_owner(pattern, lacking.first, Collective.REDUCE, Collective.REDUCESCATTER, evening)
        if (lacking.counts == n).all():
            dealt = len(lengths) % n == 0 and _equal(lengths)
            block = np.arange(len(lengths)) % n if dealt else np.full(len(lengths), _WHOLE)
            return _Match(Collective.ALLREDUCE, float(lengths.sum()), block)
    return None


def _by_owner(
    pattern: BlockPattern, owner: Ints, rooted: Collective, even: Collective, evening: bool
) -> _Match | None:
    owned = np.bincount(owner, pattern.lengths, pattern.n).astype(float)
    if (owner == owner[0]).all():
        return _Match(rooted, float(owned.sum()), np.zeros_like(owner), root=int(owner[0]))
    return _Match(even, float(owned.mean() * pattern.n), owner) if evening or _equal(owned) else None
