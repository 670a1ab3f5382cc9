"""Rings and chains through GPUs that are linked directly, chosen to load all the lanes evenly."""

from functools import cache, lru_cache
from itertools import permutations

import numpy as np

from topologies.support.compiled import Floats, Ints

MOST_GPUS = 8  # every order is tried; a larger mesh is taken in order of rank
_NO_LINK = 0.2  # lanes: about what PCIe gives a pair with no link of its own
_SWEEPS = 40

Lanes = tuple[tuple[int, ...], ...]


@lru_cache(256)
def mesh_rings(lanes: Lanes) -> Ints:
    """Rings, a row each: one or four for each lane of the GPU that has the fewest."""
    orders = _orders(len(lanes))
    orders = orders[orders[:, 0] == 0]
    closed = np.column_stack([orders, orders[:, 0]])
    fewest = min(max(1, min(map(sum, lanes))), 32)
    ideal = 1 / fewest + 1e-9
    load, rings = _balanced(lanes, [closed] * fewest, ideal)
    if load > ideal:
        finer_load, more_rings = _balanced(lanes, [closed] * 4 * fewest, ideal)
        if round(finer_load, 9) < round(load, 9):
            rings = more_rings
    return rings[:, :-1]


@lru_cache(256)
def mesh_paths(lanes: Lanes, first: tuple[int, ...], last: tuple[int, ...]) -> Ints:
    """A path through all GPUs from each first one to each last. It ends anywhere if those are the same."""
    orders = _orders(len(lanes))
    between = {
        (a, b): orders[(orders[:, 0] == a) & ((orders[:, -1] == b) | (a == b))]
        for a, b in set(zip(first, last, strict=True))
    }
    return _balanced(lanes, [between[ends] for ends in zip(first, last, strict=True)])[1]


@cache
def _orders(count: int) -> Ints:
    return np.array(list(permutations(range(count))))


def _balanced(lanes: Lanes, choices: list[Ints], enough: float = 0.0) -> tuple[float, Ints]:
    """One path from each list, and the busiest lane's share of the buffer.

    This is best-response local search on the sum of squared loads, with ties broken by a fixed seed.
    """
    width: Floats = np.maximum(lanes, _NO_LINK).ravel()
    missing = np.ravel(lanes) == 0
    random = np.random.default_rng(0)
    options = {}
    for paths in choices:
        if id(paths) not in options:
            links = paths[:, :-1] * len(lanes) + paths[:, 1:]
            gaps = missing[links].sum(axis=1)
            options[id(paths)] = paths[gaps == gaps.min()], links[gaps == gaps.min()]
    load, picks = np.zeros(len(width)), [-1] * len(choices)
    best = np.inf, picks
    for _ in range(_SWEEPS):
        for channel, paths in enumerate(choices):
            links = options[id(paths)][1]
            if picks[channel] >= 0:
                load[links[picks[channel]]] -= 1
            price = (2 * load + 1 + 1.5 * random.random(len(load))) / width
            picks[channel] = int(price[links].sum(axis=1).argmin())
            load[links[picks[channel]]] += 1
        best = min(best, (float((load / width).max()) / len(choices), picks.copy()))
        if best[0] <= enough:
            break
    return best[0], np.array(
        [options[id(paths)][0][pick] for paths, pick in zip(choices, best[1], strict=True)]
    )
