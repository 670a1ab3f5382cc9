"""Orders of the free ranks in which neighbours lie near each other, the best connected ranks first."""

import numpy as np

from synth.placement.site import Site
from topologies.compiled import Ints

_SAMPLE = 512


def cluster_order(site: Site, chunk: int = 1) -> Ints:
    """Cluster by cluster, the fullest first, and by rail within the finest.

    Ranks that are left over when each finest cluster is cut into runs of `chunk` come last.
    """
    levels = site.levels
    keys: list[np.ndarray] = [np.zeros(len(site)) if levels.rails is None else levels.rails[site.index]]
    for clusters in levels.clusters[:, site.index]:
        keys += [clusters, -np.bincount(clusters, site.capacity)[clusters].astype(np.float32)]
    order = np.lexsort(keys)
    if not len(levels.clusters):
        return order
    finest = levels.clusters[0, site.index[order]]
    _, first, cluster, sizes = np.unique(finest, return_index=True, return_inverse=True, return_counts=True)
    spare = np.arange(len(order)) - first[cluster] >= (sizes - sizes % chunk)[cluster]
    return order[np.argsort(spare, kind="stable")]


def compact_set(site: Site, count: int) -> Ints:
    """`count` seats around the seat that has so many nearest to it."""
    if count == len(site):
        return np.arange(count)
    centres = np.arange(0, len(site), 1 + len(site) // _SAMPLE)
    spread = np.partition(site.relayed[centres], count - 1, axis=1)[:, :count].sum(axis=1)
    return np.sort(np.argsort(site.relayed[centres[spread.argmin()]], kind="stable")[:count])


def grown_order(site: Site, count: int, chunk: int) -> Ints:
    """A compact set of `count` seats, in compact runs of `chunk` that start at the edge of what is left."""
    seats = compact_set(site, count)
    remoteness = np.array([site.relayed[seat, seats].sum(dtype=float) for seat in seats])
    taken, order = np.zeros(count), np.empty(count, np.int64)
    nearest, total = np.zeros((2, count))
    for place in range(count):
        if place % chunk:
            chosen = (nearest + total / (place % chunk) + taken).argmin()
        else:
            chosen = (remoteness - taken).argmax()
            nearest[:], total[:] = np.inf, 0
        order[place], taken[chosen] = seats[chosen], np.inf
        distance = site.relayed[seats[chosen], seats]
        nearest = np.minimum(nearest, site.direct[seats[chosen], seats])
        total += distance
        remoteness -= distance
    return order
