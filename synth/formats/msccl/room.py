"""Refuse, from counts alone, a schedule that cannot fit however it is laid out."""

import numpy as np

from synth.checks.msccl.judge import MAX_CHUNK_STEPS, MAX_THREADBLOCKS
from synth.checks.msccl.runtimes import MAX_CHILDREN, MAX_COUNT, MAX_ELEMENTS, MAX_OFFSET, RUNTIMES
from synth.model.messages import COPY, OPERATION, RECEIVER, SENDER, STEP, message_table
from synth.model.moves import piece_cuts
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from topologies.support.compiled import Ints, spans
from topologies.support.errors import InputError

MAX_STEPS = 2**20  # as many as 256 GPUs can load

_FEWER = "export with fewer --slices, or synthesize with a lower --max-slices or --max-steps"
_SIMPLER = "synthesize with --method ring, or for fewer ranks (--groups)"


def way_out(slices: int) -> str:
    return _FEWER if slices > 1 else _SIMPLER


def require_cuttable(schedule: Schedule) -> None:
    """Limits that no number of slices changes."""
    problem = schedule.problem
    if problem.listed:
        raise InputError(
            f"MSCCL XML describes the built-in collectives, a limit that rules out a {problem.collective}"
        )
    if problem.sizes is not None:
        raise InputError("MSCCL XML has equal chunks, a limit that rules out alltoallv: synthesize alltoall")
    _require("GPUs", problem.n, MAX_CHILDREN, "synthesize for fewer ranks (--groups)")
    moved = np.diff(np.searchsorted(piece_cuts(schedule), schedule.ranges)).sum()
    _require(
        "chunk moves to be verified", moved, MAX_CHUNK_STEPS // 2, "synthesize with a lower --max-slices"
    )


def require_offsets(problem: Problem, slices: int) -> None:
    _require("chunks in a buffer", problem.pattern.buffer_blocks * slices, MAX_OFFSET + 1, way_out(slices))


def require_room(schedule: Schedule, group: int, runtime: str) -> None:
    """For a schedule as it was recut. Dependencies and local copies only add to these counts."""
    n, remedy = schedule.problem.n, way_out(schedule.slices)
    pair, chunks = _runs(schedule, group)
    steps = np.bincount(pair, -(-chunks // MAX_COUNT), n * n).reshape(n, n)
    steps = np.hstack([steps, steps.T])  # of each GPU, for each peer and direction
    blocks = {name: np.ceil(steps / one.steps).sum(axis=1) for name, one in RUNTIMES.items()}
    elements = 1 + n + steps.sum(axis=1) + blocks[runtime]
    _require("XML elements for one GPU", elements.max(), MAX_ELEMENTS, remedy)
    _require("steps on all GPUs to be verified", steps.sum(), MAX_STEPS, remedy)
    _require("threadblocks to be verified", blocks[runtime].sum(), MAX_THREADBLOCKS, remedy)
    _require("chunk moves to be verified", chunks.sum(), MAX_CHUNK_STEPS // 2, remedy)
    roomy = [name for name, one in RUNTIMES.items() if blocks[name].max() <= one.threadblocks]
    remedy = "; or ".join([*(f"try --runtime {name}" for name in roomy), remedy])
    _require("threadblocks on one GPU", blocks[runtime].max(), RUNTIMES[runtime].threadblocks, remedy)


def _runs(schedule: Schedule, group: int) -> tuple[Ints, Ints]:
    """Each run of chunks that a pair moves in one step: sender × n + receiver, and its length."""
    problem = schedule.problem
    sent = message_table(schedule)
    transfer = np.repeat(np.arange(len(schedule.way)), np.diff(sent.start))
    own = np.isin(sent.table[:, SENDER], problem.groups[group])
    table, transfer = sent.table[own].astype(np.int64), transfer[own]
    pair = problem.position_of[table[:, SENDER]] * problem.n + problem.position_of[table[:, RECEIVER]]
    counts = np.diff(schedule.range_start)[transfer]
    key = np.repeat((2 * table[:, STEP] + (table[:, OPERATION] != COPY)) * problem.n**2 + pair, counts)
    start, stop = schedule.ranges[spans(schedule.range_start[transfer], counts)].T
    order = np.lexsort((start, key))
    key, start, stop = key[order], start[order], stop[order]
    first = np.flatnonzero((np.diff(key, prepend=-1) != 0) | (start != np.roll(stop, 1)))
    return key[first] % problem.n**2, np.add.reduceat(stop - start, first)


def _require(what: str, count: float, limit: int, remedy: str) -> None:
    if count > limit:
        raise InputError(
            f"the schedule cannot be exported: it needs at least {count:,.0f} {what}, "
            f"past the limit of {limit:,}. To fix it, {remedy}"
        )
