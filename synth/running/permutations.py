"""A schedule as rounds of permutations, for runtimes in which all devices run one program on one shape."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from synth.model.messages import Message, messages
from synth.model.schedule import Schedule
from synth.running.layout import TensorLayout
from topologies.support.compiled import Ints

Pair = tuple[int, int]


class PermutationStep(NamedTuple):
    """Round r sends `widths[r]` rows of a buffer along each of `pairs[r]`.

    The tables have a line for each device, with the rounds side by side: the rows that it `sends`, and those
    to which it `copies` or `adds` what arrives. Rows past the end of the buffer are padding.
    """

    pairs: list[list[Pair]]
    widths: list[int]
    sends: Ints
    copies: Ints
    adds: Ints


class Permutations(NamedTuple):
    """A device's buffer has `rows` chunks, starting with its input. `results` has the rows of its result."""

    rows: int
    steps: list[PermutationStep]
    results: Ints


def permutations(schedule: Schedule, nodes: Sequence[int]) -> Permutations:
    """The rounds of a valid schedule with equal blocks. Device i plays `nodes[i]`, in whole groups."""
    problem, device_of = schedule.problem, {node: device for device, node in enumerate(nodes)}
    layout = TensorLayout(problem.pattern, schedule.slices, [schedule.slices] * problem.pattern.block_count)
    positions = problem.position_of[list(nodes)].tolist()
    row_of = [{chunk: row for row, chunk in enumerate(range(*layout.given(p)))} for p in positions]
    steps: list[list[Message]] = [[] for _ in range(len(schedule))]
    for group in problem.groups[np.unique(problem.group_of[list(nodes)])]:
        device = [device_of[node] for node in group.tolist()]
        for step, sent in zip(steps, messages(schedule, group), strict=True):
            step += [
                Message(device[sender], device[receiver], adds, ranges)
                for sender, receiver, adds, ranges in sent
            ]
    for step in steps:
        for _, receiver, _, ranges in step:
            for chunk in _chunks(ranges):
                row_of[receiver].setdefault(chunk, len(row_of[receiver]))
    results = [
        [rows[chunk] for chunk in _chunks(layout.wanted(position) or [layout.given(position)])]
        for rows, position in zip(row_of, positions, strict=True)
    ]
    rows = max(map(len, row_of))
    return Permutations(
        rows, [_step(step, row_of, rows) for step in steps if step], np.array(results, np.int32)
    )


def matchings(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Deal distinct pairs to rounds in which no device sends twice or receives twice.

    There are as many rounds as the busiest device has peers, which is the fewest. This is König's edge
    colouring of a bipartite graph, by alternating paths. Pairs that come early tend to get early rounds.
    """
    partner: dict[tuple[bool, int], dict[int, tuple[bool, int]]] = defaultdict(dict)  # by end, then by round
    for sender, receiver in pairs:
        a, b = (True, sender), (False, receiver)
        free, other = (next(r for r in count() if r not in partner[end]) for end in (a, b))
        path, end, colour = [], b, free
        while colour in partner[end]:
            path.append((end, end := partner[end][colour], colour))
            colour = free + other - colour
        for u, v, colour in path:
            del partner[u][colour], partner[v][colour]
        for u, v, colour in [*path, (a, b, other)]:
            partner[u][free + other - colour], partner[v][free + other - colour] = v, u
    rounds = defaultdict(list)
    for (is_sender, sender), partners in partner.items():
        if is_sender:
            for colour, (_, receiver) in partners.items():
                rounds[colour].append((sender, receiver))
    return [rounds[colour] for colour in sorted(rounds)]


def _step(step: list[Message], row_of: list[dict[int, int]], rows: int) -> PermutationStep:
    moved: dict[Pair, list[tuple[int, bool]]] = defaultdict(list)
    for sender, receiver, adds, ranges in step:
        moved[sender, receiver] += [(chunk, adds) for chunk in _chunks(ranges)]
    rounds = matchings(sorted(moved, key=lambda pair: -len(moved[pair])))  # like lengths need less padding
    widths = [max(len(moved[pair]) for pair in pairs) for pairs in rounds]
    sends = np.zeros((len(row_of), sum(widths)), np.int32)
    copies = np.tile(np.arange(rows, rows + sum(widths), dtype=np.int32), (len(row_of), 1))
    additions = copies.copy()
    for pairs, first in zip(rounds, np.cumsum([0, *widths]), strict=False):
        for sender, receiver in pairs:
            for column, (chunk, adds) in enumerate(moved[sender, receiver], first):
                sends[sender, column] = row_of[sender][chunk]
                (additions if adds else copies)[receiver, column] = row_of[receiver][chunk]
    return PermutationStep(rounds, widths, sends, copies, additions)


def _chunks(ranges: Iterable[Sequence[int]]) -> list[int]:
    return [chunk for start, stop in ranges for chunk in range(start, stop)]
