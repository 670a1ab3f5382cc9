"""How `--time-limit` holds on large networks, and how long the first run takes. Use an idle machine."""

import os
import tempfile
from collections.abc import Iterator

from measure import print_table, synth

LIMIT = 10
ALLOWED = 1.2 * LIMIT + 3
FIRST_RUN = 20  # seconds that the README's command may take while numba compiles
CASES = (
    "schedule dragonfly:33x16x8 alltoall",
    "schedule torus:16x16x16 alltoall",
    "schedule torus:16x16x32 allreduce",
    "schedule torus:16x16x32 allgather",
    "schedule fattree:32 reducescatter",
    "schedule dgx-h100:1024 allgather",
    "schedule dgx-h100:1024 allreduce",
    "schedule dgx-h100:1024 broadcast",
    "schedule random:8192,degree=6 allgather",
    "failures random:512,degree=6 allgather",
)
README = "schedule torus:4x4x4 allreduce --size 100MB --fail r0,r1"


def limited() -> Iterator[list[str]]:
    for case in CASES:
        run = synth(*case.split(), "--time-limit", str(LIMIT))
        if run.seconds > ALLOWED:  # it may have had to compile, which no limit counts
            run = synth(*case.split(), "--time-limit", str(LIMIT))
        ratio = f"{run.answer['ratio']:.2f}" if "ratio" in run.answer else ""
        seconds = f"{run.seconds:.1f}" + " missed" * (run.seconds > ALLOWED)
        yield [f"`{case}`", seconds, f"{run.megabytes:,.0f}", ratio]


def first_runs() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        for name in "first", "second":
            seconds = synth(*README.split()).seconds
            yield [name, f"{seconds:.1f} s" + (" missed" if seconds > FIRST_RUN else "")]
        del os.environ["NUMBA_CACHE_DIR"]


if __name__ == "__main__":
    print_table([f"run of `{README}`", "time"], first_runs())
    print_table([f"with a limit of {LIMIT} s", "s", "MB", "cost / bound"], limited())
