"""A schedule as plain messages from rank to rank, for runtimes that know neither routes nor switch trees."""

from typing import NamedTuple

import numpy as np

from synth.schedule import Schedule
from synth.verifier.pieces import COPY, OPERATION, RECEIVER, SENDER, legs_of
from synth.verifier.routes import trace
from topologies.compiled import Ints


class Message(NamedTuple):
    """Half-open ranges of chunks that go between two positions of a group."""

    sender: int
    receiver: int
    adds: bool
    ranges: list[list[int]]


def messages(schedule: Schedule, nodes: Ints) -> list[list[Message]]:
    """For each step of a valid schedule, what some nodes of one group send and receive.

    A switch tree becomes one message for each route. A tree that joins and copies becomes a copy followed
    by additions, so a receiver must apply a step's messages in the order given: all copies come first.
    """
    legs = legs_of(schedule, trace(schedule.problem, schedule.ways))
    chosen = np.flatnonzero(np.isin(legs.table[:, [SENDER, RECEIVER]], nodes).any(axis=1))
    chosen = chosen[np.argsort(legs.table[chosen, OPERATION] != COPY, kind="stable")]
    transfers = np.searchsorted(legs.start, chosen, side="right") - 1
    position = schedule.problem.position_of.tolist()
    steps: list[list[Message]] = [[] for _ in range(len(schedule))]
    for t, (step, sender, receiver, operation) in zip(transfers, legs.table[chosen].tolist(), strict=True):
        ranges = schedule.ranges[schedule.range_start[t] : schedule.range_start[t + 1]].tolist()
        steps[step].append(Message(position[sender], position[receiver], operation != COPY, ranges))
    return steps
