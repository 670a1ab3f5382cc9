"""Carry a schedule to another failure of its class."""

from dataclasses import replace

import numpy as np

from synth.checks.certificate import LinkPrices
from synth.model.moves import assemble, moves_of
from synth.model.problem import Problem
from synth.model.schedule import Schedule
from synth.resilience.failures.failure import carried_prices
from topologies.network import Network, renumbering
from topologies.support.compiled import Ints


def mapped(schedule: Schedule, healthy: Network, automorphism: Ints, target: Problem) -> Schedule:
    """The schedule and its certificate on `target`, whose damage is the image of the schedule's own."""
    problem, slices = schedule.problem, schedule.slices
    image = renumbering(healthy, target.network)[automorphism[renumbering(problem.network, healthy)]]
    ways = replace(schedule.ways, nodes=image[schedule.ways.nodes])
    result = replace(schedule, problem=target, ways=ways)
    if not problem.pattern.interchangeable:  # each block goes with the ranks at its ends
        moves = moves_of(schedule).cut_every(slices)
        block, position = moves.start // slices, target.position_of[image[problem.groups]]
        if problem.listed and target.listed:
            shift = (
                problem.listed.images(target.listed, position)[moves.groups(schedule), block] - block
            ) * slices
        else:
            shift = (problem.pattern.moved(block, moves.groups(schedule), position) - block) * slices
        moves = moves._replace(start=moves.start + shift, stop=moves.stop + shift)
        result = assemble(target, slices, ways, moves.take(np.argsort(moves.start, kind="stable")))
    if not isinstance(certificate := schedule.certificate, LinkPrices):
        return result
    prices = carried_prices(certificate.prices, problem.network, target.network, image)
    groups = target.group_of[image[problem.groups[:, 0]]]
    node_sets = certificate.node_sets and certificate.node_sets.renumbered(np.argsort(image), groups)
    return replace(result, certificate=LinkPrices(prices, node_sets))
