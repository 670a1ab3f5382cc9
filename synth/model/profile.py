"""Profiles: what a real runtime gets out of each class of link, and what it pays to start and to send."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Annotated

import msgspec
import numpy as np

from synth.model.cluster import Cluster, LinkClass
from topologies.network import Network
from topologies.support.compiled import Floats
from topologies.support.errors import InputError, located, quoted
from topologies.support.fields import Fields, require_format
from topologies.support.files import FilePath, decode_json, read_text, write_text
from topologies.support.units import parse_time

FORMAT = "synth-profile"
LINKS = ("nvlink", "pcie", "fabric")
TIMES = ("gamma", "overhead", "step_time", "launch_time")
_MAX_BYTES = 2**20
LEAST_EFFICIENCY = 0.001
MOST_EFFICIENCY = 10  # above 1, a link is faster than the network describes it

_Factor = Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]


@dataclass(frozen=True)
class LinkProfile:
    """The share of a link's rate that is reached, and the seconds that software adds to a hop."""

    efficiency: float
    latency: float


@dataclass(frozen=True)
class Tuning:
    """How a cluster's NCCL departs from its published model between hosts, by protocol: LL, LL128, Simple.

    `ring` and `tree` multiply the latency of those algorithms. `early` divides the sizes at which NCCL gives
    up LL and LL128. Without `nvls`, switches neither multicast nor reduce, for NCCL or for us.
    """

    ring: tuple[_Factor, _Factor, _Factor] = (1.0, 2.0, 2.0)
    tree: tuple[_Factor, _Factor, _Factor] = (1.0, 1.0, 1.0)
    early: tuple[_Factor, _Factor] = (1.0, 1.0)
    nvls: bool = True


@dataclass(frozen=True)
class Profile:
    """Constants in seconds and shares, for our schedules and for NCCL's alike.

    The defaults are those of `nccl`, whose sources docs/internals/nccl.md gives. `tree_efficiency` is the
    further share that switch trees reach, and `send_efficiency` that of point-to-point sends on the fabric.
    """

    nvlink: LinkProfile = LinkProfile(0.8, 3.4e-6)
    pcie: LinkProfile = LinkProfile(0.78, 5.7e-6)
    fabric: LinkProfile = LinkProfile(0.96, 14e-6)
    tree_efficiency: float = 0.75
    send_efficiency: float = 0.96
    gamma: float = 0.0
    overhead: float = 1e-6
    step_time: float = 0.0
    launch_time: float = 22e-6
    tuning: Tuning = Tuning()
    name: str = field(default="nccl", compare=False)

    @classmethod
    def of(cls, source: Profile | FilePath, cluster: Cluster) -> Profile:
        """A profile itself, the one in a file, or for "nccl" the usual one of the cluster's GPUs."""
        if isinstance(source, Profile):
            return source
        if not isinstance(source, str | PathLike):
            raise InputError(f"profile: {quoted(source)} is not 'nccl', a file or a Profile")
        gpu = cluster.gpu
        usual = cls(replace(cls.nvlink, efficiency=gpu.efficiency), tree_efficiency=gpu.tree_efficiency)
        return usual if str(source).strip().lower() in ("nccl", "rccl") else _read(source, usual)

    def efficiencies(self) -> Floats:
        """By `LinkClass`."""
        return np.array([link.efficiency for link in (self.nvlink, self.pcie, self.fabric, self.fabric)])

    def applied(self, cluster: Cluster, *, by_sends: bool = False) -> Network:
        """The network with each link at its efficiency, and a hop's latency shared by its end links."""
        network, classes = cluster.network, cluster.classes
        rank_ends = network.is_rank[network.src].astype(int) + network.is_rank[network.dst]
        at_nic = max(self.fabric.latency - self.pcie.latency, 0), self.fabric.latency
        latency = np.choose(
            classes,
            [
                rank_ends * self.nvlink.latency / 2,
                rank_ends * self.pcie.latency / 2,
                network.latency + np.where(rank_ends, at_nic[1], at_nic[0]) / 2,
                network.latency,
            ],
        )
        sends = np.where(by_sends & (classes >= LinkClass.NIC), self.send_efficiency, 1)
        able = {key: getattr(network, key) & self.tuning.nvls for key in ("multicast", "reduces")}
        return replace(
            network,
            **able,
            bandwidth=network.bandwidth * self.efficiencies()[classes] * sends,
            latency=latency,
        )

    def to_dict(self) -> dict[str, object]:
        """The keys of its file."""
        values = msgspec.to_builtins(self)
        del values["name"]
        return {"format": FORMAT, "version": 1, **values}

    def save(self, path: FilePath) -> None:
        """Write a synth-profile JSON file."""
        lines = (
            f" {msgspec.json.format(msgspec.json.encode({key: value}), indent=0).decode()[1:-1]}"
            for key, value in self.to_dict().items()
        )
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def _read(path: FilePath, usual: Profile) -> Profile:
    """A key that the file leaves out keeps its usual value."""
    with located("profile (nccl, or a file)"):
        text = read_text(path, _MAX_BYTES)
    with located(path):
        record = decode_json(text)
        if not isinstance(record, dict) or "format" not in record:
            raise InputError(f'this is no profile: it lacks "format": "{FORMAT}"')
        require_format(record, FORMAT)
        file = Fields(record, usual.to_dict())
        links = {}
        for key in LINKS:
            with located(key):
                link, default = Fields(file.get(key, {}), ("efficiency", "latency")), getattr(usual, key)
                latency = parse_time(link.get("latency", default.latency), "latency")
                links[key] = LinkProfile(_share(link, "efficiency", default.efficiency), latency)
        with located("tuning"):
            Fields(file.get("tuning", {}), ("ring", "tree", "early", "nvls"))
            tuning = decode_json(msgspec.json.encode(file.get("tuning", {})), Tuning)
        shares = {
            key: _share(file, key, getattr(usual, key)) for key in ("tree_efficiency", "send_efficiency")
        }
        times = {key: parse_time(file.get(key, getattr(usual, key)), key) for key in TIMES}
        return replace(usual, **links, **shares, **times, tuning=tuning, name=str(path))  # type: ignore[arg-type]


def _share(table: Fields, key: str, default: float) -> float:
    value, most = table.number(key, default), 1 if key == "tree_efficiency" else MOST_EFFICIENCY
    if not LEAST_EFFICIENCY <= value <= most:
        raise InputError(
            f"{key}: {quoted(value)} must be a share from {LEAST_EFFICIENCY} to {most}, as in 0.8"
        )
    return float(value)
