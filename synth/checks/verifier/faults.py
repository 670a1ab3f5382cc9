"""A broken rule, and the words for where it is broken."""

import numpy as np

from synth.model.schedule import Schedule
from topologies.support.errors import quoted


class BrokenRule(Exception):
    """The schedule or program is invalid. The message is the verdict's reason."""


def place(schedule: Schedule, transfer: int) -> str:
    """Where a transfer stands in the file, counted from 0."""
    step = np.searchsorted(schedule.step_start, transfer, side="right") - 1
    return f"step {step}, transfer {transfer - schedule.step_start[step]}"


def name(schedule: Schedule, node: int) -> str:
    """The quoted id of `node`."""
    return quoted(schedule.problem.network.ids[node])
