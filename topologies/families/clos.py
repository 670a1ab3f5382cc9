"""Folded Clos fabrics of switches with a real radix, in as many tiers as their ports need."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from topologies.builder import NetworkBuilder, check_size
from topologies.families.ports import Ports, add_ports
from topologies.families.spec import Spec
from topologies.support.errors import InputError
from topologies.support.units import counted

if TYPE_CHECKING:
    from topologies.support.compiled import Ints

OPTIONS = ("radix", "tiers", "taper", "rails", "access")
_RADIX = 64
_TIERS = ("leaf", "spine", "core", "supercore", "hypercore")


def clos(builder: NetworkBuilder, spec: Spec) -> Ints:
    ports = add_ports(builder, spec, spec.shape[0], railed=not spec.flag("spine", True))
    return add_clos(builder, spec, ports, spec.bandwidth)


def add_clos(builder: NetworkBuilder, spec: Spec, ports: Ports, rate: float) -> Ints:
    """One Clos above all the ports, or with `spine=no` one for each rail. Returns the top tier."""
    radix, apart = spec.count("radix", _RADIX, least=4), not spec.flag("spine", True)
    if apart and ports.rails == 1 < ports.width:
        raise InputError("spine=no gives each rail a fabric of its own, so it needs rails")
    planes = ports.rails if apart else 1
    count = len(ports.nodes) // planes
    down, up = _leaf_ports(radix, spec.oversubscription, ports.width if ports.rails == 1 else 1)
    tiers = _tiers(spec, count, radix, down)
    each = count if tiers == 1 else down
    leaves = builder.switches(_TIERS[0], planes * math.ceil(count / each)).reshape(planes, -1)
    if apart:
        ports.plug(builder, spec, leaves[:, np.arange(count) // each].T.ravel(), 1)
    else:
        ports.plug(builder, spec, leaves[0], each)
    split = f", whose leaves have {down} ports down and {up} up" if tiers > 1 else ""
    whose = f"each of {planes} rails is" if apart else "the fabric is"
    spec.assume(f"{whose} {counted(tiers, 'tier')} of switches with {radix} ports{split} (option radix)")
    return _add_above(builder, spec, leaves, up, radix, rate, _TIERS[1:tiers])


def _leaf_ports(radix: int, oversubscription: float, together: int) -> tuple[int, int]:
    """The ports down and up. Those down are a multiple of a host's where they can be."""
    up = max(1, math.floor(radix / (1 + oversubscription) + 1e-9))
    down = min(radix - up, math.floor(up * oversubscription + 1e-9))
    down = down - down % together or down
    return down, math.ceil(down / oversubscription - 1e-9)


def _tiers(spec: Spec, count: int, radix: int, down: int) -> int:
    rooms = [radix, *(down * radix * (radix // 2) ** above for above in range(len(_TIERS) - 1))]
    tiers = spec.count("tiers", min(1 + sum(room < count for room in rooms), len(rooms)))
    if tiers > len(rooms):
        raise InputError(f"tiers: {tiers} is past the limit of {len(rooms)}")
    if rooms[tiers - 1] < count:
        raise InputError(
            f"with radix {radix}, there is room in {counted(tiers, 'tier')} for {rooms[tiers - 1]:,} ports, "
            f"not for {count:,}"
        )
    return tiers


def _add_above(
    builder: NetworkBuilder, spec: Spec, below: Ints, up: int, radix: int, rate: float, names: tuple[str, ...]
) -> Ints:
    """A tier for each name. Each row of `below` is joined on its own, with `up` cables from every switch."""
    for name in names[:-1]:
        planes, count = below.shape
        pods = math.ceil(count / (radix // 2))
        size = math.ceil(count / pods)
        check_size(links=2 * below.size * up)
        above = builder.switches(name, planes * pods * up).reshape(planes, pods, up)
        builder.links(below[:, :, None], above[:, np.arange(count) // size], rate, spec.latency)
        below, up = above.transpose(0, 2, 1).reshape(-1, pods), size
    if not names:
        return below.ravel()
    planes, count = below.shape
    up = math.ceil(up / spec.ratio("taper") - 1e-9)
    check_size(links=2 * below.size * up)
    lanes = max(lanes for lanes in range(1, min(up, radix // count) + 1) if up % lanes == 0)
    top = builder.switches(names[-1], planes * up // lanes)
    builder.links(below[:, :, None], top.reshape(planes, 1, -1), rate, spec.latency, lanes)
    return top
