import numpy as np

from solvers.budget import Budget
from synth.placement.search.best_first import BestFirstSearch, Rules
from synth.placement.search.estimate import Estimates
from synth.placement.search.phase_solver import PhaseSolver


class TableSolver:
    """Placement k has one phase, whose bound and cost are looked up."""

    expected_ratio, retries = PhaseSolver.expected_ratio, 0

    def __init__(self, bound, cost):
        self.bound, self.cost, self.solved = bound, cost, []

    def bounds(self, requests, budget):
        return [self.bound[slots[0]] for _, slots in requests]

    def costs(self, requests, budget):
        self.solved += [slots[0] for _, slots in requests]
        return [self.cost[slots[0]] for _, slots in requests]


def test_a_candidate_that_barely_promises_a_gain_waits_but_is_not_lost():
    solver, budget = TableSolver(bound=[0.98, 1.0], cost=[0.985, 1.0]), Budget(60)
    estimate = np.array([[0.8], [1.0]])
    estimates = Estimates(lower=estimate, smooth=estimate, length=0 * estimate)
    search = BestFirstSearch(solver, np.array([[0], [1]]), estimates, Rules(0.002, bounds=8, patience=2))
    search.first(budget)
    search.improve(budget, marginal=False)
    assert (solver.solved, search.cost, search.deferred_marginal) == ([1], 1.0, True)
    search.improve(budget)
    assert (solver.solved, search.cost, search.deferred_marginal) == ([1, 0], 0.985, False)
