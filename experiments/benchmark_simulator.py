"""Wall time of `synth simulate` and `synth report` on synthesized schedules, start-up included."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import print_table, synth

SIMULATED = ("fattree:8", "torus:4x4x8", "dgx-h100:16", "random:128")
REPORTED = (("torus:8x8x8", "allreduce"), ("torus:8x8x8", "alltoall"), ("dgx-h100:64", "allgather"))
OPTIONS = {
    "default": (),
    "store-and-forward": ("--switching", "store-and-forward"),
    "ECMP": ("--routing", "ecmp"),
    "no barrier": ("--no-barrier",),
    "all three": ("--switching", "store-and-forward", "--routing", "ecmp", "--no-barrier"),
}


def simulations(file: str) -> Iterator[list[str]]:
    for network in SIMULATED:
        synth("schedule", network, "alltoall", "-o", file)
        if network == SIMULATED[0]:
            synth("simulate", file, *OPTIONS["all three"])  # compiles
        runs = [synth("simulate", file, *options) for options in OPTIONS.values()]
        yield [
            f"`{network}`",
            *(f"{run.answer['seconds'] / run.answer['cost']:.2f} ({run.seconds:.1f} s)" for run in runs),
        ]


def reports(file: str, page: Path) -> Iterator[list[str]]:
    for network, collective in REPORTED:
        synth("schedule", network, collective, "-o", file)
        run = synth("report", file, "-o", str(page))
        yield [f"`{network}` {collective}", f"{run.seconds:.1f} s", f"{page.stat().st_size / 1e6:.1f} MB"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(["network", *OPTIONS], simulations(f"{folder}/schedule.json"))
        pages = reports(f"{folder}/schedule.json", Path(folder, "page.html"))
        print_table(["schedule", "writing the report", "page"], pages)
