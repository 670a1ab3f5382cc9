"""`synth repair`: the schedule to switch to."""

from __future__ import annotations

from typing import Any

import click

from synth.cli.options import file_option, json_option, search_options
from synth.cli.output import emit, progress, table


@click.command("repair")
@click.argument("healthy")
@click.option("--fail", metavar="A,B", multiple=True, help="The link that lost a lane. Repeatable.")
@click.option("--fail-node", metavar="A", multiple=True, help="The rank or switch that is gone. Repeatable.")
@click.option("--slow", metavar="A,B=0.5", multiple=True, help="The link that is slow. Repeatable.")
@search_options
@file_option(
    "-o",
    "--output",
    holds="synth-schedule",
    help="Write the schedule and its proof; a name ending in .gz is compressed.",
)
@json_option
def command(
    healthy: str,
    fail: tuple[str, ...],
    fail_node: tuple[str, ...],
    slow: tuple[str, ...],
    output: str | None,
    as_json: bool,
    **search: Any,
) -> None:
    """Make a verified schedule for after a failure.

    HEALTHY is the file of the schedule from before, or a folder of `synth failures -o`. From a folder, the
    schedule of the failure's class is mapped onto it, with no search.
    """
    if not (fail or fail_node or slow):
        raise click.UsageError("name what failed with --fail, --fail-node or --slow")
    from synth.resilience.failures import Failure, repair
    from topologies.support.units import format_time

    failure = Failure(
        links=[_ends(text, "--fail") for text in fail], nodes=fail_node, slow=[*map(_slow, slow)]
    )
    result = repair(healthy, failure, **search, progress=progress())
    if output is not None:
        result.schedule.save(output)
    rows = {
        "failure": str(failure),
        "schedule": f"{result.method}, verified; steps: {result.steps}, slices: {result.schedule.slices}",
        "cost": format_time(result.cost),
        "bound": format_time(result.bound),
        "ratio": f"{result.ratio:.4f}",
    }
    if result.healthy and result.slowdown:
        rows["slowdown"] = f"{result.slowdown:.2f}× the healthy {format_time(result.healthy)}"
    rows["bottleneck"] = result.proof.bottleneck
    keys = "cost", "bound", "ratio", "steps", "method", "cut_short", "healthy", "slowdown"
    record = {key: getattr(result, key) for key in keys} | {"bottleneck": rows["bottleneck"]}
    emit(as_json, record, lambda: table(rows.items()))


def _ends(text: str, option: str) -> tuple[str, str]:
    if text.count(",") != 1:
        raise click.BadParameter(f"{text!r} is not two node ids, as in r0,r1", param_hint=option)
    a, b = text.split(",")
    return a.strip(), b.strip()


def _slow(text: str) -> tuple[str, str, float]:
    link, _, fraction = text.rpartition("=")
    try:
        kept = float(fraction)
    except ValueError:
        raise click.BadParameter(f"{text!r} has no fraction, as in r0,r1=0.5", param_hint="--slow") from None
    return *_ends(link, "--slow"), kept
