"""The `synth` command. Each subcommand is `command` in the module of its name.

Those modules import the library inside their functions, so that `--help` loads nothing but click.
"""

from importlib import import_module
from typing import Any

import click

from synth.cli.help import TASKS, Subcommand
from synth.cli.output import warn
from synth.cli.status import accidents, answers

_COMMANDS = [name for names in TASKS.values() for name in names]


class _Command(Subcommand):
    def invoke(self, ctx: click.Context) -> Any:
        if "time_limit" not in ctx.params:
            return super().invoke(ctx)
        # The command searches, so a first run has much to compile, and a stage may not fit in memory.
        from solvers.budget import tell_of_compiling
        from synth.cli.precompiling import share_compiling
        from synth.model.memory import failing_allocations

        tell_of_compiling(warn)
        share_compiling()
        with failing_allocations():
            return super().invoke(ctx)


def _command(name: str) -> Subcommand:
    declared = import_module(f"synth.cli.{name}").command
    return _Command(name, callback=declared.callback, params=declared.params, help=declared.help)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(width), _command(name).get_short_help_str(limit=200)) for name in names]
                )

    def main(self, *arguments: Any, **options: Any) -> Any:
        with accidents():
            return super().main(*arguments, **options)

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with accidents():  # click's `main` would catch some of them first
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with accidents(), answers(ctx):
            return super().invoke(ctx)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="collective-synth")
def main() -> None:
    """Verified collective schedules for any network, with a proof of how near the lower bound they are.

    Exit status: 0 done, 1 the answer is no, 2 bad input, 3 out of time with no answer, 4 out of memory,
    5 the system refused, 70 an internal fault.
    """
