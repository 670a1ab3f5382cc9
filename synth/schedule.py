"""A schedule, held as columns: a pod's millions of deliveries are never Python objects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from synth.problem import Problem
from topologies.compiled import Bools, Floats, Ints, offsets
from topologies.files import FilePath


class Transfer(NamedTuple):
    """One transfer as the file has it: routes of node ids, "copy" or "reduce", and half-open chunk ranges."""

    routes: tuple[tuple[str, ...], ...]
    op: str
    chunks: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Ways:
    """A table of the ways that transfers take. A way is one route, or the several routes of a switch tree.

    Way w has the routes `way_start[w]:way_start[w + 1]`, and route r the node numbers
    `nodes[route_start[r]:route_start[r + 1]]`, from sender to receiver.
    """

    way_start: Ints  # int64
    route_start: Ints  # int64
    nodes: Ints  # int32

    def __len__(self) -> int:
        return len(self.way_start) - 1

    @classmethod
    def of(cls, ways: Sequence[Sequence[Sequence[int]]]) -> Ways:
        """From nested lists: ways, their routes, their nodes."""
        routes = [route for way in ways for route in way]
        return cls(
            offsets(np.array([len(way) for way in ways], np.int64)),
            offsets(np.array([len(route) for route in routes], np.int64)),
            np.array([node for route in routes for node in route], np.int32),
        )

    def routes(self, way: int) -> list[list[int]]:
        starts = self.route_start[self.way_start[way] : self.way_start[way + 1] + 1]
        return [self.nodes[start:stop].tolist() for start, stop in pairwise(starts)]


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """Steps of transfers. `len`, `slices`, `transfers` and `save` are public; the columns are not.

    Step s has the transfers `step_start[s]:step_start[s + 1]`. Transfer t takes way `way[t]`, adds if
    `reduces[t]`, and moves the half-open chunk ranges `ranges[range_start[t]:range_start[t + 1]]` of its
    sender's group. `prices` is the certificate of the lower bound, one price for each link of the network.
    """

    problem: Problem
    slices: int
    ways: Ways
    step_start: Ints  # int64
    way: Ints  # int32
    reduces: Bools
    range_start: Ints  # int64
    ranges: Ints  # int64, two columns
    prices: Floats | None = None

    def __len__(self) -> int:
        """The number of steps."""
        return len(self.step_start) - 1

    def __repr__(self) -> str:
        counts = f"{len(self)} steps, {len(self.way)} transfers, {self.slices} slices"
        return f"<Schedule {self.problem.collective}: {counts}>"

    def transfers(self, step: int) -> Iterator[Transfer]:
        """The transfers of one step, counted from 0."""
        ids, step = self.problem.network.ids, range(len(self))[step]
        for t in range(self.step_start[step], self.step_start[step + 1]):
            routes = tuple(tuple(ids[node] for node in route) for route in self.ways.routes(self.way[t]))
            ranges = self.ranges[self.range_start[t] : self.range_start[t + 1]].tolist()
            yield Transfer(routes, "reduce" if self.reduces[t] else "copy", tuple(map(tuple, ranges)))

    def save(self, path: FilePath) -> None:
        """Write a synth-schedule JSON file, with its prices. A name ending in .gz is compressed."""
        from synth.schedule_file import save_schedule

        save_schedule(self, path)
