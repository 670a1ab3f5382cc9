"""`plan`: from a model and a network to the layouts that fit, quickest first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from solvers.budget import Budget, Progress
from synth.model.cluster import Cluster
from synth.model.costs import Costs
from synth.model.limits import time_limit_or
from synth.model.profile import Profile
from synth.placement.arguments import checked_pool, checked_task, require_network
from synth.placement.jobs import Job, load_job
from synth.placement.jobs.frameworks import Framework
from synth.placement.jobs.transformer import Transformer
from synth.placement.planning.device import device_of
from synth.placement.planning.pricing import EstimatedPricing, NcclPricing, Pricing
from synth.placement.planning.result import Plan, Planning
from synth.placement.planning.savings import synthesized
from synth.placement.planning.search import Found, LayoutSearch
from synth.placement.planning.shortfall import shortfall
from synth.placement.planning.space import all_degrees
from synth.placement.pool import RankPool
from synth.placement.task import Task
from topologies.network import Network
from topologies.support.errors import InputError
from topologies.support.fields import require_whole
from topologies.support.files import FilePath
from topologies.support.units import Quantity

_CLEARLY = 0.95


def plan(
    network: Network,
    job: Job | FilePath,
    *,
    keep: bool = False,
    framework: str | None = None,
    free: Sequence[str] | None = None,
    accelerator: str | None = None,
    memory: Quantity | None = None,
    top: int = 10,
    uneven: bool = False,
    synthesis: bool = True,
    gamma: Quantity | None = None,
    overhead: Quantity | None = None,
    step_time: Quantity | None = None,
    launch_time: Quantity | None = None,
    profile: Profile | FilePath | None = None,
    time_limit: Quantity | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Planning:
    """The `top` quickest layouts of a transformer that fit in memory, each placed on the network.

    The job's batch is held fixed. With `keep`, its own layout is priced instead, fitting or not. `framework`
    is "megatron" or "torchtitan". `accelerator`, such as "h200", and its `memory` follow from the network
    unless given. `uneven` also tries pipelines whose stages differ by a layer. Without `synthesis`, what
    synthesized schedules would save is not worked out. On GPUs `profile` is "nccl" unless it is given. The
    rest is as in `place`.

    >>> best = plan(topologies.load("dgx-a100:8"), "gpt3-175b", keep=True, synthesis=False).plans[0]
    >>> best.job.describe(), best.fits
    ('tp 8 x pp 8', False)
    """
    require_network(network)
    by_nccl, top = Cluster(network).has_gpus, require_whole("top", top, 1)
    profile = profile or ("nccl" if by_nccl else None)
    costs = Costs.of(network, gamma, overhead, step_time, launch_time, profile)
    pool = checked_pool(network, free, by_nccl, costs)
    if not len(pool):
        raise InputError("free: no rank is listed")
    budget = Budget(time_limit_or(25 * max(1.0, len(pool) / 512) ** 0.65, time_limit), progress)
    if keep:
        job = checked_task(pool, job, costs, seed, budget).job
    job = job if isinstance(job, Job) else load_job(job)
    task = Task(pool, job, costs, require_whole("seed", seed, 0))
    base, notes = planned_layout(job, framework)
    device, of_device = device_of(network, accelerator, memory)
    search = LayoutSearch(base, device, pricing_of(network, pool, costs, task.seed))
    found, if_uneven = (
        (_kept(search), None) if keep else _searched(search, len(pool), top, uneven, budget.share(0.8))
    )
    planning = Planning(
        tuple(
            Plan(network, one.layout, device, pool.ids(one.placed.slots), one.iteration, one.memory)
            for one in found
        ),
        str(base.rules),
        device,
        len(pool),
        by_nccl,
        (*notes, *of_device),
        if_uneven=if_uneven,
    )
    if not found:
        lacking, reason = shortfall(base, device, len(pool))
        return replace(planning, lacking=lacking, reason=reason)
    if synthesis:
        # A schedule whose search is stopped is still verified, and the plans do not depend on it.
        seconds, left_out = synthesized(
            found[0], device, task, Budget(budget.remaining / 2, progress), optional=by_nccl
        )
        planning = replace(planning, synthesized=seconds, unsynthesized=tuple(left_out))
    return replace(planning, cut_short=budget.cut_short)


def planned_layout(job: Job, framework: str | None) -> tuple[Transformer, list[str]]:
    """The job's layout under the framework that is asked for or that suits it, and what that assumes."""
    if (layout := job.model) is None:
        raise InputError("a plan needs a job with a [model], or a config.json: synth place takes the others")
    fsdp = layout.zero > 1 and layout.degrees.pipeline == 1
    usual = Framework.TORCHTITAN if fsdp else Framework.MEGATRON
    chosen = (layout.framework or usual) if framework is None else Framework.parse(framework)
    notes = [] if framework or layout.framework else [f"the framework is {chosen} (--framework)"]
    planned = replace(layout, framework=chosen)
    own = [text for text in job.assumptions if text not in layout.assumptions]
    return planned, [*own, *layout.model.guesses(), *notes, *planned.assumptions]


def pricing_of(network: Network, pool: RankPool, costs: Costs, seed: int) -> Pricing:
    cluster = Cluster(network)
    if cluster.has_gpus:
        return NcclPricing(replace(pool, consecutive=True), costs.nccl_profile(network), cluster)
    return EstimatedPricing(pool, costs, seed)


def _kept(search: LayoutSearch) -> list[Found]:
    if (found := search.priced(search.base)) is None:
        raise InputError("no placement was found in which every group is connected")
    return [found]


def _searched(
    search: LayoutSearch, ranks: int, top: int, uneven: bool, budget: Budget
) -> tuple[list[Found], float | None]:
    """The layouts, and the seconds with uneven stages if those were left out and would be clearly quicker.

    Stages may differ if the job's own do, if its layers have few divisors, or if nothing else fits.
    """
    model = search.base.model
    uneven = uneven or search.base.uneven or model.layers % 4 > 0
    if uneven or not (found := search.best(all_degrees(model, ranks, False), top, False, budget)):
        return search.best(all_degrees(model, ranks, True), top, True, budget), None
    if len(found[0].placed.slots) > _CLEARLY * ranks or budget.expired:
        return found, None
    seconds = search.best(all_degrees(model, ranks, True), 1, True, budget)[0].iteration.seconds
    return found, seconds if seconds < _CLEARLY * found[0].iteration.seconds else None
