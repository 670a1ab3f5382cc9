"""synth verify"""

from collections.abc import Iterator

import click

from synth.cli.options import json_option
from synth.cli.output import emit
from topologies.support.units import format_time


@click.command("verify")
@click.argument("file")
@json_option
@click.pass_context
def command(ctx: click.Context, file: str, as_json: bool) -> None:
    """Check a schedule or an MSCCL XML file, with no solver.

    A schedule's cost, and the bound that its prices prove, are recomputed. Exits 1 if FILE is invalid.
    """
    from synth.checks.verification import verify

    verdict = verify(file)

    def summary() -> Iterator[str]:
        yield "valid" if verdict.valid else f"invalid: {verdict.reason}"
        if verdict.cost is not None:
            yield f"cost   {format_time(verdict.cost)}"
            if verdict.bound is not None:
                ratio = f" (cost / bound {verdict.cost / verdict.bound:.4f})" if verdict.bound else ""
                yield f"bound  {format_time(verdict.bound)}{ratio}"
        yield from verdict.notes

    emit(as_json, {key: value for key, value in vars(verdict).items() if value not in (None, ())}, summary)
    ctx.exit(0 if verdict.valid else 1)
