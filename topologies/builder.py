"""Build a network from nodes and links, within the limits of size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from topologies.network import MAX_LINKS, MAX_NODES, MAX_RANKS, Medium, Network
from topologies.support.errors import InputError, quoted, suggestion

if TYPE_CHECKING:
    from topologies.support.compiled import Ints

DEFAULT_BANDWIDTH = 5e10
DEFAULT_LATENCY = 1e-6
MAX_LANES = 1_000_000

_Node = tuple[bool, bool, bool, bool, str | None]  # is a rank, forwards, multicasts, reduces, and its host


def check_size(*, ranks: int = 0, nodes: int = 0, links: int = 0) -> None:
    """Refuse counts past the limits. Call it before making anything of that size."""
    for count, limit, what in (
        (ranks, MAX_RANKS, "ranks"),
        (nodes, MAX_NODES, "nodes"),
        (links, MAX_LINKS, "links"),
    ):
        if count > limit:
            raise InputError(f"past the limit of {limit:,} {what}: it has at least {count:,}")


class NetworkBuilder:
    """Collects nodes, which get numbers in the order added, and links between those numbers."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._nodes: list[_Node] = []
        self._single: list[tuple[float, ...]] = []
        self._blocks: list[np.ndarray] = []
        self._ranks = self._links = 0

    def rank(self, name: str, *, forwards: bool = False, host: str | None = None) -> int:
        self._ranks += 1
        return self._add(name, (True, forwards, False, False, host))

    def switch(self, name: str, *, multicast: bool = False, reduces: bool = False) -> int:
        return self._add(name, (False, True, multicast, reduces, None))

    def ranks(self, count: int, *, forwards: bool = False, hosts: Ints | None = None) -> Ints:
        """Add the ranks r0, r1, ..., in the hosts of these numbers."""
        check_size(ranks=count)
        names = [None] * count if hosts is None else [f"host{number}" for number in hosts.tolist()]
        return self._extend(
            [f"r{i}" for i in range(count)], [(True, forwards, False, False, host) for host in names]
        )

    def switches(self, prefix: str, count: int, *, multicast: bool = False, reduces: bool = False) -> Ints:
        """Add the switches prefix0, prefix1, ..."""
        check_size(nodes=len(self._nodes) + count)
        return self._extend(
            [f"{prefix}{i}" for i in range(count)], [(False, True, multicast, reduces, None)] * count
        )

    def copies(self, network: Network, names: Sequence[str], hosts: Sequence[str | None]) -> Ints:
        """Add copies of a network, with a name and a host for every node. Returns a row for each copy."""
        columns = (network.is_rank, network.forwards, network.multicast, network.reduces)
        flags = np.stack(columns, axis=1).tolist() * (len(names) // len(network.ids))
        nodes = [
            (rank, forwards, multicast, reduces, host if rank else None)
            for (rank, forwards, multicast, reduces), host in zip(flags, hosts, strict=True)
        ]
        numbers = self._extend(names, nodes).reshape(-1, len(network.ids))
        self.links_of(network, numbers)
        return numbers

    def links_of(self, network: Network, numbers: Ints) -> None:
        """Add a network's links once for each row of `numbers`, which has the new number of each node."""
        check_size(links=len(numbers) * len(network.src))
        values = network.bandwidth, network.latency, network.lanes
        self.links(
            numbers[:, network.src], numbers[:, network.dst], *values, duplex=False, medium=network.medium
        )

    def copy(self, network: Network, node: int, name: str, host: str | None) -> int:
        """Add a node of another network under a new name."""
        if network.is_rank[node]:
            return self.rank(name, forwards=bool(network.forwards[node]), host=host)
        return self.switch(name, multicast=bool(network.multicast[node]), reduces=bool(network.reduces[node]))

    def number(self, name: object) -> int:
        """The number of a node added before."""
        if not isinstance(name, str) or name not in self.numbers:
            raise InputError(f"unknown node {quoted(name)}{suggestion(str(name), self.numbers)}")
        return self.numbers[name]

    def link(
        self,
        src: int,
        dst: int,
        bandwidth: float,
        latency: float,
        lanes: int = 1,
        *,
        duplex: bool = True,
        medium: int = Medium.UNSTATED,
    ) -> None:
        """Add one link, and its reverse if `duplex`."""
        if lanes > MAX_LANES:
            raise InputError(f"lanes: {quoted(lanes)} is past the limit of {MAX_LANES:,}")
        self._count_links(2 if duplex else 1)
        self._single.append((src, dst, bandwidth, latency, lanes, medium))
        if duplex:
            self._single.append((dst, src, bandwidth, latency, lanes, medium))

    def links(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        bandwidth: ArrayLike,
        latency: ArrayLike,
        lanes: ArrayLike = 1,
        *,
        duplex: bool = True,
        medium: ArrayLike = Medium.UNSTATED,
    ) -> None:
        """Add a link for each element of the arrays, which are broadcast together."""
        columns = np.broadcast_arrays(src, dst, bandwidth, latency, lanes, medium)
        self._count_links(columns[0].size * (2 if duplex else 1))
        block = np.stack(columns, axis=-1, dtype=float).reshape(-1, 6)
        self._blocks += [block, block[:, [1, 0, 2, 3, 4, 5]]] if duplex else [block]

    def build(self, *, parallel: bool = True) -> Network:
        """The network. Links between one pair of nodes become lanes of one link, with their mean bandwidth
        and their longest latency; without `parallel` they are repeats of one link, and must agree."""
        if not self._ranks:
            raise InputError("the network has no ranks")
        ids = tuple(self.numbers)
        rows = np.concatenate([np.array(self._single, float).reshape(-1, 6), *self._blocks])
        rows = rows[np.argsort(rows[:, 0] * len(ids) + rows[:, 1], kind="stable")]
        repeated = np.zeros(len(rows), bool)
        repeated[1:] = (rows[1:, :2] == rows[:-1, :2]).all(axis=1)
        differs, again = repeated.copy(), np.flatnonzero(repeated)
        differs[again] = ~np.isclose(rows[again], rows[again - 1], rtol=1e-12, atol=0).all(axis=1)
        for wrong, fault in (
            (rows[:, 0] == rows[:, 1], "joins a node to itself"),
            (differs & (not parallel), "is given twice, with different values (a link is duplex by default)"),
        ):
            if wrong.any():
                a, b = (quoted(ids[int(end)]) for end in rows[wrong.argmax(), :2])
                raise InputError(f"the link from {a} to {b} {fault}")
        first = np.flatnonzero(~repeated)
        src, dst, bandwidth, latency, lanes, media = rows[first].T.copy()
        if parallel and repeated.any():
            lanes = np.add.reduceat(rows[:, 4], first)
            latency = np.maximum.reduceat(rows[:, 3], first)
            mean = np.add.reduceat(rows[:, 2] * rows[:, 4], first) / lanes
            bandwidth = np.where(np.logical_or.reduceat(differs, first), mean, bandwidth)
        *flags, hosts = zip(*self._nodes, strict=True)
        is_rank, forwards, multicast, reduces = np.array(flags, bool)
        return Network(
            *(ids, is_rank, forwards, multicast, reduces, hosts),
            *(src.astype(np.int32), dst.astype(np.int32), bandwidth, latency, lanes.astype(np.int64)),
            media=media.astype(np.int8) if media.any() else None,
        )

    def _add(self, name: str, node: _Node) -> int:
        if not isinstance(name, str) or not name or "," in name:
            raise InputError(f"the id {quoted(name)} must be text without a comma")
        if name in self.numbers:
            raise InputError(f"the id {quoted(name)} is given twice")
        check_size(ranks=self._ranks, nodes=len(self._nodes) + 1)
        self.numbers[name] = len(self._nodes)
        self._nodes.append(node)
        return self.numbers[name]

    def _extend(self, names: Sequence[str], nodes: list[_Node]) -> Ints:
        """Add many nodes, whose names the program made."""
        first = len(self._nodes)
        self._ranks += sum(node[0] for node in nodes)
        check_size(ranks=self._ranks, nodes=first + len(nodes))
        self.numbers.update(zip(names, range(first, first + len(nodes)), strict=True))
        self._nodes += nodes
        assert len(self.numbers) == len(self._nodes), "an id is made twice"
        return np.arange(first, len(self._nodes))

    def _count_links(self, count: int) -> None:
        self._links += count
        check_size(links=self._links)
