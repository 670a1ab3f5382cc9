"""The rules that a transfer must keep whatever the ranks hold."""

import numpy as np

from synth.checks.verifier.faults import BrokenRule, name, place
from synth.model.routes import REASONS, Traced
from synth.model.schedule import Schedule
from topologies.support.compiled import Bools


def check_transfers(schedule: Schedule, traced: Traced) -> None:
    """Raise a `BrokenRule` for a transfer with a bad way, operation or range."""

    def refuse(transfer: int, reason: str) -> BrokenRule:
        return BrokenRule(f"{place(schedule, transfer)}: {reason}")

    def first(wrong: Bools) -> int | None:
        return int(wrong.argmax()) if wrong.any() else None

    if (t := first((traced.faults[:, 0] != 0)[schedule.way])) is not None:
        fault, a, b = traced.faults[schedule.way[t]]
        raise refuse(t, REASONS[fault].format(name(schedule, a), name(schedule, b)))
    kind = schedule.problem.collective
    if (
        not schedule.problem.pattern.summed
        and (t := first(schedule.reduces | traced.joins[schedule.way])) is not None
    ):
        what = "the operation 'reduce'" if schedule.reduces[t] else "a tree that joins"
        raise refuse(t, f"{what} has no place in {kind}, which adds nothing")
    if (t := first(np.diff(schedule.range_start) == 0)) is not None:
        raise refuse(t, "it has no range of chunks")
    chunks = schedule.problem.pattern.block_count * schedule.slices
    start, stop = schedule.ranges.T
    if (r := first((start < 0) | (start >= stop) | (stop > chunks))) is not None:
        t = int(np.searchsorted(schedule.range_start, r, side="right")) - 1
        raise refuse(t, f"the range [{start[r]}, {stop[r]}] is empty or not within [0, {chunks}]")
