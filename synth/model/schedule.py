"""A schedule, held as columns: a pod's millions of deliveries are never Python objects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from synth.model.origin import Origin
from synth.model.problem import Problem
from synth.model.schedule_writer import save_schedule
from synth.model.ways import Ways
from topologies.support.compiled import Bools, Floats, Ints
from topologies.support.files import FilePath

if TYPE_CHECKING:
    from topologies.symmetry import FreeGroup


class Transfer(NamedTuple):
    """One transfer as the file has it: routes of node ids, "copy" or "reduce", and half-open chunk ranges."""

    routes: tuple[tuple[str, ...], ...]
    op: str
    chunks: tuple[tuple[int, int], ...]


class Certificate(Protocol):
    """The proof of a lower bound that travels with a schedule. `synth.checks.certificate` evaluates it."""

    @property
    def prices(self) -> Floats:
        """A price for each link of the network."""

    def bound(self, problem: Problem) -> float:
        """The seconds that it proves, computed anew."""

    def fields(self, problem: Problem) -> dict[str, object]:
        """The keys that it adds to a schedule's file."""


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """Steps of transfers. `len`, `slices`, `transfers`, `folded`, `unfolded` and `save` are public.

    Step s has the transfers `step_start[s]:step_start[s + 1]`. Transfer t takes way `way[t]`, adds if
    `reduces[t]`, and moves the half-open chunk ranges `ranges[range_start[t]:range_start[t + 1]]` of its
    sender's group. `synth.model.moves` has a flat view of the same.
    """

    problem: Problem
    slices: int
    ways: Ways
    step_start: Ints  # int64
    way: Ints  # int32
    reduces: Bools
    range_start: Ints  # int64
    ranges: Ints  # int64, two columns
    certificate: Certificate | None = None
    method: str = ""  # that made it, if that is known
    origin: Origin = field(default_factory=Origin)  # what else its file or its search tells of it

    @property
    def prices(self) -> Floats | None:
        """The link prices of the certificate, if there is one."""
        return self.certificate.prices if self.certificate else None

    def __len__(self) -> int:
        """The number of steps."""
        return len(self.step_start) - 1

    def __repr__(self) -> str:
        counts = f"{len(self)} steps, {len(self.way)} transfers, {self.slices} slices"
        return f"<Schedule {self.problem.collective}: {counts}>"

    @property
    def folded(self) -> bool:
        """Whether it is held, and saved, as a few transfers and a symmetry group."""
        return self.representatives is not self

    @property
    def representatives(self) -> Schedule:
        """The transfers that stand for all, with their images under the `group`, if there is one."""
        return self

    @property
    def group(self) -> FreeGroup | None:
        return None

    def unfolded(self) -> Schedule:
        """The same schedule with every transfer listed. Raises `OutOfMemory` if that cannot fit."""
        return self

    def with_labels(self, **labels: Any) -> Schedule:
        """The same transfers, folded or not, with another `problem`, `certificate`, `method` or `origin`."""
        return replace(self, **labels)

    def transfers(self, step: int, rank: str | None = None) -> Iterator[Transfer]:
        """The transfers of one step, counted from 0: all, or those that one rank sends or receives."""
        step = range(len(self))[step]
        found = map(self.transfer, range(self.step_start[step], self.step_start[step + 1]))
        if rank is None:
            return found
        self.problem.network.node(rank)
        return (one for one in found if any(rank in (route[0], route[-1]) for route in one.routes))

    def transfer(self, t: int) -> Transfer:
        ids = self.problem.network.ids
        routes = tuple(tuple(ids[node] for node in route) for route in self.ways.routes(self.way[t]))
        ranges = self.ranges[self.range_start[t] : self.range_start[t + 1]].tolist()
        return Transfer(routes, "reduce" if self.reduces[t] else "copy", tuple(map(tuple, ranges)))

    def save(self, path: FilePath) -> None:
        """Write a synth-schedule JSON file, with its prices. A name ending in .gz is compressed."""
        save_schedule(self, path)
