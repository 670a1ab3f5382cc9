"""The lower bound that link prices prove, worked out by shortest paths and spanning trees: no solver."""

from typing import NamedTuple

import numpy as np

from synth.certificate.payment import Fares
from synth.problem import Collective, Problem
from topologies.compiled import Floats

__all__ = ["Terms", "bandwidth_term", "latency_term", "terms"]


class Terms(NamedTuple):
    """Seconds that every valid schedule spends on each of the four parts of its cost."""

    latency: float
    bandwidth: float
    reduction: float
    overhead: float

    @property
    def total(self) -> float:
        return sum(self)


def terms(problem: Problem, prices: Floats) -> Terms:
    """The four bounds, given a finite price of 0 or more for each link."""
    return Terms(
        latency_term(problem),
        bandwidth_term(problem, prices),
        _reduction_term(problem),
        _overhead_term(problem),
    )


def latency_term(problem: Problem) -> float:
    """The longest of the shortest latencies between two ranks that data must travel between."""
    fares = Fares(problem)
    return float(max(fares.farthest(problem.network.latency, group).max() for group in problem.groups))


def bandwidth_term(problem: Problem, prices: Floats) -> float:
    """The least that the collective pays, over the most that the links can take in per second."""
    if not prices.any():
        return 0.0
    prices = prices / prices.max()
    return Fares(problem).payment(prices) / float((prices * problem.network.capacity).sum())


def _reduction_term(problem: Problem) -> float:
    if not problem.collective.adds or problem.network.reduces.any():
        return 0.0
    return problem.gamma * problem.size * (problem.n - 1) / problem.n


def _overhead_term(problem: Problem) -> float:
    others = problem.n - 1
    if problem.sizes is not None:
        others = int((np.count_nonzero(problem.sizes, axis=1) - (problem.sizes.diagonal() > 0)).max())
    if problem.collective is Collective.REDUCE or problem.network.multicast.any():
        others = min(others, 1)
    return problem.overhead * others.bit_length()
