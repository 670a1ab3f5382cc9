"""Orders of the free ranks in which neighbours lie near each other, the best connected ranks first."""

import numpy as np

from synth.placement.pool import RankPool
from topologies.support.compiled import Ints

_SAMPLE = 512


def cluster_order(pool: RankPool, chunk: int = 1) -> Ints:
    """Cluster by cluster, the fullest first, and by rail within the finest.

    Ranks that are left over when each finest cluster is cut into runs of `chunk` come last.
    """
    levels = pool.levels
    keys: list[np.ndarray] = [np.zeros(len(pool)) if levels.rails is None else levels.rails[pool.index]]
    for clusters in levels.clusters[:, pool.index]:
        keys += [clusters, -np.bincount(clusters, pool.capacity)[clusters].astype(np.float32)]
    order = np.lexsort(keys)
    if not len(levels.clusters):
        return order
    finest = levels.clusters[0, pool.index[order]]
    _, first, cluster, sizes = np.unique(finest, return_index=True, return_inverse=True, return_counts=True)
    spare = np.arange(len(order)) - first[cluster] >= (sizes - sizes % chunk)[cluster]
    return order[np.argsort(spare, kind="stable")]


def compact_set(pool: RankPool, count: int) -> Ints:
    """`count` slots around the slot that has so many nearest to it."""
    if count == len(pool):
        return np.arange(count)
    centres = np.arange(0, len(pool), 1 + len(pool) // _SAMPLE)
    spread = np.partition(pool.relayed[centres], count - 1, axis=1)[:, :count].sum(axis=1)
    return np.sort(np.argsort(pool.relayed[centres[spread.argmin()]], kind="stable")[:count])


def grown_order(pool: RankPool, count: int, chunk: int) -> Ints:
    """A compact set of `count` slots, in compact runs of `chunk` that start at the edge of what is left."""
    slots = compact_set(pool, count)
    remoteness = np.array([pool.relayed[slot, slots].sum(dtype=float) for slot in slots])
    taken, order = np.zeros(count), np.empty(count, np.int64)
    nearest, total = np.zeros((2, count))
    for place in range(count):
        if place % chunk:
            chosen = (nearest + total / (place % chunk) + taken).argmin()
        else:
            chosen = (remoteness - taken).argmax()
            nearest[:], total[:] = np.inf, 0
        order[place], taken[chosen] = slots[chosen], np.inf
        distance = pool.relayed[slots[chosen], slots]
        nearest = np.minimum(nearest, pool.direct[slots[chosen], slots])
        total += distance
        remoteness -= distance
    return order
