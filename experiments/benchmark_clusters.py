"""From an ibnetdiscover dump to a bound and a verified AllReduce.

python -m experiments.benchmark_clusters FABRIC HOST

The targets are for tests/output/ibnetdiscover/example.out of NVIDIA/topograph (Apache-2.0), which has 122
hosts, with an nvidia-smi matrix of 4 H100s as the HOST.
"""

import sys

from experiments.measure import print_table, synth

TARGETS = {"topology": "", "bound": "30 s", "schedule": "120 s"}
SHOWN = {
    "topology": ("ranks", "{} ranks"),
    "bound": ("bound", "{:.3g} s"),
    "schedule": ("ratio", "{:.2f} × the bound"),
}


def row(command: str, fabric: str, host: str) -> list[str]:
    collective = [] if command == "topology" else ["allreduce"]
    answer, seconds, megabytes = synth(command, fabric, *collective, "--host", host)
    key, form = SHOWN[command]
    shown = form.format(answer[key])
    return [command, shown, f"{seconds:.1f} s", TARGETS[command], f"{megabytes:.0f} MB"]


if __name__ == "__main__":
    fabric, host = sys.argv[1:]
    synth("schedule", "rail:2x4", "allreduce")  # compiles
    print_table(
        ["command", "answer", "time", "target", "memory"], (row(name, fabric, host) for name in TARGETS)
    )
