"""A backend of torch.distributed that runs synthesized schedules. This module loads without PyTorch.

`group` is the process group, and `schedules` synthesizes and caches what it runs.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from synth.running.backend.schedules import ScheduleCache
from synth.running.versions import require_tested
from topologies import load
from topologies.network import Network
from topologies.support.errors import InputError, quoted
from topologies.support.files import FilePath
from topologies.support.units import Quantity, parse_size, parse_time

if TYPE_CHECKING:
    from synth.resilience.failures import Failure


@dataclass(eq=False)
class TorchBackend:
    """The registered backend: its current `network`, and its settings `min_size` (bytes) and `measure`.

    `scheduled` counts, for each collective, the calls that have run on a schedule.
    """

    network: Network
    min_size: float
    measure: bool
    cache: ScheduleCache = field(repr=False)
    scheduled: Counter[str] = field(default_factory=Counter)

    def report(self, failure: Failure | None = None) -> None:
        """Switch all ranks to schedules for the damaged network. Every rank calls this, between iterations.

        A rank that knows of no `failure` passes none, and one that several report counts once. If a rank
        is lost or cut off, all raise `InputError` and keep their schedules.
        """
        import torch.distributed as dist

        reports: list[Failure | None] = [None] * dist.get_world_size()
        dist.all_gather_object(reports, failure)
        known = [report for report in reports if report is not None]
        if not known:
            return
        network = _union(known).apply(self.network)
        if len(network.ranks) < len(self.network.ranks):
            raise InputError("a rank of a running job cannot fail: restart the job on the ranks that remain")
        if apart := network.split():
            raise InputError(
                f"the network is split: no route leads from {quoted(apart[0])} to {quoted(apart[1])}"
            )
        self.network = network


def _union(reports: list[Failure]) -> Failure:
    """Each fault once, however its ends were ordered. A slow link keeps the least that was reported."""
    lanes: Counter[tuple[str, str]] = Counter()
    speeds: dict[tuple[str, str], float] = {}
    nodes: list[str] = []
    for report in reports:
        if not hasattr(report, "apply"):
            raise InputError(
                f"failure: {quoted(report)} is not a Failure, such as Failure(links=[('r0', 'r1')])"
            )
        lanes |= Counter((min(link), max(link)) for link in report.links)
        nodes += report.nodes
        for a, b, fraction in report.slow:
            cable = min(a, b), max(a, b)
            speeds[cable] = min(fraction, speeds.get(cable, fraction))
    slow = [(*cable, fraction) for cable, fraction in speeds.items()]
    return replace(reports[0], links=list(lanes.elements()), slow=slow, nodes=nodes)


def register_backend(
    network: Network | FilePath,
    *,
    min_size: Quantity = "256KiB",
    measure: bool = True,
    overhead: Quantity = "50us",
    time_limit: Quantity = 10.0,
    cache: FilePath | None = None,
) -> TorchBackend:
    """Make `torch.distributed.init_process_group("synth")` work. Global rank i is `network`'s i-th rank.

    A group's first call of a collective in a range of sizes needs a schedule. That is read from the folder
    `cache`, or else synthesized within `time_limit` at `overhead` for each message (both in seconds). With
    `measure`, it is then timed against the wrapped library, and used only if it is quicker. Calls below
    `min_size` bytes, and all that have no schedule, go to the library: gloo, or NCCL for CUDA tensors.
    """
    backend = TorchBackend(
        network if isinstance(network, Network) else load(network),
        parse_size(min_size, "min size"),
        measure,
        ScheduleCache.at(
            cache, parse_time(overhead, "overhead"), parse_time(time_limit, "time limit", zero=False)
        ),
    )
    require_tested("torch")
    import torch.distributed as dist

    from synth.running.backend.group import NAME, SynthGroup, device_types
    from synth.running.backend.older_torch import adapt_older_torch

    adapt_older_torch()
    dist.Backend.register_backend(
        NAME, partial(SynthGroup, backend), extended_api=True, devices=device_types()
    )
    return backend
