"""Networks of switches: Clos fabrics, rails, dragonflies and torus pods behind a Clos."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from topologies.builder import Builder, check_size
from topologies.errors import InputError
from topologies.families.direct import neighbours
from topologies.families.spec import Spec

if TYPE_CHECKING:
    from topologies.compiled import Ints


def single_switch(builder: Builder, spec: Spec) -> None:
    builder.links(builder.ranks(spec.shape[0]), builder.switch("switch"), spec.bandwidth, spec.latency)


def leaf_spine(builder: Builder, spec: Spec) -> None:
    count, each = spec.shape
    ranks = builder.ranks(spec.filled(count * each))
    leaves = builder.switches("leaf", math.ceil(len(ranks) / each))
    builder.links(ranks, leaves[ranks // each], spec.bandwidth, spec.latency)
    uplinks = each / spec.oversubscription
    spines = builder.switches("spine", spec.count("spines", math.ceil(uplinks)))
    lanes = math.ceil(uplinks / len(spines))
    builder.links(
        leaves[:, None], spines, spec.bandwidth * (uplinks / (lanes * len(spines))), spec.latency, lanes
    )


def fat_tree(builder: Builder, spec: Spec) -> None:
    """Aggregation switch j of every pod joins the j-th set of core switches."""
    half, odd = divmod(spec.shape[0], 2)
    if odd:
        raise InputError(f"the radix must be even, not {spec.shape[0]}")
    ranks = builder.ranks(spec.filled(2 * half**3))
    edges = builder.switches("edge", math.ceil(len(ranks) / half))
    pods = math.ceil(len(edges) / half)
    aggregation = builder.switches("agg", pods * half).reshape(pods, half)
    uplink = spec.bandwidth / spec.oversubscription
    builder.links(ranks, edges[ranks // half], spec.bandwidth, spec.latency)
    builder.links(edges[:, None], aggregation[np.arange(len(edges)) // half], uplink, spec.latency)
    if pods > 1:
        cores = builder.switches("core", half * half).reshape(half, half)
        builder.links(aggregation[:, :, None], cores, uplink, spec.latency)


def add_rails(builder: Builder, spec: Spec, ports: Ints, rate: float) -> None:
    """Join column k of `ports`, which has a row for each host, to rail switch k, under one spine."""
    hosts, count = ports.shape
    rails = builder.switches("rail", count)
    builder.links(ports, rails, rate, spec.latency)
    if spec.flag("spine", True):
        _add_spine(builder, spec, rails, hosts, rate)


def _add_spine(builder: Builder, spec: Spec, leaves: Ints, below: int, rate: float) -> None:
    uplinks = below / spec.oversubscription
    lanes = math.ceil(uplinks)
    builder.links(leaves, builder.switch("spine"), rate * (uplinks / lanes), spec.latency, lanes)


def _add_boxes(builder: Builder, spec: Spec, inner: float) -> Ints:
    hosts, each = spec.shape
    check_size(ranks=hosts * each)
    ranks = builder.ranks(hosts * each, hosts=np.arange(hosts * each) // each).reshape(hosts, each)
    builder.links(ranks, builder.switches("inner", hosts)[:, None], spec.rate("inner", inner), spec.latency)
    return ranks


def rail(builder: Builder, spec: Spec) -> None:
    add_rails(builder, spec, _add_boxes(builder, spec, 450e9), spec.bandwidth)


def boxes(builder: Builder, spec: Spec) -> None:
    ranks = _add_boxes(builder, spec, 300e9)
    builder.links(ranks, builder.switch("outer"), spec.rate("bandwidth", 25e9), spec.latency)


def dragonfly(builder: Builder, spec: Spec) -> None:
    """Global port p of a group leads p + 1 groups on (modulo the others), and is on router p mod routers."""
    groups, size, each = spec.shape
    check_size(ranks=groups * size * each, links=groups * size * (size - 1))
    ranks = builder.ranks(groups * size * each)
    routers = builder.switches("router", groups * size).reshape(groups, size)
    builder.links(ranks, routers.ravel()[ranks // each], spec.bandwidth, spec.latency)
    a, b = np.triu_indices(size, 1)
    builder.links(routers[:, a], routers[:, b], spec.bandwidth, spec.latency)
    cables = spec.count("cables", 1)
    check_size(links=groups * (groups - 1) * cables)
    if groups > 1:
        a, b = np.triu_indices(groups, 1)
        first = np.arange(cables)[:, None] * (groups - 1) - 1
        src, dst = routers[a, (first + b - a) % size], routers[b, (first + groups + a - b) % size]
        builder.links(src, dst, spec.rate("uplink", spec.bandwidth), spec.latency)


def pods(builder: Builder, spec: Spec) -> None:
    count, each = spec.count("pods", 2), math.prod(spec.shape)
    ranks = builder.ranks(count * each, forwards=True).reshape(count, each)
    src, dst = neighbours(spec.shape, [True] * len(spec.shape))
    builder.links(ranks[:, src], ranks[:, dst], spec.bandwidth, spec.latency)
    uplink = spec.rate("uplink", spec.bandwidth)
    leaves = builder.switches("leaf", count)
    builder.links(ranks, leaves[:, None], uplink, spec.latency)
    _add_spine(builder, spec, leaves, each, uplink)
