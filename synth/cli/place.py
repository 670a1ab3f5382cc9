"""`synth place`: where a job's ranks should run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from synth.cli.network_options import network_argument
from synth.cli.options import cost_options, file_option, json_option, launch_options, search_options
from synth.cli.output import assumed, emit, named_table, progress, table, warn
from synth.nccl.gain import gain_text

if TYPE_CHECKING:
    from synth.placement import Placement, Shape
    from topologies.network import Network

_SHOWN = 16


@click.command("place")
@network_argument
@click.argument("job")
@click.option("--ranks", type=int, metavar="N", help="Scale a job that is derived from a model to N ranks.")
@click.option("--free", metavar="FILE", help="The ranks or hosts that the job may use: a JSON or plain list.")
@click.option("--evaluate", metavar="FILE", help="Price this placement, an id for each job rank: no search.")
@click.option("--shapes", is_flag=True, help="Rank the ways to factor the ranks into the job's dimensions.")
@click.option(
    "--consecutive", is_flag=True, help="Keep each host's job ranks consecutive, as --torchrun does."
)
@click.option("--no-baselines", is_flag=True, help="Do not price the usual placements, which saves time.")
@cost_options
@search_options
@file_option("-o", "--output", holds="synth-placement", help="Write the placement as JSON.")
@file_option("--plot", help="Draw it: .png, .svg or .pdf.")
@file_option("--slurm", help="Write a SLURM_HOSTFILE.")
@file_option("--torchrun", help="Write a script that starts torchrun on each host.")
@file_option("--jax", holds="JSON", help="Write an array for jax.sharding.Mesh, as JSON.")
@launch_options
@json_option
def command(
    network: Network,
    job: str,
    ranks: int | None,
    free: str | None,
    evaluate: str | None,
    shapes: bool,
    consecutive: bool,
    no_baselines: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Place a job so that its communication is cheapest.

    JOB is a TOML file, or one of the examples llama3-8b, llama3-70b, llama3-405b, mixtral-8x7b, deepseek-v3,
    gpt3-175b, megatron-1t and dlrm, which shrink to fit.
    """
    from synth.placement import fitted_job, load_job, place, rank_shapes
    from synth.placement.launch import require_launchable
    from synth.placement.rank_lists import read_free, read_ranks
    from synth.placement.search.usual import numbering_warning

    files = {name: options.pop(name) for name in ("output", "plot", "slurm", "torchrun", "sbatch", "jax")}
    files = {name: path for name, path in files.items() if path is not None}
    if shapes and (files or evaluate):
        raise click.UsageError(
            "--shapes gives a ranking, not a placement: it takes no --evaluate or output file"
        )
    if "sbatch" in files and not options["framework"]:
        raise click.UsageError("--sbatch needs --framework megatron or --framework torchtitan")
    options["free"] = None if free is None else read_free(free, network)
    options |= {
        "consecutive": consecutive or bool(files.keys() & {"torchrun", "sbatch"}),
        "progress": progress(),
    }
    scaled = job if ranks is None else load_job(job, ranks=ranks)
    if shapes:
        ranking = rank_shapes(network, scaled, **options)
        assumed(ranking[0].job.assumptions)
        record: dict[str, Any] = {"shapes": [shape.to_dict() for shape in ranking], "note": _note(ranking)}
        record["cut_short"] = ranking[0].cut_short
        return emit(as_json, record, lambda: _ranking(ranking))
    given = None
    if evaluate is not None:
        scaled = fitted_job(scaled, len(options["free"] or network.ranks))
        given = read_ranks(evaluate, network, scaled)
    if files.keys() & {"slurm", "torchrun", "sbatch"}:
        require_launchable(network, given or options["free"])
    placement = place(network, scaled, evaluate=given, baselines=not no_baselines, **options)
    assumed((*placement.job.assumptions, *_write(placement, files)))
    if files.keys() & {"slurm", "torchrun"} and (warning := numbering_warning(placement.job)):
        warn(f"Warning: {warning}.")
    if (layout := placement.job.model) and layout.framework and (reason := layout.rules.refusal(layout)):
        warn(f"Warning: {layout.rules} would refuse this layout: {reason}.")
    return emit(as_json, placement.to_dict(), lambda: _summary(placement))


def _note(ranking: list[Shape]) -> str:
    if ranking[0].seconds is None:
        return "Ranked by communication alone: memory, computation and pipeline bubbles are not counted."
    return "Ranked by the whole iteration, with the job's own settings. synth plan searches those too."


def _write(placement: Placement, files: dict[str, str]) -> list[str]:
    """Returns what the launch files assume."""
    from synth.placement.launch import launch_assumptions

    writers = {
        "output": placement.save,
        "plot": placement.plot,
        "slurm": placement.save_slurm,
        "torchrun": placement.save_torchrun,
        "sbatch": placement.save_sbatch,
        "jax": placement.save_jax,
    }
    for name, path in files.items():
        writers[name](path)
    return launch_assumptions(placement.network, placement.ranks, files.keys())


def _summary(placement: Placement) -> Iterator[str]:
    from topologies.support.units import format_size, format_time

    job, cost = placement.job, placement.cost
    rows = {"job": f"{job.describe()}: {job.ranks} ranks"}
    rows["cost"] = f"{format_time(cost)} of communication an iteration, if none overlaps"
    rows["bound"] = f"{format_time(placement.bound)} for any placement"
    if placement.nccl:
        rows["with NCCL"] = format_time(placement.nccl)
        rows["gain over NCCL"] = gain_text(placement.nccl / cost)
    for name, other in placement.baselines.items():
        times = f" ({other / cost:.2f}x)" if other and cost else ""
        rows[name] = (
            "not priced, or its groups are cut apart" if other is None else format_time(other) + times
        )
        if placement.nccl and (with_nccl := placement.nccl_baselines.get(name)):
            rows[name] += f", with NCCL {format_time(with_nccl)} ({with_nccl / placement.nccl:.2f}x)"
    more = f" and {job.ranks - _SHOWN} more (-o FILE)" if job.ranks > _SHOWN else ""
    rows["ranks"] = " ".join(placement.ranks[:_SHOWN]) + more
    yield from table(rows.items())
    phases = [
        (
            f"{phase.dimension} {phase.collective}",
            f"{format_size(phase.size)} x {phase.count:g}",
            *map(format_time, (phase.cost, phase.bound, phase.total)),
            *([format_time(phase.count * (phase.nccl or 0))] if placement.nccl else []),
            phase.bottleneck,
        )
        for phase in placement.phases
    ]
    if phases:
        nccl_column = ["with NCCL"] if placement.nccl else []
        yield ""
        yield from table(
            [("phase", "size x count", "cost", "bound", "total", *nccl_column, "bottleneck"), *phases]
        )
    if job.tables:
        splits = [shard.split for shard in job.tables]
        counts = [splits.count(split) for split in ("whole", "column", "row")]
        yield "\ntables: {} whole, {} split by column, {} split by row (-o FILE lists them)".format(*counts)


def _ranking(ranking: list[Shape]) -> Iterator[str]:
    from synth.placement.planning.device import gibibytes
    from topologies.support.units import format_time

    yield _note(ranking)
    rows = [
        {
            "shape": shape.job.describe(),
            "cost": "-" if shape.cost is None else format_time(shape.cost),
            "estimate": format_time(shape.estimate),
            "iteration": format_time(shape.seconds) if shape.seconds else "",
            "memory": gibibytes(shape.memory) if shape.memory else "",
            "cannot run": shape.reason or "",
        }
        for shape in ranking
    ]
    yield from named_table(rows)
