"""`synth bound`: the least that any schedule can cost."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from synth.cli.network_options import network_argument
from synth.cli.options import json_option, problem_options, search_options
from synth.cli.output import emit, progress, table

if TYPE_CHECKING:
    from synth.bounds import Bound
    from topologies.network import Network


@click.command("bound")
@network_argument
@click.argument("collective")
@problem_options
@search_options
@json_option
def command(
    network: Network, collective: str, spec: dict[str, Any], time_limit: str | None, seed: int, as_json: bool
) -> None:
    """Prove a lower bound, and name the bottleneck.

    The bound holds for every schedule of COLLECTIVE on NETWORK. It is the same for every seed.
    """
    from synth.bounds import bound

    found = bound(network, collective, **spec, time_limit=time_limit, progress=progress())
    record = {
        "bound": found.value,
        "terms": found.terms._asdict(),
        **found.certificate.record(found.problem.network),
        "bottleneck": found.bottleneck,
        "closed_form": found.closed_form,
        "tight": found.tight,
        "cut_short": found.cut_short,
    }
    emit(as_json, record, lambda: _summary(found))


def _summary(found: Bound) -> Iterator[str]:
    from topologies.support.units import format_time

    rows = {"bound": format_time(found.value)}
    rows |= {f"  {name}": format_time(seconds) for name, seconds in found.terms._asdict().items()}
    if found.closed_form is not None:
        rows["  bandwidth"] += f" (closed form: {format_time(found.closed_form)})"
    rows["bottleneck"] = found.bottleneck
    yield from table(rows.items())
    if not found.tight:
        yield "The bound is proved, but the search ended before it showed that no prices prove more."
