"""The hosts of a fabric: choose some of them, and put a machine at each."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from topologies.builder import NetworkBuilder, check_size
from topologies.network import Network
from topologies.readers import hostlist
from topologies.readers.machine import Machine, Nic
from topologies.settings import Settings
from topologies.support.errors import InputError, quoted

if TYPE_CHECKING:
    from topologies.support.compiled import Bools

Port = tuple[int, int]  # a rank of the fabric, and the node at its cable's other end


def only(network: Network, names: str) -> Network:
    """The network with the ranks of these hosts alone, less the switches that then lead nowhere."""
    hosts = {rank: _host(network, rank) for rank in network.ranks.tolist()}
    chosen = hostlist.chosen_hosts(names, set(hosts.values()))
    kept = ~network.is_rank
    kept[[rank for rank, host in hosts.items() if host in chosen]] = True
    pairs = np.unique(np.sort([network.src, network.dst], axis=0), axis=1)
    while True:
        degree = np.bincount(pairs[:, kept[pairs].all(axis=0)].ravel(), minlength=len(kept))
        if not (dead := kept & ~network.is_rank & (degree < 2)).any():
            return network.among(kept)
        kept &= ~dead


def with_nics(machine: Machine, names: str) -> Machine:
    """The machine with only these NICs, in this order."""
    ids = machine.network.ids
    nics: list[Nic] = []
    for name in dict.fromkeys(hostlist.expand(names)):
        if not (named := [nic for nic in machine.nics if name in (nic.device, ids[nic.node])]):
            known = ", ".join(nic.device or ids[nic.node] for nic in machine.nics)
            raise InputError(f"nics: the host has no NIC {quoted(name)}; it has {known}")
        nics += named
    return machine._replace(nics=nics)


def populate(fabric: Network, machine: Machine, settings: Settings) -> Network:
    """The fabric with a copy of the machine in place of each host's ranks. Its nodes are named host/node."""
    inner, fabric = machine.network, _outside_hosts(fabric)
    ports: dict[str, list[Port]] = {_host(fabric, rank): [] for rank in fabric.ranks.tolist()}
    cables = list(zip(fabric.src.tolist(), fabric.dst.tolist(), strict=True))
    ends = sorted({*cables, *((b, a) for a, b in cables)})
    for near, far in ends:
        if fabric.is_rank[near] and _host(fabric, near) != _host(fabric, far):
            ports[_host(fabric, near)].append((near, far))
    check_size(
        ranks=len(ports) * len(inner.ranks),
        nodes=len(ports) * len(inner.ids),
        links=len(ports) * len(inner.src),
    )
    builder, numbers = NetworkBuilder(), {}
    shared = _nvswitches(inner, settings)
    for host, own in ports.items():
        block = fabric.ids[own[0][1]] if own else host
        names = [f"{block if shared[node] else host}/{name}" for node, name in enumerate(inner.ids)]
        numbers[host] = [
            builder.numbers[name]
            if shared[node] and name in builder.numbers
            else builder.copy(inner, node, name, host)
            for node, name in enumerate(names)
        ]
    builder.links_of(inner, np.array(list(numbers.values())))
    switches = {
        v: builder.copy(fabric, v, fabric.ids[v], None) for v in np.flatnonzero(~fabric.is_rank).tolist()
    }
    plugs = {(near, far): (switches[near], np.inf) for near, far in ends if near in switches}
    for (near, far), nic in _plugged(fabric, machine, ports, settings).items():
        plugs[near, far] = numbers[_host(fabric, near)][nic.node], nic.rate or np.inf
    for link, (a, b) in enumerate(cables):
        if (a, b) in plugs and (b, a) in plugs:
            (src, src_rate), (dst, dst_rate) = plugs[a, b], plugs[b, a]
            rate = min(fabric.bandwidth[link], src_rate, dst_rate)
            lanes, medium = int(fabric.lanes[link]), fabric.medium[link]
            builder.link(src, dst, rate, fabric.latency[link], lanes, duplex=False, medium=medium)
    return builder.build()


def _nvswitches(inner: Network, settings: Settings) -> Bools:
    """The machine's NVSwitches if the hosts of a block share them, and otherwise no node."""
    shared = ~inner.is_rank & settings.flag("nvlink_blocks")
    shared[inner.src[~inner.is_rank[inner.dst]]] = False
    shared &= np.bincount(inner.src, minlength=len(shared)) > 1
    if shared.any():
        settings.assume("the hosts of each block or leaf switch are one NVLink domain (--nvlink-blocks)")
    elif settings.flag("nvlink_blocks"):
        raise InputError("nvlink blocks: the host has no NVSwitch for a block to share; see --gpu")
    return shared


def _outside_hosts(fabric: Network) -> Network:
    """The fabric less the switches that serve one host alone, such as NVSwitches: the machine has its own."""
    hosts = np.unique([_host(fabric, node) for node in range(len(fabric.ids))], return_inverse=True)[1]
    if len(set(hosts[fabric.ranks])) == 1:
        return fabric
    pairs = np.concatenate([[fabric.src, hosts[fabric.dst]], [fabric.dst, hosts[fabric.src]]], axis=1)
    served = np.bincount(np.unique(pairs, axis=1)[0], minlength=len(hosts))
    return fabric.among(fabric.is_rank | (served > 1))


def _host(network: Network, rank: int) -> str:
    return network.hosts[rank] or network.ids[rank]


def _plugged(
    fabric: Network, machine: Machine, ports: dict[str, list[Port]], settings: Settings
) -> dict[Port, Nic]:
    """The NIC of each port: the one of the same device name, or else the one at its place in order.

    Once one name of a series such as mlx5_0, mlx5_1 matches, the others of it take no NIC of another name.
    Places are counted over all hosts that name their adapters alike, so a missing adapter leaves a gap.
    Where ports are left over, as those for storage are, they are the slowest.
    """
    devices = {rank: fabric.ids[rank].partition("/")[2] for rank in fabric.ranks.tolist()}
    alike = defaultdict(list)
    for device in sorted(set(devices.values()) - {""}, key=hostlist.natural):
        alike[re.sub("[0-9]+$", "", device)].append(device)
    places = {device: place for names in alike.values() for place, device in enumerate(names)}
    by_name = {nic.device: nic for nic in machine.nics if nic.device}
    matched = {device for names in alike.values() if by_name.keys() & names for device in names}
    count = len(machine.nics)
    plugged: dict[Port, Nic] = {}
    for own in ports.values():
        named = {port: by_name[devices[port[0]]] for port in own if devices[port[0]] in by_name}
        rest = [port for port in own if devices[port[0]] not in matched]
        free = [nic for nic in machine.nics if nic not in named.values()]
        names = [devices[rank] for rank, _ in rest]
        slots = [places.get(name, count) for name in names]
        if not named and max(slots, default=0) < count and len(set(slots)) == len(set(names)):
            plugged |= {port: machine.nics[slot] for port, slot in zip(rest, slots, strict=True)}
            continue
        rates = fabric.bandwidth[fabric.find_links(*np.array(rest, np.int64).reshape(-1, 2).T)]
        fastest = np.sort(np.argsort(-rates, kind="stable")[: len(free)])
        plugged |= named | {rest[place]: nic for place, nic in zip(fastest.tolist(), free, strict=False)}
    settings.assume(
        f"each of {len(ports)} hosts' ports take its {count} NICs by name, or else in order (--nics)"
    )
    used = {host: sum(port in plugged for port in own) for host, own in ports.items()}
    if short := sorted((cabled, host) for host, cabled in used.items() if cabled < count):
        some = ", ".join(f"{host} has {cabled}" for cabled, host in short[:3])
        settings.assume(
            f"{len(short)} hosts have fewer ports than NICs ({some}): their other NICs are not cabled "
            "(--only-hosts leaves hosts out)"
        )
    if spare := sum(map(len, ports.values())) - len(plugged):
        settings.assume(f"{spare} ports are left out, as their hosts have no NIC for them")
    return plugged
