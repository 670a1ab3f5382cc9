"""Which algorithm and protocol NCCL picks for a size, and how long that then takes.

NCCL picks by an estimate of its own (src/graph/tuning.cc of NCCL 2.30), which knows neither the fabric nor
the profile. The latencies here are that file's, in seconds for the protocols LL, LL128 and Simple.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from synth.model.cluster import LinkClass
from synth.model.profile import Profile, Tuning
from synth.nccl.model.algorithms import IN_SWITCH, Algorithm, Footprint
from topologies.support.compiled import Floats, Ints

PROTOCOLS = ("LL", "LL128", "Simple")
LL, LL128, SIMPLE = range(3)

_BASE = np.array([6.6, 14, 8.4]) * 1e-6
_NVLS_BASE = 25e-6
_PROXY = np.array([1, 1, 3]) * 1e-6  # the least for any hop of a ring that crosses the network
# A row for each `Algorithm`.
_LOCAL_HOP = np.array([[0.6, 1.9, 3.4], [0.6, 1.25, 4], [0] * 3, [0] * 3, [3.4] * 3]) * 1e-6
_NETWORK_HOP = np.array([[2.7, 4, 14], [5, 8.5, 14], [0] * 3, [20.9] * 3, [14] * 3]) * 1e-6
_SHARE = np.array([[0.5, 0.92, 1], [0.92 / 3.8, 0.92 * 0.92, 0.92], [1] * 3, [0.92] * 3, [1] * 3])
_LL128_ACROSS = 0.87  # a channel's limit for LL128 over a NIC's rate: 20 of 24 and 36.7 of 48 GB/s, over 0.92
_LL_LIMIT_ON_TWO, _LL_LIMIT_ON_MORE = 39e9, 20.4e9  # bytes per second of bus bandwidth, by the domains
_PUBLISHED = Profile(tuning=Tuning(ring=(1, 1, 1)))


def stacked(points: Sequence[Footprint]) -> Footprint:
    return Footprint._make(np.array(column) for column in zip(*points, strict=True))


def choose(
    options: Sequence[Footprint], sizes: Floats, ll_seconds: float, usual: Profile, tuning: Tuning
) -> tuple[Ints, Ints]:
    """For each size, the place in `options` and the protocol that NCCL estimates to be quickest.

    `usual` is the profile of a healthy cluster of these GPUs, and `ll_seconds` is from `least_for_ll`.
    """
    places, protocols = np.array(
        [
            (place, protocol)
            for place, option in enumerate(options)
            for protocol in (range(3) if option.algorithm <= Algorithm.TREE else [SIMPLE])
            if protocol != LL128 or not option.over_pcie
        ]
    ).T
    # NCCL does not see the uplinks, and counts no more for a tree than for the ring, even on two hosts.
    visible = np.arange(len(LinkClass)) != LinkClass.UPLINK
    seen: list[Footprint] = []
    for option in options:
        per_byte = np.where(visible, option.per_byte, 0.0)
        if option.algorithm == Algorithm.TREE:
            per_byte = np.maximum(per_byte, seen[0].per_byte)
        seen.append(option._replace(per_byte=per_byte))
    points = stacked([seen[place] for place in places])
    per_byte = _per_byte(points, protocols, ll_seconds, usual)
    simple = _per_byte(points, np.full_like(protocols, SIMPLE), ll_seconds, usual)
    early = np.where(points.domains > 1, np.append(tuning.early, 1)[protocols], 1)
    moving = sizes[:, None] * (simple + (per_byte - simple) * early)
    waiting = _latency(points, protocols, _PUBLISHED)
    best = (_base(points, protocols) + waiting + moving + _filling(points, waiting, moving)).argmin(axis=1)
    return places[best], protocols[best]


def least_for_ll(bus_factor: float, domains: int, limit: float) -> float:
    """The least seconds a byte under LL, whose bus bandwidth has a limit: the GPU's own within a domain."""
    return bus_factor / {1: limit, 2: _LL_LIMIT_ON_TWO}.get(domains, _LL_LIMIT_ON_MORE)


def seconds(
    points: Footprint, protocols: Ints, sizes: Floats, ll_seconds: Floats | float, profile: Profile
) -> Floats:
    """The time of each of the stacked points.

    Between hosts, rings and sends keep many messages in flight, so that waiting and moving overlap: the time
    is the root of the sum of their squares. Elsewhere they add.
    """
    waiting = _latency(points, protocols, profile)
    moving = sizes * _per_byte(points, protocols, ll_seconds, profile)
    overlapped = (points.domains > 1) & np.isin(points.algorithm, (Algorithm.RING, Algorithm.SENDS))
    running = np.where(
        overlapped, np.hypot(waiting, moving), waiting + moving + _filling(points, waiting, moving)
    )
    return _launch(points, protocols, profile) + running


def link_seconds(points: Footprint, profile: Profile) -> Floats:
    """Seconds a byte on the busiest link of each class, a row for each point."""
    in_switch = np.isin(points.algorithm, IN_SWITCH)
    sends = np.where(points.algorithm == Algorithm.SENDS, profile.send_efficiency, 1)
    further = np.stack(
        [np.where(in_switch, profile.tree_efficiency, 1), np.ones_like(sends), sends, sends], axis=-1
    )
    return points.per_byte / (profile.efficiencies() * further)


def _per_byte(points: Footprint, protocols: Ints, ll_seconds: Floats | float, profile: Profile) -> Floats:
    share = _SHARE[points.algorithm, protocols]
    share = share * np.where((protocols == LL128) & (points.domains > 1), _LL128_ACROSS, 1)
    least = np.where(protocols == LL, ll_seconds, 0.0)
    return np.maximum(link_seconds(points, profile).max(axis=-1) / share, least)


def _base(points: Footprint, protocols: Ints) -> Floats:
    return np.where(np.isin(points.algorithm, IN_SWITCH), _NVLS_BASE, _BASE[protocols])


def _launch(points: Footprint, protocols: Ints, profile: Profile) -> Floats:
    """The profile's launch time is that of Simple, and the others differ from it as in NCCL's table."""
    return np.maximum(profile.launch_time + _base(points, protocols) - _BASE[SIMPLE], 0)


def _latency(points: Footprint, protocols: Ints, profile: Profile) -> Floats:
    """Seconds along the longest path."""
    ring, sends = points.algorithm == Algorithm.RING, points.algorithm == Algorithm.SENDS
    across = points.domains > 1
    published = _LOCAL_HOP[points.algorithm, protocols]
    hop = np.where(points.over_pcie, profile.pcie.latency, profile.nvlink.latency) / _PUBLISHED.nvlink.latency
    tuned = np.where(ring, np.take(profile.tuning.ring, protocols), np.take(profile.tuning.tree, protocols))
    fabric = np.where(sends, 1, tuned) * profile.fabric.latency / _PUBLISHED.fabric.latency
    # Every step of a ring crosses the network somewhere, so a slower fabric slows its local hops too.
    local = np.where(ring & across, np.maximum(published, _PROXY[protocols]) * fabric, published * hop)
    network = _NETWORK_HOP[points.algorithm, protocols] * fabric + points.wire
    message = np.where(across, profile.overhead, _LOCAL_HOP[Algorithm.RING, LL] * hop)
    steps = np.maximum(points.local_hops + points.network_hops, 1)
    along = points.local_hops * local + points.network_hops * network
    return along + points.peers * message + steps * profile.step_time


def _filling(points: Footprint, waiting: Floats, moving: Floats) -> Floats:
    """The time to fill a tree's pipeline: that of the best number of chunks, until chunks reach full size."""
    tree = np.isin(points.algorithm, (Algorithm.TREE, Algorithm.NVLS_TREE))
    return np.where(tree, 2 * np.sqrt(waiting * np.minimum(waiting, moving)), 0.0)
