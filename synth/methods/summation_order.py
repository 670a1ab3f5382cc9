"""Floating-point sums depend on their order. Does an AllReduce use one order for all its ranks?"""

import numpy as np

from synth.model.moves import moves_of, piece_cuts
from synth.model.schedule import Schedule


def rounds_alike(schedule: Schedule) -> bool:
    """Whether the ranks of each group end `schedule` with the same bits, which keeps replicas identical.

    Only an AllReduce can fail this. Each value is replaced by a hash of the expression that computes it. Two
    operands commute, but the order of three or more in one step is the receiver's own.
    """
    problem, ways = schedule.problem, schedule.ways
    if not problem.pattern.summed_to_all:
        return True
    cuts, (moves, route) = piece_cuts(schedule), moves_of(schedule).by_route(ways)
    move, piece = moves.pieces(cuts)
    member = problem.group_of.astype(np.int64) * problem.n + problem.position_of
    source, target = (member[end[route[move]]] * len(cuts) + piece for end in (ways.senders, ways.receivers))
    random = np.random.default_rng(0).bit_generator.random_raw
    value = random(problem.groups.size).repeat(len(cuts))
    for chosen in np.split(np.arange(len(move)), np.flatnonzero(np.diff(moves.step[move])) + 1):
        sent, to, adds = value[source[chosen]], target[chosen], moves.reduces[move[chosen]]
        total = value[to] + sent
        value[to] = np.where(adds, (total ^ total >> 31) * np.uint64(0x9E3779B97F4A7C15), sent)
        places, operands = np.unique(to, return_counts=True)
        value[places[operands > 1]] = random(np.count_nonzero(operands > 1))
    final = value.reshape(*problem.groups.shape, -1)[..., :-1]
    return bool((final == final[:, :1]).all())
