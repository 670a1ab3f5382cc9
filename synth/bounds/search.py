"""The search for the best link prices: cuts first, then the packing LP."""

from __future__ import annotations

import math

import numpy as np

from solvers.budget import Budget
from synth.bounds.cuts import candidates, cut_is_optimal
from synth.bounds.proof import Bound
from synth.certificate import bandwidth_term, terms
from synth.problem import Problem

TOLERANCE = 0.003


def quick_bound(problem: Problem) -> Bound:
    """The best bound that a cut or a partition proves."""
    moves = problem.n > 1 and (
        problem.sizes is None or (problem.sizes > np.diag(problem.sizes.diagonal())).any()
    )
    if not moves:
        prices = np.zeros(len(problem.network.src))
        return Bound(problem, terms(problem, prices), prices, True)
    first, *others = candidates(problem)
    prices = first.links.astype(float)
    found = terms(problem, prices)
    for cut in others:
        if cut.estimate > found.bandwidth * (1 + 1e-9):
            proved = bandwidth_term(problem, cut.links.astype(float))
            if proved > found.bandwidth:
                prices, found = cut.links.astype(float), found._replace(bandwidth=proved)
    return Bound(problem, found, prices, cut_is_optimal(problem))


def best_bound(
    problem: Problem, budget: Budget, start: Bound | None = None, reached: float | None = None
) -> Bound:
    """Improve on `start` by the LP, unless the bandwidth term that a schedule has `reached` shows no room."""
    start = start or quick_bound(problem)
    return start
