"""`synth fit`: is the bus bandwidth in an nccl-tests log good?"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from synth.cli.network_options import network_options
from synth.cli.options import cost_options, file_option, json_option, search_options
from synth.cli.output import emit, progress, table, warn

if TYPE_CHECKING:
    from synth.fitting import Fit
    from topologies import Network

_GOOD = 0.7  # docs/fit.md: healthy machines reach 70% to 85% of the ceiling


@click.command("fit")
@click.argument("log")
@click.option("--collective", metavar="NAME", help="The collective that ran, unless the log names it.")
@click.option("--ranks", type=int, help="The number of ranks, unless the log lists its devices.")
@click.option("--in-place", is_flag=True, help="Take the in-place times.")
@click.option("--network", "source", metavar="NETWORK", help="Compare the log with this network's bound.")
@network_options
@click.option("--groups", metavar="FILE", help="A JSON list of lists of the rank ids that ran.")
@click.option("--root", type=int, default=0, help="For broadcast and reduce: the root's position.")
@click.option("--no-in-switch", is_flag=True, help="The run used no multicast or reduction in switches.")
@cost_options
@search_options
@file_option("--plot", help="Draw bus bandwidth against size: a .png, .svg or .pdf file.")
@file_option("-o", "--output", help="Save the network, calibrated to the log, as JSON.")
@json_option
def command(
    log: str,
    source: str | None,
    load_network: Callable[[str], Network],
    groups: str | None,
    no_in_switch: bool,
    seed: int,
    plot: str | None,
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit latency and bandwidth to an nccl-tests log.

    With --network, also compare each size with the lower bound, and name the bottleneck.
    """
    from synth.fitting import fit
    from synth.problem_files import read_groups
    from topologies import InputError

    if output is not None and source is None:
        raise click.UsageError("-o saves a calibrated network, so it needs --network.")
    found = fit(
        log,
        network=None if source is None else load_network(source),
        groups=None if groups is None else read_groups(groups),
        in_switch=not no_in_switch,
        progress=progress(),
        **options,
    )
    for note in found.notes:
        warn(f"Note: {note}")
    if output is not None and found.calibrated is None:
        raise InputError(f"{log}: no network can be calibrated to this log, for the reason noted above")
    if plot is not None:
        found.plot(plot)
    if output is not None and found.calibrated is not None:
        found.calibrated.save(output)
    keys = ("collective", "ranks", "latency", "busbw", "ceiling", "efficiency", "bottleneck", "notes")
    record = {key: getattr(found, key) for key in keys} | {"points": [p._asdict() for p in found.points]}
    emit(as_json, record, lambda: _summary(found))


def _summary(found: Fit) -> Iterator[str]:
    from topologies.units import format_bandwidth, format_time

    rows = {
        "log": f"{found.collective} on {found.ranks} ranks, {len(found.points)} sizes",
        "latency": format_time(found.latency) if found.latency else "unknown",
        "busbw": f"{format_bandwidth(found.busbw)} for large messages" if found.busbw else "unknown",
    }
    if found.ceiling and found.bottleneck:
        yield from _sizes(found)
        rows |= {"ceiling": format_bandwidth(found.ceiling), "bottleneck": found.bottleneck}
    if share := found.efficiency:
        rows["verdict"] = f"{share:.0%} of the ceiling: {_verdict(share)}"
    yield from table(rows.items())


def _sizes(found: Fit) -> list[str]:
    from topologies.units import format_bandwidth, format_size, format_time

    rows = [
        (
            *(format_size(size), format_time(seconds), format_time(bound), f"{seconds / bound:.2f}"),
            *(format_bandwidth(busbw), format_bandwidth(busbw * seconds / bound)),
        )
        for size, seconds, busbw, bound in found.points
        if bound
    ]
    return [*table([("size", "measured", "bound", "ratio", "busbw", "at the bound"), *rows]), ""]


def _verdict(share: float) -> str:
    if share > 1.01:
        return "the network as described is slower than the one that ran"
    if share >= _GOOD:
        return "good; to gain much more, the bottleneck must widen"
    return "low; a link is slower than described, or the runtime does not use all that the network can do"
