"""Find one automorphism: single out a node and its image, refine both sides alike, and go on or go back."""

from __future__ import annotations

import numpy as np

from topologies.support.compiled import Bools, Ints, compiled
from topologies.support.filling import filled
from topologies.symmetry.graph import ColouredGraph
from topologies.symmetry.partition import CELLS, TOUCHED, WORK, Partition, equitable, mix, settle, undo

# What to aim for at a node. A positive number is the length that its cycle should have.
ANYWHERE, NEIGHBOUR, STAY = 0, -1, 1

_LUCK_BITS = 36
_UNTRIED = 1 << 62


class Search:
    """Random automorphisms of one graph, drawn with an aim for each node.

    With `ANYWHERE` for all, each automorphism is as likely as any other. `NEIGHBOUR` is a demand, and the
    length of a cycle only a preference. No node with `orbit[node] >= 0` is sent within its orbit by choice.
    """

    def __init__(self, graph: ColouredGraph) -> None:
        self.graph = graph
        self._left = equitable(graph)
        self._right = Partition(*(column.copy() for column in self._left))
        self.cells = self._left.cell[:-1].copy()
        self.discrete = self._left.tally[CELLS] >= len(self.cells)
        self._refuted = np.zeros(len(self.cells), np.bool_)

    def draw(self, aim: Ints, orbit: Ints, seed: int, patience: int) -> Ints | None:
        """An automorphism, or None if there is none, or none within `patience` passes over the graph."""
        n, cells = len(self.cells), self._left.tally[CELLS]
        if aim.any():
            self._refuted[:] = False
        self._right.tally[WORK] = 0
        limit = patience * (len(self.graph.neighbour) + n + 1000)
        image = None
        if _descend(self.graph, self._left, self._right, aim, orbit, self._refuted, seed, limit):
            image = self._right.order[self._left.place[:n]].astype(np.int32)
        undo(self._left, cells)
        undo(self._right, cells)
        return image


@compiled
def _descend(
    graph: ColouredGraph,
    left: Partition,
    right: Partition,
    aim: Ints,
    orbit: Ints,
    refuted: Bools,
    seed: int,
    limit: int,
) -> bool:
    """Make both partitions discrete. `refuted` keeps the images that failed for the first node."""
    n = len(aim)
    trace = filled(n + 1, 0, np.int64)
    beside = filled(n, 0, np.int64)
    # For each depth: the node, the cycle that it lies on so far, the last image's score, its cell, and CELLS.
    stack = filled((n + 1, 6), 0, np.int64)
    depth, node, origin, length = -1, -1, -1, 0
    tournament, entered = filled(2 * n, 0, np.int64), 0
    while True:
        if left.tally[CELLS] < n:
            while node >= 0 and left.end[left.cell[node]] - left.cell[node] == 1:
                node, length = -1 if node == origin else right.order[left.cell[node]], length + 1
            if node < 0:
                for made in range(entered, left.tally[CELLS]):
                    _enter(tournament, left, aim, left.trail[made])
                entered = left.tally[CELLS]
                node = origin = _next_node(tournament, left, aim)
                length = 1
            depth += 1
            level = stack[depth]
            level[0], level[1], level[2], level[3] = node, origin, length, _UNTRIED
            level[4], level[5] = left.cell[node], left.tally[CELLS]
            left.touched[0], left.tally[TOUCHED] = node, 1
            settle(graph, left, trace, np.bool_(False))  # a bare False would compile a copy
        elif _all_beside(graph, left, right, aim):
            return True
        else:  # twins can make very many such leaves, which take no refinement to reach
            right.tally[WORK] += n
        while True:
            if depth < 0 or right.tally[WORK] > limit:
                return False
            node, origin, length, ceiling, cell, cells = stack[depth]
            undo(right, cells)
            for arc in range(graph.start[node], graph.start[node + 1]):
                beside[graph.neighbour[arc]] = node + 1
            image = best = -1
            for at in range(cell, right.end[cell]):
                other = right.order[at]
                if orbit[node] == orbit[other] >= 0 or (depth == 0 and refuted[other]):
                    continue
                if aim[node] == NEIGHBOUR and beside[other] != node + 1:
                    continue
                score = 0
                if aim[node] > 0:
                    # The larger its cell, the less a node has to do with those of the cycle so far.
                    strange = left.end[left.cell[other]] - left.cell[other] - (1 if other == origin else 0)
                    score = strange if length < aim[node] else n - strange
                score = (score << _LUCK_BITS) + (mix((seed * n + depth) * n + other) >> 4)
                if best < score < ceiling:
                    image, best = other, score
            if ceiling != _UNTRIED:
                right.tally[WORK] += (right.end[cell] - cell) // 8
            if image < 0:
                split = left.tally[CELLS]
                undo(left, cells)
                for made in range(cells, split):
                    _enter(tournament, left, aim, left.cell[left.order[left.trail[made]]])
                entered = min(entered, cells)
                depth -= 1
                continue
            stack[depth, 3] = best
            right.touched[0], right.tally[TOUCHED] = image, 1
            if settle(graph, right, trace, np.bool_(True)):
                node, length = image if aim[node] > 0 and image != origin else -1, length + 1
                break
            if depth == 0:
                refuted[image] = True


@compiled
def _enter(tournament: Ints, part: Partition, aim: Ints, place: int) -> None:
    """Put the cell that starts at a place, if one does, into a tree of maxima: by score, then by place."""
    n, score = len(aim), 0
    if part.cell[part.order[place]] == place and part.end[place] - place > 1:
        score = part.end[place] - place + (0 if aim[part.order[place]] == STAY else n)
    at = n + place
    tournament[at] = score * n + n - 1 - place
    while at > 1:
        at >>= 1
        tournament[at] = max(tournament[2 * at], tournament[2 * at + 1])


@compiled
def _next_node(tournament: Ints, part: Partition, aim: Ints) -> int:
    """The first node of the largest cell. Nodes that are to stay come last.

    A cell that has shrunk keeps its old score in the tournament until it wins.
    """
    n, winner, chosen = len(aim), -1, 0
    while winner != tournament[1]:
        winner = tournament[1]
        chosen = n - 1 - winner % n
        _enter(tournament, part, aim, chosen)
    node = n
    for at in range(chosen, part.end[chosen]):
        node = min(node, part.order[at])
    return node


@compiled
def _all_beside(graph: ColouredGraph, left: Partition, right: Partition, aim: Ints) -> bool:
    """Whether each node that must go to a neighbour does."""
    for node in range(len(aim)):
        beside = aim[node] != NEIGHBOUR
        for arc in range(graph.start[node], graph.start[node + 1]):
            beside |= graph.neighbour[arc] == right.order[left.place[node]]
        if not beside:
            return False
    return True
