"""The help lists every command and option under a heading, and the reference repeats it."""

import re

import click
import pytest
from click.testing import CliRunner

from docs.option_tables import PAGE, updated
from synth.cli import main
from synth.cli.help import SUBJECTS, TASKS

CONTEXT = click.Context(main)
COMMANDS = {name: main.get_command(CONTEXT, name) for name in main.list_commands(CONTEXT)}


def sections(*arguments):
    """The first words of the rows under each heading of the help."""
    text = CliRunner().invoke(main, [*arguments, "--help"]).stdout
    parts = re.findall(r"^(\w.*):\n((?:  .*\n)+)", text, re.M)
    return {heading: re.findall(r"^  ([\w-]+)", rows, re.M) for heading, rows in parts}


def test_the_reference_has_the_options_of_today():
    page = PAGE.read_text(encoding="utf-8")
    assert page == updated(page), "run: python docs/option_tables.py"


def test_a_stale_row_is_written_anew():
    page = updated(PAGE.read_text(encoding="utf-8"))
    assert updated(page.replace("| `--max-steps K` |", "| `--most-steps K` |")) == page
    assert page.count("| `--nics NAMES` |") == 1


def test_commands_are_listed_by_task():
    assert sections() == {"Options": ["--version", "-h"]} | {
        task: list(names) for task, names in TASKS.items()
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_lists_each_option_once(name):
    listed = [flag for flags in sections(name).values() for flag in flags]
    options = [option for option in COMMANDS[name].params if isinstance(option, click.Option)]
    assert sorted(listed) == sorted(["-h", *(min(option.opts, key=len) for option in options)])


def test_options_are_listed_by_subject_with_the_commands_own_first():
    listed = sections("schedule")
    assert next(iter(listed.values()))[0] == "--method"
    assert listed["Failure options"] == ["--fail", "--fail-node", "--slow"]
    assert listed["Output options"] == ["-o", "--json", "-h"]


def test_each_flag_of_a_subject_exists():
    flags = {flag for command in COMMANDS.values() for option in command.params for flag in option.opts}
    assert set(" ".join(SUBJECTS.values()).split()) - flags == {"--help"}
