"""Plans: all that happens to one chunk. A schedule is a mixture of plans for each demand."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from synth.model.moves import moves_of, piece_cuts
from synth.model.pattern import NOBODY
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from topologies.support.compiled import Floats, Ints

Route = tuple[int, ...]
Way = tuple[Route, ...]  # one route, or those of a switch tree


class PlanMove(NamedTuple):
    """A chunk takes a way in one step."""

    step: int
    routes: Way
    reduces: bool


ChunkPlan = tuple[PlanMove, ...]
DemandPlan = tuple[int, ChunkPlan]  # a demand, and a plan for it


class Demands:
    """The data that must move: each block of each group, or for AllReduce each group's whole buffer.

    Demand d belongs to position `owner[d]` of group `group[d]`; in an AlltoAll it goes to `target[d]`. It is
    the `span` blocks from `block[d]` on.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, pattern = problem, problem.pattern
        self.span = pattern.block_count if pattern.summed_to_all else 1
        blocks = np.arange(0, pattern.block_count, self.span)
        if pattern.unicast:
            wanter = pattern.wanter(blocks)
            blocks = blocks[(wanter != NOBODY) & (wanter != pattern.holder(blocks))]
        self.group: Ints = np.repeat(np.arange(len(problem.groups)), len(blocks))
        self.block: Ints = np.tile(blocks, len(problem.groups))
        self.owner, self.target = pattern.owner(self.block), pattern.wanter(self.block)
        self.bytes: Floats = pattern.block_bytes[self.block] * self.span

    def __len__(self) -> int:
        return len(self.block)

    @cached_property
    def at(self) -> Ints:
        """The demand of each group and block, or -1."""
        table = np.full((len(self.problem.groups), self.problem.pattern.block_count), -1)
        table[self.group[:, None], self.block[:, None] + np.arange(self.span)] = np.arange(len(self))[:, None]
        return table

    def images(self, nodes: Ints) -> Ints:
        """What an automorphism makes of each demand."""
        problem, members = self.problem, nodes[self.problem.groups]
        block = problem.pattern.moved(self.block, self.group, problem.position_of[members])
        return self.at[problem.group_of[members[self.group, 0]], block]

    def plans(self, schedule: Schedule, most_moves: int) -> list[DemandPlan]:
        """A plan for each piece of a schedule, or none at all if they would have too many moves."""
        cuts = piece_cuts(schedule)
        if np.diff(np.searchsorted(cuts, schedule.ranges)).sum() > most_moves:
            return []
        moves = moves_of(schedule)
        listed = [
            PlanMove(int(step), tuple(map(tuple, schedule.ways.routes(way))), bool(reduces))
            for step, way, reduces, _, _ in zip(*moves, strict=True)
        ]
        move, piece = moves.pieces(cuts)
        demand = self.at[moves.groups(schedule)[move], cuts[piece] // schedule.slices]
        plans: dict[tuple[int, int], list[PlanMove]] = defaultdict(list)
        for d, p, m in np.column_stack([demand, piece, move])[demand >= 0].tolist():
            plans[d, p].append(listed[m])
        return [(d, tuple(sorted(plan))) for (d, _), plan in plans.items()]
