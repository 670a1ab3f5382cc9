"""Bounds and verified schedules for the phases of placements, two at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from solvers.budget import Budget
from synth.bounds import best_bound
from synth.methods.result import Result
from synth.methods.synthesis import solve
from synth.model.problem import Problem, separated
from synth.nccl.model import nccl_time
from synth.placement.task import Task
from topologies.support.compiled import Ints

Request = tuple[int, Ints]  # the number of a stage, and a placement
_Answer = TypeVar("_Answer")

AT_ONCE = 2
_BOUND_EFFORT = 0.1
_RETRIES = 4  # in all
_MOST_RETRIED = 16  # ranks


class PhaseSolver:
    """Remembers the best schedule for each set of groups. Groups that are cut apart cost infinity."""

    expected_ratio = 1.07  # of cost to bound, where no simple cut gives the bound

    def __init__(self, task: Task) -> None:
        self.task = task
        self._results: dict[tuple[int, bytes], tuple[float, Result]] = {}
        self.retries = _RETRIES if task.job.ranks <= _MOST_RETRIED else 0

    def bounds(self, requests: Sequence[Request], budget: Budget) -> list[float]:
        """Seconds an iteration that no schedule beats."""

        def bound(request: Request, share: Budget) -> float:
            if separated(problem := self._problem(request)):
                return math.inf
            return self.task.counts[request[0]] * best_bound(problem, share, effort=_BOUND_EFFORT).value

        return _in_parallel(bound, requests, budget)

    def costs(self, requests: Sequence[Request], budget: Budget, effort: float = 1.0) -> list[float]:
        """Seconds an iteration, of verified schedules."""

        def cost(request: Request, share: Budget) -> float:
            key, problem = self._key(request), self._problem(request)
            spent, best = self._results.get(key, (0.0, None))
            if best is None or spent < effort:
                if separated(problem):
                    return math.inf
                latest = solve(problem, share, seed=self.task.seed, effort=effort)
                best = latest if best is None or latest.cost <= best.cost else best
                self._results[key] = effort, best
            return self.task.counts[request[0]] * best.cost

        return _in_parallel(cost, requests, budget)

    def retried(self, request: Request, budget: Budget) -> float:
        """The cost of a phase that has one, after spending one of the `retries` on another seed."""
        effort, best = self._results[key := self._key(request)]
        latest = solve(self._problem(request), budget, seed=self.task.seed + self.retries, effort=effort)
        self.retries -= 1
        self._results[key] = effort, min(best, latest, key=lambda result: result.cost)
        return self.task.counts[request[0]] * self._results[key][1].cost

    def results(self, slots: Ints) -> list[Result]:
        """For a placement whose phases all have their `costs`."""
        return [self._results[self._key(request)][1] for request in self.requests(slots)]

    def keep(self, *placements: Ints | None) -> None:
        """Free the memory of all other schedules."""
        keys = {
            self._key(request)
            for slots in placements
            if slots is not None
            for request in self.requests(slots)
        }
        self._results = {key: entry for key, entry in self._results.items() if key in keys}

    def requests(self, slots: Ints) -> list[Request]:
        return [(stage, slots) for stage in range(len(self.task.stages))]

    def _problem(self, request: Request) -> Problem:
        return self.task.problem(self.task.stages[request[0]], request[1])

    def _key(self, request: Request) -> tuple[int, bytes]:
        return request[0], self._problem(request).groups.tobytes()


class NcclSolver(PhaseSolver):
    """Prices phases as NCCL runs them, under the task's profile, and makes no schedules."""

    expected_ratio = 1.0

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.retries = 0
        self._seconds: dict[tuple[int, bytes], float] = {}

    def bounds(self, requests: Sequence[Request], budget: Budget) -> list[float]:
        return self.costs(requests, budget)

    def costs(self, requests: Sequence[Request], budget: Budget, effort: float = 1.0) -> list[float]:
        return [self._cost(request) for request in requests]

    def _cost(self, request: Request) -> float:
        if (key := self._key(request)) not in self._seconds:
            time = nccl_time(self._problem(request))
            self._seconds[key] = self.task.counts[request[0]] * time.seconds if time else math.inf
        return self._seconds[key]


def _in_parallel(
    answer: Callable[[Request, Budget], _Answer], requests: Sequence[Request], budget: Budget
) -> list[_Answer]:
    """Each request may take its even share of the time that is left when it starts."""

    def timed(number: int) -> _Answer:
        return answer(
            requests[number], budget.within(budget.remaining / math.ceil((len(requests) - number) / AT_ONCE))
        )

    with ThreadPoolExecutor(AT_ONCE) as threads:
        return list(threads.map(timed, range(len(requests))))
