"""The textbook algorithms, each with its exact cost on the problem's network. See docs/baselines.md."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from solvers.budget import Budget
from synth.baselines.catalog import Catalog
from synth.baselines.planner import Planner, Step
from synth.baselines.rounds import Plan
from synth.problem import Problem
from synth.schedule import Schedule

_ALGORITHMS: dict[str, Callable[[Catalog], Iterator[Plan]]] = {
    "direct": Catalog.direct,
    "dimension-by-dimension": Catalog.dimension_by_dimension,
    "hierarchical": Catalog.hierarchical,
    "in-network": Catalog.in_network,
    "recursive-doubling": Catalog.recursive_doubling,
    "recursive-halving": Catalog.recursive_halving,
    "bruck": Catalog.bruck,
    "tree": Catalog.tree,
    "double-binary-tree": Catalog.double_binary_tree,
    "scatter-allgather": Catalog.scatter_allgather,
    "ring": Catalog.ring,
    "bidirectional-ring": Catalog.bidirectional_ring,
}
NAMES = tuple(_ALGORITHMS)


@dataclass(frozen=True, eq=False)
class Baseline:
    """One algorithm at its best radix. `cost` is what the verifier gives the schedule of `build()`."""

    name: str
    cost: float
    slices: int
    planner: Planner
    planned: Sequence[Step]

    @property
    def steps(self) -> int:
        return sum(step.round.turns for step in self.planned)

    def build(self) -> Schedule:
        return self.planner.build(self.planned, self.slices)


def baselines(
    problem: Problem, budget: Budget, *, max_steps: int | None = None, names: Sequence[str] = NAMES
) -> list[Baseline]:
    """The algorithms that apply, cheapest first. Once the budget has expired, no more are added to the first.

    With `max_steps`, each takes the best radix that fits. Without it, a connected problem has `direct`.
    """
    planner = Planner(problem)
    if problem.n == 1 or not problem.size or not len(problem.network.src):
        return [Baseline(name, 0.0, 1, planner, []) for name in names]
    catalog = Catalog(planner)
    found: list[Baseline] = []
    for name in names:
        if found and budget.expired:
            break
        best = Baseline(name, math.inf, 1, planner, [])
        for plan in _ALGORITHMS[name](catalog):
            if (steps := planner.steps(plan)) is not None:
                one = Baseline(name, planner.cost(steps, best.cost), plan.slices, planner, steps)
                if one.cost < best.cost and (max_steps is None or one.steps <= max_steps):
                    best = one
        if math.isfinite(best.cost):
            found.append(best)
    return sorted(found, key=lambda one: (float(f"{one.cost:.9e}"), one.slices, one.steps))
