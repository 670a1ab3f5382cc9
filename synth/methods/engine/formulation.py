"""What the engine needs from a problem that is posed for the search, as trees or as paths."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from solvers.negotiation.plan import PlanT
from solvers.negotiation.refinement import SearchSpace
from synth.model.schedule import Schedule


class Draft(NamedTuple):
    """A schedule's cost in seconds, at most how many steps it has, its slices, and how to build it."""

    cost: float
    steps: int
    slices: int
    build: Callable[[], Schedule]


class Formulation(SearchSpace[PlanT], Protocol[PlanT]):
    """The way from a folded problem to a plan, and back from a plan to a schedule."""

    def starts(self) -> Iterator[PlanT]:
        """Plans of few slices that differ in depth, or in the links that they use."""

    @property
    def first_plan(self) -> PlanT | None:
        """One slice in the fewest steps, or None if the candidate routes do not connect the ranks."""

    def warm_plan(self, first: PlanT, old: Schedule, slices: int) -> PlanT:
        """A plan of `slices` slices that follows the schedule `old`, as far as the network still allows.

        `first` is the `first_plan`, whose routes and blocks it uses.
        """

    def drafts(self, plan: PlanT, cost: float) -> Iterable[Draft]:
        """The schedules that `plan` stands for, given its true `cost` in seconds."""
