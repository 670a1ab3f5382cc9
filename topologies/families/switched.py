"""Networks of switches: Clos fabrics, rails, dragonflies and torus pods behind a Clos."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from topologies.builder import NetworkBuilder, check_size
from topologies.families import clos
from topologies.families.direct import neighbours
from topologies.families.ports import Ports, add_direct, add_ports
from topologies.families.spec import Spec
from topologies.network import Medium
from topologies.support.errors import InputError

if TYPE_CHECKING:
    from topologies.support.compiled import Ints


def single_switch(builder: NetworkBuilder, spec: Spec) -> Ints:
    ports, switch = add_ports(builder, spec, spec.shape[0]), np.array([builder.switch("switch")])
    ports.plug(builder, spec, switch, len(ports.nodes))
    return switch


def leaf_spine(builder: NetworkBuilder, spec: Spec) -> Ints:
    count, each = spec.shape
    ports = add_ports(builder, spec, spec.filled(count * each))
    leaves = builder.switches("leaf", math.ceil(len(ports.nodes) / each))
    ports.plug(builder, spec, leaves, each)
    uplinks = each / spec.oversubscription
    spines = builder.switches("spine", spec.count("spines", math.ceil(uplinks)))
    lanes = math.ceil(uplinks / len(spines))
    builder.links(
        leaves[:, None], spines, spec.bandwidth * (uplinks / (lanes * len(spines))), spec.latency, lanes
    )
    return spines


def fat_tree(builder: NetworkBuilder, spec: Spec) -> Ints:
    """Aggregation switch j of every pod joins the j-th set of core switches."""
    half, odd = divmod(spec.shape[0], 2)
    if odd:
        raise InputError(f"the radix must be even, not {spec.shape[0]}")
    ports = add_ports(builder, spec, spec.filled(2 * half**3))
    edges = builder.switches("edge", math.ceil(len(ports.nodes) / half))
    pods = math.ceil(len(edges) / half)
    aggregation = builder.switches("agg", pods * half).reshape(pods, half)
    uplink = spec.bandwidth / spec.oversubscription
    ports.plug(builder, spec, edges, half)
    builder.links(edges[:, None], aggregation[np.arange(len(edges)) // half], uplink, spec.latency)
    if pods == 1:
        return aggregation
    cores = builder.switches("core", half * half).reshape(half, half)
    builder.links(aggregation[:, :, None], cores, uplink, spec.latency)
    return cores


def add_rails(builder: NetworkBuilder, spec: Spec, ports: Ints, rate: float, domain: int = 0) -> Ints:
    """Join column k of `ports`, which has a row for each host, to rail switch k, under one spine.

    With an option for real switches, a Clos of those takes the place of these, which have any size.
    """
    if spec.options.keys() & clos.OPTIONS:
        return clos.add_clos(builder, spec, Ports.of(spec, ports, rate, railed=True, domain=domain), rate)
    hosts, count = ports.shape
    rails = builder.switches("rail", count)
    builder.links(ports, rails, rate, spec.latency)
    return _add_spine(builder, spec, rails, hosts, rate) if spec.flag("spine", True) else rails


def _add_spine(builder: NetworkBuilder, spec: Spec, leaves: Ints, below: int, rate: float) -> Ints:
    uplinks = below / spec.oversubscription
    lanes = math.ceil(uplinks)
    spine = np.array([builder.switch("spine")])
    builder.links(leaves, spine, rate * (uplinks / lanes), spec.latency, lanes)
    return spine


def _add_boxes(builder: NetworkBuilder, spec: Spec, inner: float) -> Ints:
    hosts, each = spec.shape
    check_size(ranks=hosts * each)
    ranks = builder.ranks(hosts * each, hosts=np.arange(hosts * each) // each).reshape(hosts, each)
    builder.links(ranks, builder.switches("inner", hosts)[:, None], spec.rate("inner", inner), spec.latency)
    return ranks


def rail(builder: NetworkBuilder, spec: Spec) -> Ints:
    return add_rails(builder, spec, _add_boxes(builder, spec, 450e9), spec.bandwidth)


def boxes(builder: NetworkBuilder, spec: Spec) -> Ints:
    ranks = _add_boxes(builder, spec, 300e9)
    outer = np.array([builder.switch("outer")])
    builder.links(ranks, outer, spec.rate("bandwidth", 25e9), spec.latency)
    return outer


def dragonfly(builder: NetworkBuilder, spec: Spec) -> Ints:
    """Global port p of a group leads p + 1 groups on (modulo the others), and is on router p mod routers."""
    groups, size, each = spec.shape
    check_size(links=groups * size * (size - 1))
    ports = add_ports(builder, spec, groups * size * each)
    routers = builder.switches("router", groups * size).reshape(groups, size)
    ports.plug(builder, spec, routers.ravel(), each)
    a, b = np.triu_indices(size, 1)
    builder.links(routers[:, a], routers[:, b], spec.bandwidth, spec.latency, medium=Medium.COPPER)
    cables = _global_cables(spec)
    check_size(links=groups * (groups - 1) * cables)
    if groups > 1:
        a, b = np.triu_indices(groups, 1)
        first = np.arange(cables)[:, None] * (groups - 1) - 1
        src, dst = routers[a, (first + b - a) % size], routers[b, (first + groups + a - b) % size]
        builder.links(src, dst, spec.rate("uplink", spec.bandwidth), spec.latency)
    return routers


def _global_cables(spec: Spec) -> int:
    """Between two groups of a dragonfly: with a radix, as many as its routers have ports for."""
    groups, size, each = spec.shape
    if "radix" not in spec.options:
        return spec.count("cables", 1)
    radix, local = spec.count("radix", 1), each + size - 1
    cables = spec.count("cables", max(1, (radix - local) * size // max(groups - 1, 1)))
    if (needed := local + math.ceil(cables * (groups - 1) / size)) > radix:
        raise InputError(f"radix: a router needs {needed} ports here, and has {radix}")
    spec.assume(f"a router uses {needed} of its {radix} ports, with {cables} cables between two groups")
    return cables


def pods(builder: NetworkBuilder, spec: Spec) -> Ints:
    count, each = spec.count("pods", 2), math.prod(spec.shape)
    check_size(ranks=count * each)
    first = np.arange(count)[:, None] * each
    src, dst = ((first + ends).ravel() for ends in neighbours(spec.shape, [True] * len(spec.shape)))
    spare = add_direct(builder, spec, count * each, (src, dst), spec.bandwidth, forwards=True, uplinks=1)
    uplink, ports = spec.rate("uplink", spec.bandwidth), spare.reshape(count, -1)
    leaves = builder.switches("leaf", count)
    builder.links(ports, leaves[:, None], uplink, spec.latency)
    return _add_spine(builder, spec, leaves, ports.shape[1], uplink)
