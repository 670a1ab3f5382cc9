"""The model's cost of a schedule as MSCCL runs it, with no switch that multicasts or adds."""

from dataclasses import replace

import numpy as np

from synth.model.cost import cost
from synth.model.messages import COPY, OPERATION, message_table
from synth.model.schedule import Schedule
from synth.model.ways import Ways
from topologies.support.compiled import offsets, spans


def has_trees(schedule: Schedule) -> bool:
    return bool((np.diff(schedule.ways.way_start)[schedule.way] > 1).any())


def cost_as_sends(schedule: Schedule) -> float:
    """Each route of a switch tree is a transfer of its own, whose receiver does the adding."""
    if not has_trees(schedule):
        return cost(schedule)
    sent, ways = message_table(schedule), schedule.ways
    counts, routes = ways.routes_of(schedule.way)
    lengths = np.repeat(np.diff(schedule.range_start), counts)
    sends = replace(
        schedule,
        ways=Ways.single(ways.route_start, ways.nodes),
        step_start=sent.start[schedule.step_start],
        way=routes.astype(np.int32),
        reduces=sent.table[:, OPERATION] != COPY,
        range_start=offsets(lengths),
        ranges=schedule.ranges[spans(np.repeat(schedule.range_start[:-1], counts), lengths)],
    )
    return cost(sends)
