"""Colour refinement: split cells of nodes until the nodes of a cell have equal neighbours in every cell."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from topologies.support.compiled import Ints, compiled, inlined
from topologies.symmetry.graph import WEIGHT_BITS, ColouredGraph

_KEY_BITS = WEIGHT_BITS + 4
CELLS, SETTLED, TOUCHED, WORK = range(4)


class Partition(NamedTuple):
    """Cells are runs of `order`, each named by the place where it starts.

    No step depends on the numbers of the nodes, so two partitions that an automorphism maps to each other
    go through the same splits, and have their cells in the same places.
    """

    order: Ints
    place: Ints  # of each node in `order`
    cell: Ints  # of each node
    end: Ints  # of each cell
    trail: Ints  # the cells in the order of their making
    queue: Ints  # the cells to split others by: those from SETTLED to CELLS are still waiting
    waiting: Ints
    touched: Ints  # the first TOUCHED nodes here are the next to be split off, by their keys
    key: Ints
    tally: Ints  # CELLS, SETTLED, TOUCHED and WORK


def equitable(graph: ColouredGraph) -> Partition:
    """The coarsest equitable partition that keeps the graph's colours apart."""
    n = len(graph.colour)
    part = Partition._make([*np.zeros((9, n + 1), np.int64), np.array([1, 0, n, 0])])
    part.order[:] = part.place[:] = part.touched[:] = np.arange(n + 1)
    part.key[:n] = graph.colour
    part.end[0], part.waiting[0] = n, 1
    settle(graph, part, np.zeros(n + 1, np.int64), np.False_)
    return part


@inlined
def mix(value: int) -> int:
    """A hash of `WEIGHT_BITS` bits."""
    bits = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(bits >> np.uint64(64 - WEIGHT_BITS))  # type: ignore[return-value]


@compiled
def settle(graph: ColouredGraph, part: Partition, trace: Ints, compare: np.bool_) -> bool:
    """Split off the touched nodes, and refine. This is Hopcroft's method, O(arcs × log nodes).

    A hash of each round is written to `trace`, or compared with it: False as soon as one differs.
    """
    order, _, cell, end, _, queue, waiting, touched, key, tally = part
    _split(part)
    while tally[SETTLED] < tally[CELLS]:
        splitter = queue[tally[SETTLED]]
        waiting[splitter] = 0
        seen, size = splitter, 0
        for at in range(splitter, end[splitter]):
            first, last = graph.start[order[at]], graph.start[order[at] + 1]
            tally[WORK] += 1 + last - first
            for arc in range(first, last):
                node = graph.neighbour[arc]
                if end[cell[node]] - cell[node] == 1:
                    seen += mix((cell[node] << _KEY_BITS) + graph.weight[arc])
                    continue
                if not key[node]:
                    touched[size] = node
                    size += 1
                key[node] += graph.weight[arc]
        tally[TOUCHED] = size
        if size:
            seen += _split(part)
        seen += tally[CELLS]
        if compare and trace[tally[SETTLED]] != seen:
            return False
        trace[tally[SETTLED]] = seen
        tally[SETTLED] += 1
    return True


@compiled
def _split(part: Partition) -> int:
    """Give the touched nodes of each key a cell of their own, and return a hash of the keys."""
    order, place, cell, end, trail, queue, waiting, touched, key, tally = part
    size, seen = tally[TOUCHED], 0
    for i in range(size):
        node = touched[i]
        key[node] = (cell[node] << _KEY_BITS) + key[node] % (1 << _KEY_BITS)
        seen += mix(key[node])
    _sort(touched, key, size)
    i = 0
    while i < size:
        old, largest = cell[touched[i]], -1
        while i < size and cell[touched[i]] == old:
            first = i
            while i < size and key[touched[i]] == key[touched[first]]:
                i += 1
            new = end[old] - (i - first)
            if new == old:
                break
            for at in range(new, end[old]):
                node, other = touched[first + at - new], order[at]
                order[place[node]], place[other] = other, place[node]
                order[at], place[node], cell[node] = node, at, new
            end[new], end[old], waiting[new] = end[old], new, 1
            trail[tally[CELLS]] = queue[tally[CELLS]] = new
            if largest < 0 or i - first > end[queue[largest]] - queue[largest]:
                largest = tally[CELLS]
            tally[CELLS] += 1
        # The neighbours in one piece follow from those in the others, so the largest need not be queued.
        if largest >= 0 and not waiting[old] and end[queue[largest]] - queue[largest] > end[old] - old:
            waiting[queue[largest]], waiting[old], queue[largest] = 0, 1, old
    for i in range(size):
        key[touched[i]] = 0
    return seen


@inlined
def _sort(nodes: Ints, key: Ints, size: int) -> None:
    """Shell's sort, which needs no memory and is quick where most keys are equal."""
    gap = size
    while gap > 1:
        gap = (gap + 1) // 3 | 1
        for i in range(gap, size):
            node, j = nodes[i], i
            while j >= gap and key[nodes[j - gap]] > key[node]:
                nodes[j] = nodes[j - gap]
                j -= gap
            nodes[j] = node


@compiled
def undo(part: Partition, cells: int) -> None:
    """Join the latest cells again, until `cells` are left."""
    for made in range(part.tally[CELLS] - 1, cells - 1, -1):
        new = part.trail[made]
        old = part.cell[part.order[new - 1]]
        for at in range(new, part.end[new]):
            part.cell[part.order[at]] = old
        part.end[old] = part.end[new]
        part.waiting[part.queue[made]] = 0
    part.tally[CELLS] = part.tally[SETTLED] = cells
