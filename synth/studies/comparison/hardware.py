"""What a network is built of, by class of part."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from synth.model.cluster import Cluster, LinkClass
from topologies.accelerators import GPUS
from topologies.network import RACK_CABLES, Medium, Network
from topologies.support.compiled import Ints

RATED = 50e9  # bytes per second: unit prices are those of 400 Gbps


class Hardware(NamedTuple):
    """A cable is one lane of the fabric, both ways, and a port one of its ends on a switch.

    NVSwitches and PCIe switches belong to their hosts, and NVLink or xGMI lanes are `scale_up`. `amounts` has
    each class of part as it is priced, where one of 800 Gbps counts twice. `radix` is the most ports
    that one switch has.
    """

    switches: int
    ports: int
    cables: int
    copper: int
    optics: int
    long_haul: int
    scale_up: int
    radix: int
    amounts: Mapping[str, float]

    @classmethod
    def of(cls, network: Network) -> Hardware:
        src, dst, medium = network.src, network.dst, media(network)
        back = network.reverse_link
        once = (back < 0) | (src < dst)
        lanes, speed = (
            np.where(back < 0, column, np.maximum(column, column[back])) * once
            for column in (network.lanes, network.capacity / RATED)
        )
        cabled = medium >= Medium.COPPER
        switch = ~network.is_rank
        switch[src[~cabled]] = switch[dst[~cabled]] = False
        ends = (switch[src].astype(int) + switch[dst]) * cabled
        by_medium = [np.bincount(medium, column, len(Medium)).tolist() for column in (lanes, speed)]
        priced = Medium.COPPER, Medium.OPTICS, Medium.LONG_HAUL, Medium.SCALE_UP
        copper, optics, long_haul, scale_up = (round(by_medium[0][one]) for one in priced)
        amounts = {
            **{"rank": len(network.ranks), "nic": float(speed @ (2 * cabled - ends))},
            **{"switch": int(switch.sum()), "port": float(speed @ ends)},
            **{one.name.lower().replace("_", "-"): by_medium[1][one] for one in priced},
        }
        ports = sum(np.bincount(side, lanes, len(switch)) for side in (src, dst)) * switch
        return cls(
            *(int(switch.sum()), int(lanes @ ends), copper + optics + long_haul),
            *(copper, optics, long_haul, scale_up),
            radix=int(ports.max()),
            amounts=amounts,
        )


def media(network: Network) -> Ints:
    """Each link's `Medium`. Where none is stated, copper serves within a rack and optics beyond.

    Within a rack are the direct links of a torus, and the cables of a host that all go to one small switch.
    """
    cluster, src, dst, count = Cluster(network), network.src, network.dst, len(network.ids)
    classes = cluster.classes
    # Links between ranks are a fabric of their own unless the ranks are GPUs: in hosts, on PCIe, or with
    # both an NVSwitch and a NIC.
    hosted = np.array([host is not None for host in network.hosts], bool)
    on_pcie, on_nvswitch, on_nic = (
        np.bincount(src[(classes == kind) & ~network.is_rank[dst]], minlength=count) > 0
        for kind in (LinkClass.PCIE, LinkClass.NVLINK, LinkClass.NIC)
    )
    gpu = hosted | on_pcie | (on_nvswitch & on_nic)
    gpu &= network.is_rank & (~network.forwards | (hosted & (network.accelerator in GPUS)))
    inner = (classes == LinkClass.NVLINK) & (gpu[src] | gpu[dst])
    direct = (classes == LinkClass.NVLINK) & ~inner

    in_host = np.isin(cluster.domain, cluster.domain[network.ranks])
    near, far = np.where(in_host[src], src, dst), np.where(in_host[src], dst, src)
    # A rank that names its host goes by that, as the trays of one NVLink domain do. A NIC goes by its domain.
    host, access = (
        np.where(network.is_rank, count + network.host_number, cluster.domain),
        classes == LinkClass.NIC,
    )
    lowest, highest = np.full(2 * count, count), np.full(2 * count, -1)
    np.minimum.at(lowest, host[near[access]], far[access])
    np.maximum.at(highest, host[near[access]], far[access])
    below = np.bincount(far[access], network.lanes[access], count) / 2
    racked = access & (lowest == highest)[host[near]] & (below[far] <= RACK_CABLES)
    usual = np.select(
        [inner, classes == LinkClass.PCIE, direct | racked],
        [Medium.SCALE_UP, Medium.BOARD, Medium.COPPER],
        Medium.OPTICS,
    )
    return np.where(network.medium > 0, network.medium, usual)
