"""The least bandwidth term on a tiny network, by trying everything that the model allows for each chunk.

It shares no code with the product. Switches only forward.
"""

import math
from collections import Counter
from itertools import pairwise, product

import numpy as np
from scipy.optimize import linprog

from tests import reference
from topologies.json_format import to_dict


class BruteForce:
    def __init__(self, problem, steps, latencies=None):
        nodes, self.links = reference.graph(to_dict(problem.network))
        self.cells = {cell: i for i, cell in enumerate(product(range(steps), self.links))}
        self.steps = steps
        self.blocks = []  # each block's bytes, and a row of 0s and 1s or more for each way to move a chunk
        for members in problem.groups:
            group = [problem.network.ids[node] for node in members]
            routes = [self._routes(group, nodes, limit) for limit in latencies or [math.inf] * steps]
            known = {}
            for b, (size, holders, wanters) in enumerate(
                reference.blocks({"groups": [group]} | problem.record())
            ):
                adds = problem.listed.sums[b] if problem.listed else problem.pattern.summed
                if (key := (tuple(holders), tuple(wanters), adds)) not in known:
                    known[key] = self._journeys(len(group), holders, wanters, routes, adds)
                self.blocks.append((size, known[key]))
        self.seconds = np.array([1 / self.links[link][0] for _, link in self.cells])

    @property
    def possible(self):
        return all(len(journeys) for _, journeys in self.blocks)

    def payment(self, prices):
        """The least that the collective pays, for prices by (step, link)."""
        vector = np.array([prices[cell] for cell in self.cells])
        return sum(size * (journeys @ vector).min(initial=math.inf) for size, journeys in self.blocks if size)

    def sliced(self, slices):
        """The optimum with so many chunks a block: a depth-first search over the journey of every chunk."""
        chunks = [
            (number, journeys * self.seconds * size / slices)
            for number, (size, journeys) in enumerate(self.blocks)
            for _ in range(slices)
        ]
        best = math.inf

        def search(depth, load, first):
            nonlocal best
            number, options = chunks[depth]
            terms = (load + options).reshape(len(options), self.steps, -1).max(axis=2).sum(axis=1)
            twin = depth + 1 < len(chunks) and chunks[depth + 1][0] == number
            for i in np.argsort(terms):
                if i >= first and terms[i] < best * (1 - 1e-9):
                    if depth + 1 == len(chunks):
                        best = terms[i]
                    else:
                        search(depth + 1, load + options[i], i if twin else 0)

        search(0, 0, 0)
        return best

    def free(self):
        """The optimum for any slicing: an LP over all journeys."""
        loads = np.vstack([journeys * self.seconds * size for size, journeys in self.blocks]).T
        block = np.repeat(np.arange(len(self.blocks)), [len(journeys) for _, journeys in self.blocks])
        serves = block == np.arange(len(self.blocks))[:, None]
        lasts = np.repeat(np.eye(self.steps), len(self.links), axis=0)
        unit = loads.max() or 1
        solved = linprog(
            np.r_[np.zeros(len(block)), np.ones(self.steps)],
            np.hstack([loads / unit, -lasts]),
            np.zeros(len(loads)),
            np.hstack([serves, np.zeros((len(serves), self.steps))]),
            np.ones(len(serves)),
        )
        return solved.fun * unit

    def _routes(self, group, nodes, limit):
        """By receiver: each sender's position and route."""
        into, paths = [[] for _ in group], [(rank,) for rank in group]
        for path in paths:
            end = path[-1]
            quick = sum(self.links[hop][1] for hop in pairwise(path)) <= limit * (1 + 1e-9)
            if len(path) > 1 and end in group and quick:
                into[group.index(end)].append((group.index(path[0]), path))
            if len(path) == 1 or nodes[end]["kind"] == "switch" or nodes[end].get("forwards"):
                paths += [(*path, b) for a, b in self.links if a == end and b not in path]
        return into

    def _journeys(self, n, holders, wanters, routes, adds):
        """A state is the contributions that each rank holds. A journey that loads more than another goes."""
        whole = frozenset(holders)
        own = {p: frozenset({p}) if adds else whole for p in holders}
        states = {tuple(own.get(p, frozenset()) for p in range(n)): [Counter()]}
        for step in range(self.steps):
            following = {}
            for state, loads in states.items():
                choices = [list(self._choices(state, v, routes[step][v], step, adds)) for v in range(n)]
                if step == self.steps - 1:
                    choices = [
                        [choice for choice in options if choice[0] == whole] if v in wanters else options[:1]
                        for v, options in enumerate(choices)
                    ]
                for chosen in product(*choices):
                    more = Counter(cell for _, cells in chosen for cell in cells)
                    after = tuple(value for value, _ in chosen) if step < self.steps - 1 else ()
                    following.setdefault(after, []).extend(load + more for load in loads)
            states = {state: _least(loads) for state, loads in following.items()}
        rows = [[load[cell] for cell in self.cells] for load in states.get((), [])]
        return np.array(rows).reshape(len(rows), len(self.cells))

    @staticmethod
    def _choices(state, v, routes, step, adds):
        """What a rank can hold after the step: its value plus any others, or one copy."""
        sums, copies = [(state[v], [])], []
        for u, route in routes:
            cells = [(step, hop) for hop in pairwise(route)]
            if state[u] and state[u] != state[v]:
                copies.append((state[u], cells))
            if adds:
                sums += [(value | state[u], used + cells) for value, used in sums if not value & state[u]]
        return sums + copies


def _least(loads):
    kept = []
    for load in sorted(loads, key=Counter.total):
        if not any(all(load[cell] >= count for cell, count in other.items()) for other in kept):
            kept.append(load)
    return kept
