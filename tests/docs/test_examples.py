"""The examples in docstrings, the README and the tutorial run, and print what they show."""

import doctest
import importlib
import math
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import synth
import topologies
from synth.cli import main
from tests.synth.nccl.fitting.test_fit import log

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", "docs/tutorial.md"]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("synth", "solvers", "topologies")
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]

SEARCH_TOLERANCE = 0.03
NO_SEARCH = {"topology", "bound"}  # these commands must print exactly what is shown
NUMBER = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)")  # but not the digits of a name such as r12
SHAPE = re.compile(r"steps: \d+, slices: \d+")  # equally good schedules differ widely in these


def lines_agree(shown, printed, tolerance):
    shown, printed = (NUMBER.split(SHAPE.sub("shape", " ".join(line.split()))) for line in (shown, printed))
    return shown[::2] == printed[::2] and all(
        math.isclose(float(a), float(b), rel_tol=tolerance)
        for a, b in zip(shown[1::2], printed[1::2], strict=True)
    )


def agrees(shown, printed, tolerance=SEARCH_TOLERANCE):
    """The words are the same and the numbers are close. A last line of `...` stands for further lines."""
    shown, printed = shown.splitlines(), printed.splitlines()
    if shown[-1:] == ["..."] and len(printed) >= len(shown):
        shown, printed = shown[:-1], printed[: len(shown) - 1]
    return len(shown) == len(printed) and all(
        lines_agree(a, b, tolerance) for a, b in zip(shown, printed, strict=True)
    )


class CloseNumbers(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return agrees(want, got)


def assert_doctests_pass(tests, checker=None):
    runner, report = doctest.DocTestRunner(checker, verbose=False), []
    results = [runner.run(test, out=report.append) for test in tests]
    assert sum(result.attempted for result in results)
    assert not any(result.failed for result in results), "".join(report)


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    Path("all_reduce.log").write_text(log(busbw=235e9))  # for the example of `fit`
    names = {"synth": synth, "topologies": topologies, "failures": synth.failures}
    assert_doctests_pass(doctest.DocTestFinder().find(importlib.import_module(name), extraglobs=names))


@pytest.mark.parametrize("page", PAGES)
def test_commands(page):
    examples = re.split(r"^\$ ", "".join(code_blocks(page, "console")), flags=re.M)[1:]
    assert examples
    for example in examples:
        command, shown = example.split("\n", 1)
        program, *arguments = shlex.split(command.removeprefix("uv run "))
        result = CliRunner().invoke(main, arguments)
        assert (program, result.exit_code) == ("synth", 0), f"{command}\n{result.output}"
        tolerance = 0 if arguments[0] in NO_SEARCH else SEARCH_TOLERANCE
        assert agrees(shown, result.stdout, tolerance), f"{command}\n{result.stdout}"


@pytest.mark.parametrize("page", PAGES)
def test_python_sessions(page):
    session = doctest.DocTestParser().get_doctest("".join(code_blocks(page, "pycon")), {}, page, page, 0)
    assert_doctests_pass([session], CloseNumbers())


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes_these_tests(page):
    assert not code_blocks(page, "(?:sh|bash|python)")


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("cost  100 us", "cost 102.5 us", True),
        ("cost 100 us", "cost 105 us", False),
        ("cost 100 us", "cost 100 ms", False),
        ("into r100", "into r101", False),
        ("valid", "valid\nmore", False),
        ("valid\n...", "valid\nmore", True),
        ("valid\n...", "invalid\nmore", False),
    ],
)
def test_the_comparison_of_outputs(shown, printed, expected):
    assert agrees(shown, printed) is expected
