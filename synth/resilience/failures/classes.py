"""The failures to price: classes that symmetry proves equal, or random draws of several at once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.model.collective import Listed
from synth.model.problem import Problem
from synth.model.symmetry import problem_symmetry
from synth.resilience.failures.failure import Failure, together
from topologies.support.compiled import Ints
from topologies.support.errors import InputError, quoted, suggestion

KINDS = ("link", "switch", "rank", "slow")
SAMPLE = "sample"
SLOW_FRACTION = 0.5
MAX_DRAWN = 1_000_000


class FailureClass(NamedTuple):
    """Failures of equal cost. `parts` counts the lanes, nodes or slow links, or a sample's draws."""

    kind: str
    members: tuple[Failure, ...]
    parts: int

    @property
    def failure(self) -> Failure:
        """The member that stands for the class."""
        return self.members[0]


class _Component(NamedTuple):
    failure: Failure
    orbit: int
    copies: int


def parse_kinds(kinds: str | Sequence[str]) -> tuple[str, ...]:
    """The kinds named, in the order of `KINDS`. Takes plurals, commas and "all"."""
    plurals = {"links": "link", "switches": "switch", "ranks": "rank"}
    text = kinds if isinstance(kinds, str) else ",".join(map(str, kinds))
    words = [plurals.get(word, word) for word in text.lower().replace(",", " ").split()] or [""]
    for word in words:
        if word not in (*KINDS, "all"):
            hint = suggestion(word, KINDS) or f"; choose from {', '.join(KINDS)} and all"
            raise InputError(f"unknown kind of failure {quoted(word)}{hint}")
    return tuple(kind for kind in KINDS if kind in words or "all" in words)


def classes(problem: Problem, kinds: Sequence[str], *, given_groups: bool) -> list[FailureClass]:
    """Every single failure of these kinds, each in one class."""
    orbits = defaultdict(list)
    for kind in kinds:
        for part in _parts(problem, kind, given_groups):
            orbits[kind, part.orbit].append(part)
    return [
        FailureClass(kind, tuple(part.failure for part in parts), sum(part.copies for part in parts))
        for (kind, _), parts in orbits.items()
    ]


def draws(
    problem: Problem, kinds: Sequence[str], at_once: int, samples: int, seed: int, *, given_groups: bool
) -> list[FailureClass]:
    """`samples` sets of `at_once` different parts, every lane or node as likely as any other."""
    parts = [part for kind in kinds for part in _parts(problem, kind, given_groups)]
    ends = np.cumsum([0, *(part.copies for part in parts)])
    if at_once > ends[-1]:
        raise InputError(f"{at_once} failures at once are more than the {ends[-1]} parts that can fail")
    if at_once * samples > MAX_DRAWN:
        raise InputError(f"{samples} samples of {at_once} are past the limit of {MAX_DRAWN} failures")
    rng = np.random.default_rng(seed)
    drawn = Counter(
        tuple(np.searchsorted(ends[1:], np.sort(rng.choice(ends[-1], at_once, replace=False)), "right"))
        for _ in range(samples)
    )
    return [
        FailureClass(SAMPLE, (together([parts[part].failure for part in chosen]),), times)
        for chosen, times in drawn.items()
    ]


def carrying(problem: Problem, failure: Failure, onto: Failure) -> Ints | None:
    """An automorphism of the problem that takes one single failure to another, if they share a class."""
    (shape, names), (other_shape, other_names) = _single(failure), _single(onto)
    if not names or shape != other_shape:
        return None
    symmetry = problem_symmetry(problem)
    here, there = (tuple(map(problem.network.node, ends)) for ends in (names, other_names))
    for ends in dict.fromkeys((there, there[::-1])):
        if (image := symmetry.carrying(here, ends)) is not None:
            return image
    return None


def _single(failure: Failure) -> tuple[object, Sequence[str]]:
    """What happens, and to which node or pair of nodes. No nodes for several failures at once."""
    if len(failure.links) + len(failure.nodes) + len(failure.slow) != 1:
        return None, ()
    if failure.slow:
        return failure.slow[0][2], failure.slow[0][:2]
    return ("link", failure.links[0]) if failure.links else ("node", failure.nodes)


def _parts(problem: Problem, kind: str, given_groups: bool) -> list[_Component]:
    network, symmetry = problem.network, problem_symmetry(problem)
    ids = network.ids
    if kind in ("switch", "rank"):
        nodes = np.flatnonzero(~network.is_rank) if kind == "switch" else _free_ranks(problem, given_groups)
        return [_Component(Failure(nodes=[ids[node]]), int(symmetry.node_orbits[node]), 1) for node in nodes]
    back = network.reverse_link
    cables = np.flatnonzero((back < 0) | (network.src < network.dst))
    back = np.where(back[cables] < 0, cables, back[cables])
    orbits = np.minimum(symmetry.link_orbits[cables], symmetry.link_orbits[back])
    lanes = np.maximum(network.lanes[cables], network.lanes[back])
    columns = (column.tolist() for column in (network.src[cables], network.dst[cables], orbits, lanes))
    return [
        _Component(Failure(links=[(ids[a], ids[b])]), orbit, copies)
        if kind == "link"
        else _Component(Failure(slow=[(ids[a], ids[b], SLOW_FRACTION)]), orbit, 1)
        for a, b, orbit, copies in zip(*columns, strict=True)
    ]


def _free_ranks(problem: Problem, given_groups: bool) -> Ints:
    """The ranks that the collective can go on without."""
    ranks = problem.network.ranks
    if given_groups or problem.collective.takes_sizes or problem.n == 1:
        return ranks[problem.group_of[ranks] < 0]
    if problem.listed and problem.collective is Listed.PATTERN:
        return problem.groups[0, ~problem.listed.takes_part]
    return ranks[ranks != problem.groups[0, problem.root]] if problem.collective.rooted else ranks
