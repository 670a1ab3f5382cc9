"""Orders of the free GPUs in which a framework's ranks may be laid. Each keeps a host's GPUs together."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from synth.model.cluster import Cluster, LinkClass
from synth.placement.jobs.transformer import Degrees
from synth.placement.pool import RankPool
from topologies.structure import levels
from topologies.support.compiled import Floats, Ints


class Lines:
    """A line has a slot for each job rank."""

    def __init__(self, pool: RankPool, cluster: Cluster) -> None:
        self.pool, self.cluster = pool, cluster
        nested, index = levels(pool.original), np.searchsorted(pool.original.ranks, pool.origin)
        self.clusters = [pool.host, *nested.clusters[:, index]]
        self.rails = np.zeros(len(pool), np.int64) if nested.rails is None else nested.rails[index]

    def of(self, degrees: Degrees) -> Iterator[Ints]:
        """The natural order first, and then those that follow the network."""
        seen = set()
        for line in self._all(degrees):
            line = self.pool.allowed(line[None])[0]
            if line.tobytes() not in seen:
                seen.add(line.tobytes())
                yield line

    def _all(self, degrees: Degrees) -> Iterator[Ints]:
        (t, c, e, p, _), ranks = degrees, degrees.ranks
        yield self.pool.listed[:ranks]
        host, stage = int(np.bincount(self.pool.host).max()), ranks // p
        for order in self._orders:
            for sizes in ((1,), (t,), (t, t * c), (t, t * e), (t, t * c, t * c * e, stage)):
                line = self._aligned(order, sizes, ranks)
                yield line
            block = int(np.lcm(host, t * max(c, e)))
            if p > 1 and stage % block == 0:  # a pipeline's stages side by side, and its replicas apart
                yield self._aligned(order, (t, block), ranks).reshape(-1, p, block).transpose(1, 0, 2).ravel()

    def _aligned(self, order: Ints, sizes: tuple[int, ...], ranks: int) -> Ints:
        """From each cluster a multiple of the largest size that it can hold, while enough ranks remain."""
        for labels in self.clusters:
            _, cluster, counts = np.unique(labels[order], return_inverse=True, return_counts=True)
            size = max((size for size in sizes if size <= counts.max()), default=0)
            size = size or (int(counts.max()) if sizes[0] % counts.max() == 0 else 1)
            by_cluster = np.argsort(cluster, kind="stable")
            place = np.empty(len(order), np.int64)
            place[by_cluster] = np.arange(len(order)) - (np.cumsum(counts) - counts).repeat(counts)
            if (kept := place < (counts - counts % size)[cluster]).sum() >= ranks:
                order = order[kept]
        return order[:ranks]

    @cached_property
    def _orders(self) -> list[Ints]:
        """Cluster by cluster, the fullest first: with damaged hosts last of all, and in their clusters."""
        pool, health = self.pool, self._health
        first_seen = np.full(self.rails.max() + 1, np.inf)
        np.minimum.at(first_seen, self.rails, pool.origin)
        keys: list[np.ndarray] = [pool.origin, first_seen[self.rails]]
        for labels in self.clusters:
            start = np.full(labels.max() + 1, np.inf)
            np.minimum.at(start, labels, pool.origin)
            keys += [start[labels], -np.bincount(labels, health)[labels].astype(np.float32)]
        weakest = np.ones(pool.host.max() + 1)
        np.minimum.at(weakest, pool.host, health)
        free = np.bincount(pool.host)[pool.host]
        return [np.lexsort([*keys, -free, -weakest[pool.host]]), np.lexsort(keys)]

    @cached_property
    def _health(self) -> Floats:
        """For each slot, the least share that it has of the usual GPU's NVLinks, NICs, and uplinks beyond."""
        cluster, network, nodes = self.cluster, self.cluster.network, self.pool.origin

        def out_of(*classes: LinkClass) -> Floats:
            links = np.isin(cluster.classes, classes)
            return np.bincount(network.src[links], network.capacity[links], len(network.ids)).astype(float)

        uplinks, ports = out_of(LinkClass.UPLINK), np.maximum(out_of(LinkClass.NIC), 1)
        upward = np.minimum(uplinks / ports, 1)[network.dst] if uplinks.any() else np.ones(len(network.dst))
        nics = [cluster.nics(node) for node in nodes.tolist()]
        measures = (
            out_of(LinkClass.NVLINK)[nodes],
            out_of(LinkClass.PCIE)[nodes],
            np.array([network.capacity[own].sum() for own in nics]),
            np.array([upward[own].sum() for own in nics]),
        )
        shares = [np.minimum(rates / usual, 1) for rates in measures if (usual := np.median(rates)) > 0]
        return np.min([np.ones(len(nodes)), *shares], axis=0).round(3)
