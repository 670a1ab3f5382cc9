"""A placement, with the schedules that its cost comes from."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from synth.methods.result import Result
from synth.model.schedule import Schedule
from synth.model.search_result import SearchResult
from synth.placement import launch
from synth.placement.jobs import Job
from synth.placement.planning.device import accelerator_of
from topologies.network import Network
from topologies.support.files import FilePath, write_text


@dataclass(frozen=True, eq=False)
class Phase:
    """All groups of a dimension run a collective of `size` bytes at once, `count` times an iteration."""

    dimension: str
    collective: str
    size: float
    count: float
    result: Result = field(repr=False)

    @property
    def cost(self) -> float:
        """Seconds for one run of the verified schedule."""
        return self.result.cost

    @property
    def total(self) -> float:
        """Seconds an iteration."""
        return self.count * self.cost

    @property
    def bound(self) -> float:
        """Seconds that no schedule beats, for one run on these groups."""
        return self.result.bound

    @property
    def nccl(self) -> float | None:
        """Seconds for one run by NCCL's algorithms, where there is a profile and NCCL can run."""
        return self.result.nccl.seconds if self.result.nccl else None

    @property
    def bottleneck(self) -> str:
        """What sets most of the bound, in words."""
        return self.result.proof.bottleneck

    @property
    def schedule(self) -> Schedule:
        """The verified schedule of all groups."""
        return self.result.schedule

    @property
    def groups(self) -> list[list[str]]:
        """The network ids of each group's ranks."""
        problem = self.schedule.problem
        return [[problem.network.ids[node] for node in group] for group in problem.groups.tolist()]

    def to_dict(self) -> dict[str, Any]:
        keys = ("dimension", "collective", "size", "count", "cost", "total", "bound", "bottleneck", "groups")
        return {key: getattr(self, key) for key in keys} | {"method": self.result.method, "nccl": self.nccl}


@dataclass(frozen=True, eq=False)
class Placement(SearchResult):
    """Job rank i runs on the network's rank `ranks[i]`. No placement costs less than `bound` seconds.

    `baselines` has the cost of each usual placement, or None if it cuts a group apart or the time ran out,
    and `baseline_ranks` its ranks.
    `nccl_baselines` has their times under NCCL, where those chose the placement.
    """

    network: Network = field(repr=False)
    job: Job
    ranks: tuple[str, ...]
    phases: tuple[Phase, ...]
    bound: float
    baselines: Mapping[str, float | None]
    baseline_ranks: Mapping[str, tuple[str, ...]] = field(repr=False)
    nccl_baselines: Mapping[str, float | None] = field(default_factory=dict)

    @property
    def cost(self) -> float:
        """Seconds of communication in an iteration."""
        return float(sum(phase.total for phase in self.phases))

    @property
    def nccl(self) -> float | None:
        """Seconds an iteration by NCCL's algorithms, where there is a profile and NCCL runs every phase."""
        times = [phase.count * phase.nccl for phase in self.phases if phase.nccl is not None]
        return sum(times) if times and len(times) == len(self.phases) else None

    def to_dict(self) -> dict[str, Any]:
        """What `synth place --json` prints."""
        hosts, devices = launch.hosts_and_devices(self.network, self.ranks)
        return {
            "format": "synth-placement",
            "version": 1,
            "ranks": list(self.ranks),
            "hosts": hosts,
            "devices": devices,
            "dimensions": [{"name": name, "size": size} for name, size, _ in self.job.dimensions],
            "cost": self.cost,
            "bound": self.bound,
            "nccl": self.nccl,
            "phases": [phase.to_dict() for phase in self.phases],
            "baselines": dict(self.baselines),
            "nccl_baselines": dict(self.nccl_baselines),
            "tables": [shard._asdict() for shard in self.job.tables],
            "assumptions": list(self.job.assumptions),
            "cut_short": self.cut_short,
        }

    def save(self, path: FilePath) -> None:
        """Write `to_dict` as JSON, which `--evaluate` reads."""
        write_text(path, json.dumps(self.to_dict()) + "\n")

    def save_slurm(self, path: FilePath) -> None:
        """Write a SLURM_HOSTFILE, for `srun --distribution=arbitrary`."""
        write_text(path, launch.slurm_hosts(self.network, self.ranks))

    def save_torchrun(self, path: FilePath) -> None:
        """Write a script that starts torchrun on a host. The placement must be `consecutive`."""
        write_text(path, launch.torchrun_script(self.network, self.ranks))

    def save_sbatch(self, path: FilePath) -> None:
        """Write a Slurm script for the placement's framework. The placement must be `consecutive`."""
        write_text(
            path, launch.sbatch_script(self.network, self.ranks, self.job.model, accelerator_of(self.network))
        )

    def save_jax(self, path: FilePath) -> None:
        """Write the axis names and the array of devices for `jax.sharding.Mesh`, as JSON."""
        write_text(path, json.dumps(launch.jax_mesh(self.network, self.ranks, self.job)) + "\n")

    def plot(self, path: FilePath) -> None:
        """Draw the groups and the costs, as .png, .svg or .pdf."""
        from synth.placement.picture import draw

        draw(self, path)
