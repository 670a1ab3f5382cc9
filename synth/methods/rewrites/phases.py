"""Schedules of other problems, run one after another on the same data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.model.moves import Moves, assemble, moves_of
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.ways import Ways
from topologies.support.compiled import Floats, Ints, spans


class Pieces(NamedTuple):
    """Piece i is the slices `start[i]:stop[i]` of the problem's block `block[i]`, and has `size[i]` bytes."""

    block: Ints
    start: Ints
    stop: Ints
    size: Floats


class Phase(NamedTuple):
    """A `schedule` whose block `carrier[i]` holds piece i. A block's `pieces` lie end to end in it."""

    schedule: Schedule
    pieces: Pieces
    carrier: Ints


def in_turn(problem: Problem, slices: int, phases: Sequence[Phase]) -> Schedule:
    """The schedule of `problem` with this many `slices` that runs the `phases` one after another."""
    parts, steps, ways = [], 0, 0
    for phase in phases:
        moves = _recut(phase, slices)
        parts.append(moves._replace(step=moves.step + steps, way=moves.way + ways))
        steps, ways = steps + len(phase.schedule), ways + len(phase.schedule.ways)
    moves = Moves._make(map(np.concatenate, zip(*parts, strict=True)))
    return assemble(problem, slices, Ways.concatenate([phase.schedule.ways for phase in phases]), moves)


def _recut(phase: Phase, slices: int) -> Moves:
    """The moves of a `phase`, as moves of the problem's own chunks. Cuts are rounded to whole `slices`."""
    schedule, order = phase.schedule, np.argsort(phase.carrier, kind="stable")
    carrier, (block, start, stop, size) = phase.carrier[order], (column[order] for column in phase.pieces)
    # A place is a carrier's number plus a fraction of it.
    whole, before = np.bincount(carrier, size)[carrier], np.cumsum(size) - size
    length = size / whole
    begins = carrier + (before - before[np.searchsorted(carrier, carrier)]) / whole
    moves = moves_of(schedule).cut_every(schedule.slices)
    first = np.maximum(np.searchsorted(begins, moves.start / schedule.slices, "right") - 1, 0)
    counts = np.maximum(np.searchsorted(begins, moves.stop / schedule.slices) - first, 0)
    piece, moves = spans(first, counts), moves.repeat(counts)

    def cut(chunk: Ints) -> Ints:
        fraction = np.clip((chunk / schedule.slices - begins[piece]) / length[piece], 0, 1)
        within = np.rint(fraction * (stop - start)[piece]).astype(np.int64)
        return np.asarray(block[piece] * slices + start[piece] + within, np.int64)

    moves = moves._replace(start=cut(moves.start), stop=cut(moves.stop))
    return moves.take(moves.start < moves.stop)
