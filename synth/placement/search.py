"""The search: candidates, annealing on the estimate, then real synthesis for the finalists."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from synth.placement.candidates import every_placement, structured
from synth.placement.estimate import Estimator, meters
from synth.placement.local_search import improved
from synth.placement.partitions import Partition
from synth.placement.pricing import Pricer
from synth.placement.race import Race
from topologies.compiled import Floats, Ints

_ANNEALING_PARTITIONS = 16
_STARTS = 4
_SMALL = 16  # ranks, up to which the usual placements get full effort
_BASELINE_EFFORT = 0.1
_IRREGULAR = 1.1  # without symmetry a schedule takes longer to find, and stays further from its bound


class Field(NamedTuple):
    """The candidates of a race, and its rules."""

    seats: Ints
    handicap: Floats
    tolerance: float
    patience: int


def search(
    pricer: Pricer, partitions: list[Partition], usual: dict[str, Ints], budget: Budget, *, baselines: bool
) -> tuple[Ints | None, dict[str, float | None]]:
    """The best placement, or None if all that were tried cut a group apart, and the usual ones' costs."""
    task = pricer.task
    estimator = Estimator(task, meters(task.site, partitions))
    field = _field(estimator, partitions, np.array(list(usual.values())), budget.share(0.25))
    race = Race(pricer, field.seats, estimator(field.seats), field.handicap, field.tolerance)
    race.first(budget.share(0.75 if baselines else 1))
    race.improve(budget.share(0.4 if baselines else 1), field.patience)
    if not baselines or race.best is None:
        return race.best, {}
    costs = _usual_costs(pricer, usual, budget.share(0.85))
    for name, seats in usual.items():
        if costs[name] < race.cost * 1.03 and not budget.expired:
            costs[name] = sum(pricer.costs(pricer.requests(seats), budget.share(0.5)))
        race.enter(seats, costs[name])
    return race.best, {name: float(cost) if math.isfinite(cost) else None for name, cost in costs.items()}


def _field(estimator: Estimator, partitions: list[Partition], usual: Ints, budget: Budget) -> Field:
    task, site = estimator.task, estimator.task.site
    if (everything := every_placement(task)) is not None:
        return Field(np.concatenate([usual, everything]), np.ones(len(usual) + len(everything)), 1e-6, 200)
    seats = np.concatenate([usual, structured(estimator)])
    budget.report(f"{len(seats)} placements follow the network's structure")
    regular = len(site) == len(site.network.ranks) > 64 and bool(site.grid or len(site.levels.clusters))
    coarse = Estimator(task, meters(site, partitions[:_ANNEALING_PARTITIONS]))
    annealed = improved(coarse, best_distinct(estimator, seats, _STARTS), budget, 0.2 if regular else 1.0)
    handicap = np.repeat([1.0, _IRREGULAR if regular else 1.0], [len(seats), len(annealed)])
    return Field(np.concatenate([seats, annealed]), handicap, 0.002, 8 if task.job.ranks <= 64 else 4)


def best_distinct(estimator: Estimator, seats: Ints, count: int) -> Ints:
    """The rows with the least smooth estimates, one of each."""
    return seats[np.unique(estimator.score(seats).astype(np.float32), return_index=True)[1][:count]]


def _usual_costs(pricer: Pricer, usual: dict[str, Ints], budget: Budget) -> dict[str, float]:
    """Infinite where groups are cut apart, or no time is left."""
    if budget.expired:
        return dict.fromkeys(usual, math.inf)
    budget.report("pricing the usual placements")
    effort = 1.0 if pricer.task.job.ranks <= _SMALL else _BASELINE_EFFORT
    requests = [request for seats in usual.values() for request in pricer.requests(seats)]
    costs = np.reshape(pricer.costs(requests, budget, effort), (len(usual), -1)).sum(axis=1)
    return dict(zip(usual, costs.tolist(), strict=True))
