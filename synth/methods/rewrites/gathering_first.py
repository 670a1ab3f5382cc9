"""A resharding in two phases: every rank of the source gets the whole tensor, and then sends directly."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from synth.methods.baselines.listed import direct_sends
from synth.methods.rewrites.phases import Phase, Pieces, in_turn
from synth.model.blocks import BlockPattern
from synth.model.problem import Problem
from synth.model.resharding import Resharding
from synth.model.schedule import Schedule

_FINENESS = 16  # slices of unequal blocks for each slice of the first phase, to which all cuts are rounded


def gathering_problem(problem: Problem, resharding: Resharding) -> Problem:
    """The first phase of the `resharding` that `problem` poses. It runs among the source's ranks alone."""
    pattern = resharding.gathering_first()[0]
    group = np.array([[problem.network.node(name) for name in pattern.ranks]], np.int32)
    return replace(problem, pattern=pattern.among(pattern.ranks), groups=group)


def gathered_first(problem: Problem, gathering: Schedule) -> Schedule | None:
    """The schedule of `problem` that begins with `gathering`, or None if a direct send has no route."""
    pattern, first = problem.listed, gathering.problem.listed
    assert pattern is not None and first is not None
    position = problem.position_of[gathering.problem.groups[0]]
    held = np.full(problem.n, -1)  # each rank of the source holds one block of the first phase
    held[position[first.holders.members]] = first.holders.block
    carrier = held[pattern.holders.first]
    second = BlockPattern(
        ranks=pattern.ranks,
        lengths=pattern.lengths,
        holders=first.wanters.take(carrier).renumbered(position),
        wanters=pattern.wanters,
        sums=np.zeros(len(pattern), bool),
    )
    sending = direct_sends(replace(problem, pattern=second), second)
    if sending is None:
        return None
    slices = gathering.slices * (_FINENESS if np.ptp(pattern.lengths) else 1)
    blocks = np.arange(len(pattern))
    pieces = Pieces(blocks, np.zeros_like(blocks), np.full_like(blocks, slices), pattern.lengths)
    return in_turn(problem, slices, [Phase(gathering, pieces, carrier), Phase(sending, pieces, blocks)])
