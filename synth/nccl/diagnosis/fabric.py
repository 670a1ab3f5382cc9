"""Which of the logs' hosts are under each switch of a network."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from synth.model.cluster import Cluster, LinkClass
from topologies.support.compiled import Bools

_MOST_UPLINKS = 4  # of a switch, beyond which its name says more than a list of them


class SwitchTiers:
    """`below[switch]` marks the hosts whose traffic climbs to it. `named` has the network's name for each."""

    def __init__(self, cluster: Cluster, hosts: Sequence[str], named: Sequence[str | None]) -> None:
        network, classes = cluster.network, cluster.classes
        self._network, self._hosts = network, np.array(hosts)
        column = {name: number for number, name in enumerate(named) if name}
        self.below: dict[int, Bools] = {}
        for rank in network.ranks.tolist():
            if (host := network.hosts[rank]) in column:
                for leaf in network.dst[cluster.nics(rank)].tolist():
                    self.below.setdefault(leaf, np.zeros(len(hosts), bool))[column[host]] = True
        leaves = set(network.dst[classes == LinkClass.NIC].tolist())
        self._parents: dict[int, list[int]] = {}
        tier = dict(self.below)
        while tier:
            above: dict[int, Bools] = {}
            for switch, own in tier.items():
                heads = network.dst[network.out_start[switch] : network.out_start[switch + 1]].tolist()
                self._parents[switch] = [
                    head for head in heads if head not in self.below and head not in leaves
                ]
                for parent in self._parents[switch]:
                    above[parent] = above.get(parent, own) | own
            self.below |= above
            tier = above

    def sets(self) -> list[Bools]:
        """The distinct sets of hosts under a switch, other than all of them."""
        return list({own.tobytes(): own for own in self.below.values() if not own.all()}.values())

    def uplinks_above(self, names: Sequence[str]) -> Iterator[tuple[str, tuple[str, str]]]:
        """The first switches that have exactly these hosts below them, or the others, with their uplinks."""
        side, ids = np.isin(self._hosts, names), self._network.ids
        uplinks = [
            (ids[switch], (ids[switch], ids[parent]))
            for wanted in (side, ~side)
            for switch, own in self.below.items()
            if np.array_equal(own, wanted)
            for parent in self._parents[switch]
            if not np.array_equal(self.below[parent], own)
        ]
        yield from uplinks[:_MOST_UPLINKS]
