"""Play a job through random faults, event by event, as a check on the formula."""

import heapq
import math

import numpy as np

from synth.resilience.goodput.formula import Process

_EVENTS = 40_000
_BATCHES = 20


def played(process: Process, interval: float, seed: int) -> tuple[float, float]:
    """Checkpointed work, in healthy seconds for each second, and its standard error."""
    if not process.interruptions:
        return 1 / (1 + process.checkpoint / interval), 0.0
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential(1 / process.interruptions, _EVENTS + 1))
    rates = np.append(process.rates, process.other)
    kinds = rng.choice(len(rates), _EVENTS, p=rates / rates.sum())
    repaired = times[:-1] + rng.exponential(process.repair, _EVENTS)
    speeds, work = process.speeds.tolist(), []
    faults = [(1.0, math.inf)]  # a heap of (speed, time of repair), with the healthy network at the bottom
    stopped_until = 0.0
    columns = (column.tolist() for column in (times[:-1], times[1:], kinds, repaired))
    for now, following, kind, until in zip(*columns, strict=True):
        delay = process.restart
        if kind < len(speeds) and speeds[kind]:
            heapq.heappush(faults, (speeds[kind], until))
            if now >= stopped_until:
                delay += process.switch
        elif kind < len(speeds):
            stopped_until = max(stopped_until, until)
        work.append(_saved(faults, max(now, stopped_until) + delay, following, interval, process.checkpoint))
    # The first batch starts with nothing broken, so it is left out.
    done, lasted = (np.reshape(column, (_BATCHES, -1)).sum(axis=1)[1:] for column in (work, np.diff(times)))
    mean = done.sum() / lasted.sum()
    return float(mean), float(np.std(done - mean * lasted, ddof=1) / lasted.mean() / math.sqrt(len(done)))


def _saved(
    faults: list[tuple[float, float]], start: float, stop: float, interval: float, pause: float
) -> float:
    """The work of the whole intervals between `start` and `stop`, each followed by a checkpoint's `pause`."""

    def working(seconds: float) -> float:
        whole, part = divmod(seconds, interval + pause)
        return whole * interval + min(part, interval)

    end = start + (stop - start) // (interval + pause) * (interval + pause)
    work, now = 0.0, start
    while now < end:
        speed, until = faults[0]
        if until > now:
            work += speed * (working(min(until, end) - start) - working(now - start))
            now = min(until, end)
        if until <= now:
            heapq.heappop(faults)
    return work
