"""A schedule from the payloads of its steps. Its ranges can take gigabytes, so they are written once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from synth.methods.baselines.rounds import Axis, Payload, PayloadTable
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.model.ways import Ways
from topologies.support.compiled import Ints, compiled, offsets


class Step(NamedTuple):
    """Message m takes the way `way[m]`. Of the messages that share a switch tree, all but one have -1."""

    payload: Payload | PayloadTable
    way: Ints
    reduces: bool


class _Sorted(NamedTuple):
    """Transfer t carries `start[i]:last[i] + 1` for each i in `low[t]:high[t]`, in rising order."""

    way: Ints
    low: Ints
    high: Ints
    start: Ints
    last: Ints


def schedule_of(
    problem: Problem, slices: int, ways: Ways, steps: Sequence[Step], axes: Sequence[Axis]
) -> Schedule:
    """The steps that are not empty. `axes` are those along which they send."""
    chunks = problem.pattern.block_count * slices
    whole = (_is_whole(step.payload, chunks) for step in steps if isinstance(step.payload, Payload))
    number = _digit_reversal(problem, axes) if axes and problem.pattern.summed_to_all and all(whole) else None
    parts = [_sorted(step, chunks, number) for step in steps]
    counts = np.array([len(part.way) for part in parts], np.int64)
    step_start = offsets(counts)
    # Memory that is never written to costs nothing, so there is room for ranges that do not join at all.
    ranges = np.empty((sum(int(part.high.sum() - part.low.sum()) for part in parts), 2), np.int64)
    range_start = np.zeros(step_start[-1] + 1, np.int64)
    for part, first in zip(parts, step_start, strict=False):
        _join(part.low, part.high, part.start, part.last, range_start[first:], ranges)
    way = np.concatenate([np.empty(0, np.int32), *(part.way for part in parts)], dtype=np.int32)
    reduces = np.array([step.reduces for step in steps], bool).repeat(counts)
    return Schedule(
        problem, slices, ways, np.unique(step_start), way, reduces, range_start, ranges[: range_start[-1]]
    )


def _is_whole(payload: Payload, chunks: int) -> bool:
    return bool((payload.stop - payload.start == chunks).all())


def _digit_reversal(problem: Problem, axes: Sequence[Axis]) -> Ints | None:
    """New numbers for an AllReduce's blocks, by which those that a rank holds before an axis are a run."""
    cuts = sorted({1, problem.n, *(axis.outer for axis in axes)})
    order = axes[-1].layout.order[0]
    if len(order) < problem.n or any(high % low for low, high in pairwise(cuts)):
        return None
    radices = [high // low for low, high in pairwise(cuts)]
    number = np.empty(problem.n, np.int64)
    number[problem.position_of[order]] = np.arange(problem.n).reshape(radices[::-1]).T.ravel()
    return number


def _sorted(step: Step, chunks: int, number: Ints | None) -> _Sorted:
    payload = step.payload
    start: Ints
    last: Ints
    if isinstance(payload, Payload):
        order = np.argsort(payload.message * np.int64(chunks) + payload.start, kind="stable")
        start, last = payload.start[order].astype(np.int64), payload.stop[order].astype(np.int64) - 1
        bounds = offsets(np.bincount(payload.message, minlength=len(step.way)))
        low, high = bounds[:-1], bounds[1:]
    else:
        table = payload.chunks if number is None else number[payload.chunks]
        table = np.add(table, payload.which * chunks, dtype=np.int64, order="C")
        table.sort(axis=1)
        table -= payload.which * chunks
        bounds = offsets(np.bincount(payload.which, minlength=payload.each))
        low, high = (
            (payload.row[:, None] * table.shape[1] + ends).ravel() for ends in (bounds[:-1], bounds[1:])
        )
        start = last = table.ravel()
    sent = np.flatnonzero((step.way >= 0) & (low < high))
    sent = sent[np.argsort(step.way[sent], kind="stable")]
    return _Sorted(step.way[sent], low[sent], high[sent], start, last)


@compiled
def _join(low: Ints, high: Ints, start: Ints, last: Ints, range_start: Ints, ranges: Ints) -> None:
    """Write each transfer's ranges from `range_start[0]` on, joining those that meet."""
    at = range_start[0]
    for t in range(len(low)):
        stop = -1
        for i in range(low[t], high[t]):
            if start[i] != stop:
                ranges[at, 0] = start[i]
                at += 1
            ranges[at - 1, 1] = stop = last[i] + 1
        range_start[t + 1] = at
