"""What the benchmarks share: timing a command in a process of its own, and printing Markdown tables."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Measured(NamedTuple):
    answer: dict[str, Any]
    seconds: float
    megabytes: float


def python(*arguments: str) -> Measured:
    """Run Python on a program that prints one JSON object: its answer, wall time and peak memory."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    ) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise RuntimeError(f"{' '.join(arguments)} ended with status {os.waitstatus_to_exitcode(status)}")
    return Measured(
        json.loads(output), seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 976.6)
    )


def synth(*arguments: str) -> Measured:
    """Measure the whole `synth` command, start-up included. Run it once beforehand to leave out compiling."""
    return python("-m", "synth", *arguments, "--json")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is ready."""
    print("|", " | ".join(header), "|")
    print("|", " | ".join("---" for _ in header), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
