"""`synth failures`: what each failure costs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from synth.cli.network_options import network_argument
from synth.cli.options import file_option, folder_option, json_option, problem_options, seed_option, stacked
from synth.cli.output import emit, named_table, progress
from topologies.support.units import format_time

if TYPE_CHECKING:
    from synth.resilience.failures import Case, Sweep
    from topologies.network import Network

_ROWS = 40
_FIGURES = ("cost", "bound", "slowdown", "rerouted", "bandwidth", "closed_form", "file", "cut_short")

sweep_options = stacked(
    folder_option(
        "-o",
        "--output",
        "folder",
        holds=("synth-schedule", "synth-sweep"),
        files=("sweep.jsonl", "healthy.json", "without-*.json", "slow-*.json"),
        parents=True,
        help="Keep a schedule for each class here, for `synth repair`. A sweep found here is carried on.",
    ),
    click.option("--jobs", type=int, metavar="N", help="Processes to use (one for each core)."),
    click.option("--cluster", metavar="ADDRESS", help="Run on the Dask scheduler at this address."),
    click.option("--time-limit", metavar="SECONDS", help="Stop then, with the likely worst cases done."),
    seed_option,
)


@click.command("failures")
@network_argument
@click.argument("collective")
@problem_options
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    default=["link"],
    metavar="KIND",
    help="What fails: link (the default), switch, rank, slow (a link at half speed) or all. Repeatable.",
)
@click.option("--at-once", type=int, default=1, metavar="K", help="Draw random sets of K failures instead.")
@click.option("--samples", type=int, metavar="N", help="How many sets to draw (50).")
@click.option("--bounds-only", is_flag=True, help="Prove the bounds, and make no schedules.")
@sweep_options
@file_option("--csv", holds="CSV", help="Write a row for each failure.")
@file_option("--plot", help="Draw the worst cases and the distribution, as .png, .svg or .pdf.")
@json_option
def command(
    network: Network,
    collective: str,
    spec: dict[str, Any],
    csv: str | None,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Price every single failure, worst first.

    Failures that symmetry proves equal share a row. Run again after an interruption, a sweep goes on where
    it stopped.
    """
    from synth.resilience.failures import failures

    sweep = failures(network, collective, **spec, **options, progress=progress())
    if csv is not None:
        sweep.save_csv(csv)
    if plot is not None:
        sweep.save_plot(plot)
    record = {
        "healthy": sweep.healthy.cost,
        "healthy_bound": sweep.healthy.bound,
        "healthy_nccl": sweep.healthy.nccl,
        "healthy_closed_form": sweep.healthy.closed_form,
        "failures": [_record(case) for case in sweep.cases],
        "disconnecting": sweep.disconnecting,
        "slowdowns": sweep.slowdowns,
        "unfinished": [_members(case) for case in sweep.unfinished],
        "cut_short": sweep.cut_short,
    }
    emit(as_json, record, lambda: _summary(sweep, options["folder"]))


def _members(case: Case) -> dict[str, Any]:
    record = {
        "kind": case.kind,
        "links": [link for member in case.members for link in member.links],
        "nodes": [node for member in case.members for node in member.nodes],
        "slow": [link[:2] for member in case.members for link in member.slow],
        "count": case.count,
    }
    if case.kind == "slow":
        record["links"] = record["slow"]
    return record


def _record(case: Case) -> dict[str, Any]:
    record = _members(case) | {"disconnects": case.disconnects}
    if case.disconnects:
        return record | {"separates": case.separates}
    return record | {key: getattr(case, key) for key in (*_FIGURES, "nccl")}


def _summary(sweep: Sweep, folder: str | None) -> Iterator[str]:
    yield sweep.title
    if not sweep.cases and not sweep.unfinished:
        yield "Nothing of this kind can fail here."
    rows = [_row(case, sweep.healthy) for case in (sweep.healthy, *sweep.cases[:_ROWS])]
    yield from named_table(rows)
    if len(sweep.cases) > _ROWS:
        yield f"... and {len(sweep.cases) - _ROWS} more, which --csv and --json list."
    if total := sum(case.count for case in sweep.cases):
        which = "finished failures" if sweep.left else "failures"
        yield f"\n{sweep.disconnecting} of {total} {which} disconnect."
    if sweep.slowdowns:
        spread = ", ".join(f"{name} {value:.3f}" for name, value in sweep.slowdowns.items())
        yield f"Slowdown{' of the others' if sweep.disconnecting else ''}: {spread}"
    if sweep.unfinished:
        classes = len(sweep.cases) + len(sweep.unfinished)
        yield (
            f"Unfinished: {len(sweep.unfinished)} of {classes} cases, with {sweep.left} failures. "
            "Those that were likely to cost the most came first."
        )
        yield "The same command goes on from here." if folder else "With -o FOLDER, a later run can go on."


def _row(case: Case, healthy: Case) -> dict[str, str]:
    def time(seconds: float | None) -> str:
        return "" if seconds is None else format_time(seconds)

    others = f" and {len(case.members) - 1} more" if len(case.members) > 1 else ""
    row = {"kind": case.kind, "failure": f"{case.failure}{others}"}
    if case.separates:
        return row | {"slowdown": "disconnects"}
    detour = f" ({case.rerouted / healthy.cost:.2f}×)" if case.rerouted and healthy.cost else ""
    library = f" ({case.nccl / healthy.nccl:.2f}×)" if case.nccl and healthy.nccl else ""
    return row | {
        "slowdown": f"{case.slowdown:.3f}",
        "cost": time(case.cost),
        "bound": time(case.bound),
        "rerouted": time(case.rerouted) + detour,
        "NCCL": time(case.nccl) + library,
        "bandwidth term": "" if case.closed_form is None else time(case.bandwidth),
        "closed form": time(case.closed_form),
    }
