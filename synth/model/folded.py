"""A schedule folded by symmetry: some transfers, and a group whose images of them are all the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from synth.model.collective import Collective
from synth.model.errors import InvalidSchedule
from synth.model.memory import require_memory
from synth.model.moves import Moves, moves_of
from synth.model.problem import Problem
from synth.model.routes import trace
from synth.model.schedule import Schedule, Transfer
from synth.model.ways import Ways
from topologies.support.compiled import Ints, offsets, spans
from topologies.support.errors import InputError, quoted
from topologies.symmetry import FreeGroup
from topologies.symmetry.free import only_identity_fixes

FOLDABLE = Collective.ALLGATHER, Collective.REDUCESCATTER, Collective.ALLREDUCE, Collective.ALLTOALL
MAX_GENERATORS = 64
MAX_MOVES = 2**26  # of one block each, among the representatives

_COLUMNS = frozenset(field.name for field in fields(Schedule))
_BYTES_PER_MOVE, _BYTES_PER_NODE = 130, 50  # at the peak of unfolding


class FoldedSchedule(Schedule):
    """It is used like any `Schedule`. What needs the columns of all transfers unfolds it, once.

    `generators[g, v]` is where generator g takes node v. Each element of the group that they generate takes
    a transfer of the `representatives` to another of the same step: it moves the nodes of its routes, and
    each block along with the rank that owns it.
    """

    _representatives: Schedule
    generators: Ints

    @classmethod
    def of(cls, representatives: Schedule, generators: Ints) -> FoldedSchedule:
        folded = object.__new__(cls)
        labels = "problem", "slices", "certificate", "method", "origin"
        kept = {name: getattr(representatives, name) for name in labels}
        vars(folded).update(kept, _representatives=representatives, generators=generators)
        return folded

    def __new__(cls, *columns: Any, **named: Any) -> Schedule:  # type: ignore[misc]
        """`dataclasses.replace` hands over the columns of all transfers, which make a plain schedule."""
        return Schedule(*columns, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldedSchedule.of, (self._representatives, self.generators)

    def __getattr__(self, name: str) -> Any:
        if name not in _COLUMNS:
            raise AttributeError(name)
        return getattr(self.unfolded(), name)

    def __len__(self) -> int:
        return len(self._representatives)

    def __repr__(self) -> str:
        return f"{repr(self._representatives)[:-1]}, folded>"

    @property
    def representatives(self) -> Schedule:
        return self._representatives

    @cached_property
    def group(self) -> FreeGroup:
        """Raises `InvalidSchedule` unless the generators are symmetries of the problem that fix no rank."""
        return checked_group(self.problem, self.generators)

    def with_labels(self, **labels: Any) -> FoldedSchedule:
        return FoldedSchedule.of(replace(self._representatives, **labels), self.generators)

    def unfolded(self) -> Schedule:
        return self._unfolded

    def transfers(self, step: int, rank: str | None = None) -> Iterator[Transfer]:
        step, part = range(len(self))[step], self._representatives
        chosen = np.arange(part.step_start[step], part.step_start[step + 1])
        if rank is not None:
            return self._at(chosen, np.array([self.problem.network.node(rank)])).transfers(step)
        return (
            one
            for target in self._orbit
            for one in self._images(chosen, self._orbit[0], target).transfers(step)
        )

    def part(self, nodes: Ints) -> Schedule:
        """The transfers that these ranks send or receive."""
        return self._at(np.arange(len(self._representatives.way)), nodes)

    @cached_property
    def block_moves(self) -> tuple[Ints, Moves]:
        """The representatives' moves, cut into blocks, and where those of each transfer start."""
        part, (start, stop) = self._representatives, self._representatives.ranges.T
        astray = (start < 0) | (start >= stop) | (stop > self.problem.pattern.block_count * self.slices)
        if astray.any() or trace(self.problem, part.ways).faults[part.way, 0].any():
            raise InvalidSchedule("a transfer has a bad route or range, which the verifier names")
        counts = (stop - 1) // self.slices - start // self.slices + 1
        if (total := counts.sum(dtype=float)) > MAX_MOVES:
            raise InputError(
                f"a folded schedule that lists {total:,.0f} blocks is past the limit of {MAX_MOVES:,}"
            )
        require_memory(total * _BYTES_PER_MOVE, f"a folded schedule that lists {total:,.0f} blocks")
        return offsets(counts)[part.range_start], moves_of(part).cut_every(self.slices)

    @cached_property
    def _orbit(self) -> Ints:
        """The ranks of one orbit. The elements are those that take the first to each."""
        return np.flatnonzero(self.group.leader == self.group.leaders[0])

    @cached_property
    def _unfolded(self) -> Schedule:
        part, orbit = self._representatives, self._orbit
        each = _BYTES_PER_MOVE * len(self.block_moves[1].way) + _BYTES_PER_NODE * len(part.ways.nodes)
        require_memory(
            len(orbit) * each,
            f"unfolding this schedule into {len(orbit) * len(part.way):,} transfers",
            "it can be verified, saved and shown rank by rank as it is",
        )
        return self._images(
            np.arange(len(part.way)).repeat(len(orbit)), orbit[0], np.tile(orbit, len(part.way))
        )

    def _at(self, chosen: Ints, nodes: Ints) -> Schedule:
        """The images of some representatives that have one of these nodes as an end."""
        ways, leader, orbit, count = (
            self._representatives.ways,
            self.group.leader,
            self._orbit,
            len(self.group.leader),
        )
        self.block_moves  # noqa: B018, since it refuses routes without ends
        counts, route = ways.routes_of(self._representatives.way[chosen])
        transfer, ends = np.tile(chosen.repeat(counts), 2), np.r_[ways.senders[route], ways.receivers[route]]
        keys = [np.empty(0, np.int64)]
        for node in nodes:
            alike = leader[ends] == leader[node]
            keys.append(transfer[alike] * count + self.group.carried(orbit[:1], ends[alike], node))
        transfer, target = np.divmod(np.unique(np.concatenate(keys)), count)
        return self._images(transfer, orbit[0], target)

    def _images(self, transfer: Ints, origin: int, target: Ints) -> Schedule:
        """Each of these transfers, given in order, under the element that takes `origin` to its target."""
        part, group, target = self._representatives, self.group, np.broadcast_to(target, transfer.shape)
        first, moves = self.block_moves
        count = len(group.leader)
        keys, way = np.unique(part.way[transfer].astype(np.int64) * count + target, return_inverse=True)
        counts, route = part.ways.routes_of(keys // count)
        ways = part.ways.select(route, counts)
        lengths = np.diff(ways.route_start[ways.way_start])
        ways = Ways(
            ways.way_start,
            ways.route_start,
            group.carried(ways.nodes, origin, (keys % count).repeat(lengths)),
        )
        counts = np.diff(first)[transfer]
        moves = moves.take(spans(first[transfer], counts))
        moves = carried_moves(part, group, moves, origin, target.repeat(counts))
        return replace(
            part,
            ways=ways,
            step_start=np.searchsorted(transfer, part.step_start),
            way=way.astype(np.int32),
            reduces=part.reduces[transfer],
            range_start=offsets(counts),
            ranges=np.stack([moves.start, moves.stop], axis=1),
        )


def owners_of(schedule: Schedule, moves: Moves) -> Ints:
    """The rank that owns the one block of each move."""
    problem = schedule.problem
    return problem.groups[moves.groups(schedule), problem.pattern.owner(moves.start // schedule.slices)]


def carried_moves(schedule: Schedule, group: FreeGroup, moves: Moves, origin: Any, target: Any) -> Moves:
    """Moves of one block each, with the chunks that the elements take theirs to. Their ways stay."""
    problem, block = schedule.problem, moves.start // schedule.slices
    image = problem.position_of[group.carried(owners_of(schedule, moves), origin, target)].astype(np.int64)
    if problem.pattern.unicast:
        wanter = problem.groups[moves.groups(schedule), block % problem.n]
        image = image * problem.n + problem.position_of[group.carried(wanter, origin, target)]
    shift = (image - block) * schedule.slices
    return moves._replace(start=moves.start + shift, stop=moves.stop + shift)


def checked_group(problem: Problem, generators: Ints) -> FreeGroup:
    """The generated group, or an `InvalidSchedule` that says why a schedule cannot be folded by it."""
    for number, image in enumerate(generators):
        if fault := _broken(problem, image):
            raise InvalidSchedule(f"generator {number} {fault}")
    group = FreeGroup(problem.network, problem.groups.ravel(), generators)
    sizes = np.bincount(group.leader)[group.leaders]
    fixed = int(group.leaders[sizes.argmin()])
    if np.ptp(sizes) or not only_identity_fixes(generators, fixed, group.leader):
        name = quoted(problem.network.ids[fixed])
        raise InvalidSchedule(f"a product of the generators fixes the rank {name}, and is not the identity")
    return group


def _broken(problem: Problem, image: Ints) -> str | None:
    """What a mapping of the nodes fails to keep, if it is no automorphism of the problem."""
    network = problem.network

    def name(node: Any) -> str:
        return quoted(network.ids[node])

    if (hits := np.bincount(image, minlength=len(image))).max() > 1:
        return f"takes two nodes to {name(hits.argmax())}"
    kinds = np.array(
        [network.is_rank, network.forwards, network.multicast, network.reduces, problem.group_of < 0]
    )
    if (wrong := (kinds[:, image] != kinds).any(axis=0)).any():
        return f"takes {name(wrong.argmax())} to {name(image[wrong.argmax()])}, which is another kind of node"
    groups = problem.group_of[image[problem.groups]]
    if (wrong := (groups != groups[:, :1]).any(axis=1)).any():
        return f"takes the ranks of group {wrong.argmax()} into several groups"
    link = network.find_links(image[network.src], image[network.dst])
    values = np.array([network.bandwidth, network.lanes, network.latency])
    if (wrong := (link < 0) | (values[:, link] != values).any(axis=0)).any():
        a, b = network.src[wrong.argmax()], network.dst[wrong.argmax()]
        where = f"from {name(image[a])} to {name(image[b])}"
        what = (
            f"a link of another speed or latency, {where}"
            if link[wrong.argmax()] >= 0
            else f"no link {where}"
        )
        return f"takes the link from {name(a)} to {name(b)} to {what}"
    return None
