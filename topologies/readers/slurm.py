"""The fabric of Slurm's tree and block plugins, from the entries of either of its files."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from topologies.builder import NetworkBuilder, check_size
from topologies.network import Network
from topologies.readers import hostlist
from topologies.readers.machine import Machine
from topologies.readers.slurm_conf import Entry
from topologies.settings import Settings, whole
from topologies.support.errors import InputError, located, quoted

_MAX_ENTRIES = 500_000


class _Switch(NamedTuple):
    hosts: list[str]
    children: list[str]


def build(entries: Iterable[Entry], settings: Settings, machine: Machine | None) -> Network:
    """The fabric. With a machine, a host has a rank for each NIC, which `hosts.populate` then replaces."""
    tree = _tree(entries, settings)
    leaves = defaultdict(list)
    for name, switch in tree.items():
        for host in switch.hosts:
            leaves[host].append(name)
    check_size(nodes=len(leaves))
    only = settings.get("only_hosts")
    wanted = leaves if only is None else hostlist.chosen_hosts(only, leaves)
    _join_parts(tree, [above for host, above in leaves.items() if host in wanted], settings)
    rates = [nic.rate for nic in machine.nics] if machine else [None]
    speeds = [
        rate or settings.unstated_bandwidth("each host's or NIC's link to its switch") for rate in rates
    ]
    builder, latency = NetworkBuilder(), settings.unstated_latency()
    cables = []
    below: dict[str, float] = defaultdict(float)
    for host, above in leaves.items():
        ids = [f"{host}/{k}" for k in range(len(speeds))] if machine else [host]
        ranks = [builder.rank(name, host=host) for name in ids] if host in wanted else []
        for k in range(max(len(speeds), len(above))):
            leaf, nic = above[k % len(above)], k % len(speeds)
            below[leaf] += speeds[nic]
            cables += [(ranks[nic], leaf, speeds[nic])] if ranks else []
    numbers = {name: builder.switch(f"switch-{name}" if name in leaves else name) for name in tree}
    for rank, leaf, speed in cables:
        builder.link(rank, numbers[leaf], speed, latency)
    for child, parent, rate in _uplinks(tree, below, settings):
        lanes = math.ceil(round(rate / max(speeds), 9)) or 1
        builder.link(numbers[child], numbers[parent], rate / lanes, latency, lanes)
    if not machine:
        settings.assume("each host is one rank (--host)")
    return builder.build()


def _tree(entries: Iterable[Entry], settings: Settings) -> dict[str, _Switch]:
    tree: dict[str, _Switch] = {}
    blocks, listed = [], 0
    sizes: set[int] = set()
    for place, fields in entries:
        with located(place):
            # scontrol has no BlockSizes, but gives the size of each block and of each aggregate.
            if stated := fields.get("blocksizes", fields.get("blocksize")):
                sizes |= {whole(size, "BlockSizes") for size in stated.split(",")}
            if "linkspeed" in fields:
                settings.assume("LinkSpeed has no unit and is ignored, as Slurm ignores it (--bandwidth)")
            if not (name := fields.get("switchname") or fields.get("blockname")):
                if fields.keys() & {"blocksizes", "aggregatedblock"}:
                    continue
                raise InputError("SwitchName or BlockName is missing")
            if name in tree:
                raise InputError(f"{quoted(name)} is defined twice")
            # Above level 0, scontrol repeats the hosts of the switches below.
            hosts = fields.get("nodes", "") if fields.get("level", "0") == "0" else ""
            lists = (
                list(dict.fromkeys(hostlist.expand(names))) for names in (hosts, fields.get("switches", ""))
            )
            tree[name] = _Switch(*lists)
            if (listed := listed + sum(map(len, tree[name]))) > _MAX_ENTRIES:
                raise InputError(f"past the limit of {_MAX_ENTRIES:,} listed names")
            if "blockname" in fields:
                blocks.append(name)
    for name, switch in tree.items():
        if unknown := [child for child in switch.children if child not in tree]:
            raise InputError(f"switch {quoted(name)} lists {quoted(unknown[0])}, which no SwitchName defines")
    if blocks:
        _stack_blocks(tree, blocks, sorted(sizes))
        settings.assume("each block is one switch, and consecutive blocks join by BlockSizes under one root")
    if not (empty := dict.fromkeys(name for name, switch in tree.items() if not any(switch))):
        return tree
    names = ", ".join(map(quoted, list(empty)[:8]))
    more = ", ..." if len(empty) > 8 else ""
    settings.assume(f"left out, as they list neither Nodes nor Switches: {names}{more}")
    return {
        name: _Switch(hosts, [child for child in children if child not in empty])
        for name, (hosts, children) in tree.items()
        if name not in empty
    }


def _stack_blocks(tree: dict[str, _Switch], level: list[str], sizes: list[int]) -> None:
    """Add a level of switches for each block size after the first, and a root."""
    for small, large in pairwise(sizes):
        if 1 < (step := large // small) < len(level):
            groups = [level[i : i + step] for i in range(0, len(level), step)]
            level = [_add_above(tree, f"blocks{large}.{i}", group) for i, group in enumerate(groups)]
    if len(level) > 1:
        _add_above(tree, "root", level)


def _add_above(tree: dict[str, _Switch], name: str, children: list[str]) -> str:
    while name in tree:
        name += "+"
    tree[name] = _Switch([], children)
    return name


def _join_parts(tree: dict[str, _Switch], homes: list[list[str]], settings: Settings) -> None:
    """Refuse a fabric in several parts, or add a root. `homes` has the leaves of each host."""
    leader = {name: name for name in tree}

    def find(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    for first, *others in [*homes, *([name, *switch.children] for name, switch in tree.items())]:
        for other in others:
            leader[find(other)] = find(first)
    parts = list(dict.fromkeys(find(leaves[0]) for leaves in homes))
    if len(parts) < 2:
        return
    if not settings.flag("add_root"):
        shown = ", ".join(map(quoted, parts[:8])) + (", ..." if len(parts) > 8 else "")
        raise InputError(
            f"the network is split into {len(parts)} separate parts, at the switches {shown}: no root switch "
            "connects them. Add one to the file or with --add-root, or choose one part with --only-hosts"
        )
    children = {child for switch in tree.values() for child in switch.children}
    _add_above(tree, "root", [name for name in tree if name not in children])
    settings.assume(f"one root switch joins the file's {len(parts)} separate parts (--add-root)")


def _uplinks(
    tree: dict[str, _Switch], from_hosts: dict[str, float], settings: Settings
) -> Iterator[tuple[str, str, float]]:
    """Child, parent and capacity: a switch passes on all that it gets, shared equally among its parents."""
    parents = Counter(child for switch in tree.values() for child in switch.children)
    if not parents:
        return
    ratio = settings.oversubscription
    settings.assume(
        f"leaf uplinks are oversubscribed {ratio:g}:1, and the tiers above do not block (--oversubscription)"
    )
    try:
        order = list(
            TopologicalSorter({name: switch.children for name, switch in tree.items()}).static_order()
        )
    except CycleError as error:
        raise InputError(f"switch {quoted(error.args[1][0])} is below itself") from None
    upward: dict[str, float] = {}
    for name in order:
        shares = {child: upward[child] / parents[child] for child in tree[name].children if upward[child]}
        upward[name] = from_hosts[name] / ratio + sum(shares.values())
        yield from ((child, name, share) for child, share in shares.items())
