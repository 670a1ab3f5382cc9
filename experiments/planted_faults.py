"""How often `diagnose` finds planted faults, for docs/benchmarks.md: python -m experiments.planted_faults

The table counts the trials in which the first suspects are exactly the planted parts. The target is 95%.
"""

import random
import tempfile
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import synth
from experiments.measure import print_table

TRIALS = 50
NOISE = 0.03
FAULTS = (
    (),
    ("host",),
    ("nic",),
    ("link",),
    ("split",),
    ("host", "host"),
    ("host", "link"),
    ("link", "link"),
    ("split", "host"),
)

Planted = tuple[str, tuple[str, ...], float]  # a suspect's kind, names and factor


def log_text(hosts: Sequence[str], busbw: float, devices: Sequence[int] = (0, 1)) -> str:
    """An AllReduce whose four largest sizes reach this bus bandwidth in GB/s."""
    ranks = [(host, device) for host in hosts for device in devices]
    factor = 2 * (len(ranks) - 1) / len(ranks)
    lines = ["# Collective test starting: all_reduce_perf"]
    lines += [f"# Rank {rank} Pid 1 on {host} device {device}" for rank, (host, device) in enumerate(ranks)]
    for size in (2**power for power in range(30, 34)):
        lines.append(
            f"{size} 1 float sum -1 {size * factor / busbw / 1e3:.1f} {busbw / factor:.2f} {busbw:.2f} 0"
        )
    return "\n".join([*lines, ""])


def planted(count: int, kinds: Sequence[str], seed: int) -> tuple[str, list[Planted]]:
    """The logs of half the pairs of hosts, and of each host alone if a NIC is slow, with what is wrong."""
    draw, hosts = random.Random(seed), [f"node{number}" for number in range(count)]
    pairs = list(combinations(hosts, 2))
    pairs = draw.sample(pairs, len(pairs) // 2)
    faults: list[Planted] = []
    for kind in kinds:
        blamed = {name for other, names, _ in faults if other != "split" for name in names}
        free = [pair for pair in pairs if not blamed & set(pair)]
        side = draw.sample(hosts, draw.randint(count // 4, (count - 1) // 2))
        names = side if kind == "split" else draw.choice(free)[: 1 + (kind == "link")]
        faults.append((kind, tuple(sorted(names)), draw.uniform(0.5, 0.8)))

    def touches(kind: str, names: tuple[str, ...], run: tuple[str, ...]) -> bool:
        inside = len(set(names) & set(run))
        return inside == 2 if kind == "link" else inside == 1 and (kind == "host" or len(run) == 2)

    texts = []
    for run in pairs + [(host,) for host in hosts if "nic" in kinds]:
        kept = min((factor for kind, names, factor in faults if touches(kind, names, run)), default=1)
        texts.append(log_text(run, 100 * kept * draw.gauss(1, NOISE)))
    return "".join(texts), faults


def is_found(count: int, kinds: Sequence[str], seed: int, folder: Path) -> bool:
    """Whether the first suspects are exactly the planted faults, or there is none in a healthy cluster."""
    text, faults = planted(count, kinds, seed)
    (folder / "pairs.log").write_text(text)
    suspects = synth.diagnose(folder / "pairs.log").suspects[: len(faults) or None]
    slow = {names[0] for kind, names, _ in faults if kind == "host"}  # no run shows which set they are in
    wanted = {
        (kind, frozenset(names) - slow if kind == "split" else frozenset(names)) for kind, names, _ in faults
    }
    return {(one.kind, frozenset(one.names)) for one in suspects} == wanted


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        counts = 8, 16, 32
        rows = (
            [
                " and ".join(kinds) or "none",
                *(
                    str(sum(is_found(n, kinds, seed, Path(scratch)) for seed in range(1000, 1000 + TRIALS)))
                    for n in counts
                ),
            ]
            for kinds in FAULTS
        )
        print_table(["planted", *(f"{count} hosts" for count in counts)], rows)
