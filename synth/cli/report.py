import click

from synth.cli.options import file_option, json_option, time_limit_option
from synth.cli.output import emit, progress


@click.command("report")
@click.argument("file")
@file_option("-o", "--output", "output", holds="HTML", required=True, help="The HTML page to write.")
@time_limit_option
@json_option
def command(file: str, output: str, time_limit: str | None, as_json: bool) -> None:
    """Draw a schedule as one HTML page that works offline."""
    from dataclasses import asdict

    from synth.formats.report import write_report
    from topologies.support.units import format_time

    report = write_report(file, output, time_limit=time_limit, progress=progress())
    line = f"wrote {output}: cost {format_time(report.cost)}, lower bound {format_time(report.bound)}"
    emit(as_json, asdict(report) | {"nccl": report.nccl and report.nccl._asdict()}, lambda: [line])
