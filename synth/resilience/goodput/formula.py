"""A job under random faults, and its goodput in closed form. Times are seconds, and rates per second."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import lambertw

from topologies.support.compiled import Floats


@dataclass(frozen=True, eq=False)
class Process:
    """Faults of kind i arrive at `rates[i]`, last `repair` on average, and leave the job `speeds[i]`.

    A speed is iterations per second over the healthy job's, and 0 stops the job. The worst fault sets the
    speed. Every fault, and every one of the `other` interruptions, sends a running job back to its last
    checkpoint, through `restart`; a fault that it runs on with adds `switch` to that.
    """

    rates: Floats
    speeds: Floats
    other: float
    repair: float
    restart: float
    switch: float
    checkpoint: float

    @property
    def interruptions(self) -> float:
        return float(self.rates.sum()) + self.other


def best_interval(process: Process) -> float:
    """The work between checkpoints that saves the most. Young's √(2 × checkpoint / rate) approximates it."""
    rate = process.interruptions
    if not rate:
        return math.inf
    if (risk := rate * process.checkpoint) < 1e-9:  # too near the branch point of W
        return math.sqrt(2 * process.checkpoint / rate)
    return float(1 + lambertw(-math.exp(-1 - risk)).real) / rate


def saved_share(process: Process, interval: float) -> float:
    """The share of all time that goes into work which reaches a checkpoint."""
    rate = process.interruptions
    if not rate:
        return 1 / (1 + process.checkpoint / interval)
    stopping = float(process.rates[process.speeds == 0].sum())
    switching = (process.rates.sum() - stopping) / rate
    restarted = math.exp(-rate * process.restart) * (1 + switching * math.expm1(-rate * process.switch))
    # A run that has restarted completes a geometric number of intervals before the next interruption.
    risk = rate * (interval + process.checkpoint)
    completed = math.exp(-risk) / -math.expm1(-risk)
    return float(math.exp(-stopping * process.repair) * restarted * rate * interval * completed)


def mean_speed(process: Process) -> float:
    """The speed while the job runs. The faults of a kind under repair are Poisson with mean rate × repair."""
    running = np.flatnonzero(process.speeds)
    slowest_first = running[np.argsort(process.speeds[running])]
    none_yet = np.exp(-process.repair * np.cumsum(np.append(0, process.rates[slowest_first])))
    return float(-np.diff(none_yet, append=0) @ np.append(process.speeds[slowest_first], 1))
