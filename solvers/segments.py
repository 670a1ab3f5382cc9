"""The sizes of a pipeline's segments. Segment k passes stage s in step k + s."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from topologies.support.compiled import Floats, Ints, compiled, offsets

_PEAKS = (2, 3, 5, 8, 12, 20, 32, 64)
_GROWTHS = (1.2, 1.5, 2.0, 3.0, 5.0)
_MOST_POLISHED = 24


class Term(NamedTuple):
    """One term of a step's cost: the most seconds that any resource spends on the stages under way.

    Resource r spends `seconds[i]` on `stage[i]`, for i in `start[r]:start[r + 1]` with rising stages: on the
    whole data if the term is `scaled`, and otherwise on each segment.
    """

    start: Ints
    stage: Ints
    seconds: Floats
    scaled: bool

    @classmethod
    def dense(cls, seconds: Floats) -> "Term":
        """A scaled term, from the `seconds` that each resource (a row) spends in each stage (a column)."""
        uses = [(np.flatnonzero(column), column[column > 0].astype(float)) for column in seconds.T]
        return cls.of(uses, np.ones(len(uses), np.int64), True)

    @classmethod
    def of(cls, uses: Sequence[tuple[Ints, Floats]], turns: Ints, scaled: bool) -> "Term":
        """A term whose stages come in runs: `uses[i]` has the resources and seconds of `turns[i]` stages."""
        resource, seconds = map(np.concatenate, zip(*uses, strict=True))
        use = np.repeat(np.arange(len(uses)), [len(resources) for resources, _ in uses])
        # Of resources that are used alike, one stands for all.
        marks = np.bincount(resource, seconds * (1 + np.random.default_rng(0).random(len(uses)))[use])
        distinct = np.zeros(len(marks), bool)
        distinct[np.unique(np.rint(marks / (marks.max(initial=0) or 1) * 1e12), return_index=True)[1]] = True
        kept = np.flatnonzero(distinct[resource] & (seconds > 0))
        kept = kept[np.argsort(resource[kept], kind="stable")]
        repeats = turns[use[kept]]
        kept, starts = np.repeat(kept, repeats), offsets(repeats)
        stage = offsets(turns)[use[kept]] + np.arange(len(kept)) - np.repeat(starts[:-1], repeats)
        return cls(offsets(np.unique(resource[kept], return_counts=True)[1]), stage, seconds[kept], scaled)


def pipeline_loads(latency: Floats, terms: Sequence[Term], sizes: Sequence[int]) -> list[Floats]:
    """For segments of these `sizes`, each step's longest `latency`, and then its peak of each of `terms`."""
    shares = np.array(sizes, float) / sum(sizes)
    peaks = (
        _peaks(start, stage, seconds, shares if scaled else np.ones(len(sizes)), len(latency))
        for start, stage, seconds, scaled in terms
    )
    return [_window_peaks(latency, len(sizes)), *peaks]


def best_segments(score: Callable[[Sequence[int]], float], most: int) -> tuple[int, ...]:
    """The whole-number sizes of at most `most` segments, with the lowest `score` that the search finds.

    Segments grow, stay level and shrink: small ones fill and drain the pipeline, large ones save steps.
    """
    scored = cache(lambda sizes: score(sizes) if len(sizes) <= most else math.inf)
    best: tuple[int, ...] = (1,)
    for ramp, peak in _ramps():
        last, count = math.inf, 1
        while (now := scored(sizes := ramp + (peak,) * count + ramp[::-1])) < last or count < 3:
            best = min(best, sizes, key=scored)
            last, count = now, max(count + 1, count * 4 // 3)
    while 1 < len(best) <= _MOST_POLISHED:
        nudged = min(_nudges(best), key=scored)
        if scored(nudged) >= scored(best) * (1 - 1e-5):
            break
        best = nudged
    return best


def _ramps() -> Iterator[tuple[tuple[int, ...], int]]:
    """Pairs of the rising sizes that fill a pipeline, and the level size that they lead up to."""
    yield (), 1
    for peak in _PEAKS:
        lengths = {math.ceil(math.log(peak, growth)) for growth in _GROWTHS}
        for length in sorted(lengths):
            yield tuple(round(peak ** (i / length)) for i in range(length)), peak


def _nudges(sizes: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Each way to make one of the `sizes` larger or smaller by 1. A size of 1 is dropped instead."""
    for i, size in enumerate(sizes):
        for changed in ((size + 1,), (size - 1,) if size > 1 else ()):
            yield sizes[:i] + changed + sizes[i + 1 :]


def _window_peaks(latency: Floats, width: int) -> Floats:
    """For each step, the longest latency among the `width` stages that end with that step."""
    peaks, covered = np.append(latency, np.zeros(width - 1)), 1
    while covered < width:
        shift = min(covered, width - covered)
        peaks[shift:] = np.maximum(peaks[shift:], peaks[:-shift])
        covered += shift
    return peaks


@compiled
def _peaks(start: Ints, stage: Ints, seconds: Floats, shares: Floats, stages: int) -> Floats:
    peak, busy = np.zeros(stages + len(shares)), np.zeros(stages + len(shares))
    for resource in range(len(start) - 1):
        for i in range(start[resource], start[resource + 1]):
            later = busy[stage[i] :]
            for k in range(len(shares)):
                later[k] += seconds[i] * shares[k]
        for step in range(stage[start[resource]], stage[start[resource + 1] - 1] + len(shares)):
            peak[step], busy[step] = max(peak[step], busy[step]), 0.0
    return peak[:-1]
