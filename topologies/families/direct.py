"""Networks whose ranks are linked to each other: grids, TPU slices, full meshes and random graphs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from topologies.accelerators import TpuModel
from topologies.builder import NetworkBuilder, check_size
from topologies.families.ports import add_direct
from topologies.families.spec import Spec
from topologies.network import Medium
from topologies.support.errors import InputError
from topologies.support.units import format_bandwidth

if TYPE_CHECKING:
    from topologies.support.compiled import Ints


def neighbours(shape: Sequence[int], wraps: Sequence[bool], twisted: bool = False) -> tuple[Ints, Ints]:
    """The two ends of each cable of a grid whose last coordinate varies fastest."""
    check_size(ranks=math.prod(shape))
    sides = np.array(shape)[:, None]
    short = min(shape)
    if twisted and (set(shape) != {short, 2 * short} or short < 2):
        raise InputError("a twisted torus has sides of k and 2k, as in 4x4x8 or 4x8x8")
    points = np.indices(shape).reshape(len(shape), -1)
    src, dst = [], []
    for axis, (side, wrap) in enumerate(zip(shape, wraps, strict=True)):
        last = points[axis] == side - 1
        moved = points.copy()
        moved[axis] += 1
        if twisted and side == short:
            moved += np.where((sides > short) & last, short, 0)
        kept = ~last | (wrap and side > 1)
        src.append(np.flatnonzero(kept))
        dst.append(np.ravel_multi_index(tuple(moved % sides), shape)[kept])
    return np.concatenate(src), np.concatenate(dst)


def grid(builder: NetworkBuilder, spec: Spec, *, wrap: bool, twisted: bool = False) -> Ints:
    cables = neighbours(spec.shape, [wrap] * len(spec.shape), twisted)
    return add_direct(builder, spec, math.prod(spec.shape), cables, spec.bandwidth, forwards=True)


def hypercube(builder: NetworkBuilder, spec: Spec) -> Ints:
    check_size(ranks=2 ** min(spec.shape[0], 40))
    return grid(builder, replace(spec, shape=(2,) * spec.shape[0]), wrap=False)


def tpu(builder: NetworkBuilder, spec: Spec, *, chip: TpuModel) -> Ints:
    shape, chips = spec.shape, math.prod(spec.shape)
    flat = len(shape) == 2
    if chips > chip.pod or (flat and max(shape) > 16):
        raise InputError(f"past the limit of one pod, {'16x16' if flat else f'{chip.pod:,} chips'}")
    cubes = all(side % 4 == 0 for side in shape)
    wraps = [side == 16 if flat else cubes for side in shape]
    if spec.flag("twisted") and not cubes:
        raise InputError("only a slice of whole 4x4x4 cubes can be twisted")
    tile = np.array(chip.host)
    if flat and shape[0] < 4 <= shape[1]:
        tile = tile[::-1]  # the 2x4 slice is one host
    places = np.indices(shape).reshape(len(shape), -1) // tile[:, None]
    hosts = np.ravel_multi_index(tuple(places), places.max(axis=1) + 1)
    ranks = builder.ranks(chips, forwards=True, hosts=hosts)
    rate = spec.rate("bandwidth", chip.rate)
    src, dst = neighbours(shape, wraps, spec.flag("twisted"))
    # The links that leave a cube's faces pass optical switches.
    near, far = (np.array(np.unravel_index(ends, shape)) for ends in (src, dst))
    faces = ((near % 4 == 3) & (far % 4 == 0)).any(axis=0) & (cubes and not flat)
    builder.links(src, dst, rate, spec.latency, medium=np.where(faces, Medium.OPTICS, Medium.UNSTATED))
    rule = "axes of length 16" if flat else "slices made of whole 4x4x4 cubes"
    spec.assume(f"{format_bandwidth(rate)} a link (--bandwidth); only {rule} wrap around")
    return ranks


def full_mesh(builder: NetworkBuilder, spec: Spec) -> Ints:
    (n,) = spec.shape
    check_size(links=n * (n - 1))
    a, b = np.triu_indices(n, 1)
    return add_direct(builder, spec, n, (a, b), spec.bandwidth)


def random_regular(builder: NetworkBuilder, spec: Spec) -> Ints:
    """Random cycles through all ranks, which keep it connected, and a matching for an odd degree."""
    (n,), degree = spec.shape, spec.count("degree", 4, least=2)
    if n < 2 or n * degree % 2:
        raise InputError(f"no graph of {n} ranks has {degree} links at each: ranks x degree must be even")
    check_size(ranks=n, links=n * degree)
    rng = np.random.default_rng(spec.count("seed", 0, least=0))
    cycles = rng.permuted(np.tile(np.arange(n), (degree // 2, 1)), axis=1)
    src, dst = cycles.ravel(), np.roll(cycles, 1, axis=1).ravel()
    if degree % 2:
        left, right = rng.permutation(n).reshape(2, -1)
        src, dst = np.append(src, left), np.append(dst, right)
    speeds = rng.choice([0.25, 1, 2], len(src), p=[0.2, 0.4, 0.4]) if spec.flag("mixed") else 1
    return add_direct(builder, spec, n, (src, dst), spec.bandwidth * speeds)
