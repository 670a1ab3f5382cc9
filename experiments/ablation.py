"""What each stage and heuristic of the search gains, and the CPU time that it takes.

    python -m experiments.ablation [stages] [heuristics] [--cases REGEX] [--without NAME ...] [--seeds 1]

`stages` solves each case once, and adds up the gains that the results report. `heuristics` solves each case
again without one heuristic at a time. A heuristic that gains under 0.5% on every case should be deleted.
Small cases differ by a few percent from seed to seed, so confirm a doubtful gain with more seeds.

The cases are those of benchmark.py, benchmark_search.py and benchmark_patterns.py, and REGEX picks some by
name. No time limit applies, so a busy machine gives the same costs. All cases take about 10 CPU minutes for
each heuristic.
"""

import argparse
import itertools
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest.mock import patch

sys.path.append(str(Path(__file__).parent))  # the benchmarks import each other as scripts

import topologies
from experiments import benchmark, benchmark_patterns, benchmark_search
from experiments.measure import print_table
from experiments.mixed_networks import mixed_network
from solvers.budget import Budget
from synth.methods import stages
from synth.methods.engine import PARAMS
from synth.methods.engine import stages as engine_stages
from synth.methods.engine.search import STEINER_PARAMS
from synth.methods.result import StageReport
from synth.methods.synthesis import solve
from synth.model.problem import Problem, pose


class Run(NamedTuple):
    cost: float
    cpu_seconds: float
    stages: tuple[StageReport, ...]


def cases() -> Iterator[tuple[str, Problem]]:
    collectives = "allreduce", "allgather", "alltoall", "broadcast"
    for machine, collective, (size, overhead) in itertools.product(
        benchmark_search.MACHINES, collectives, benchmark_search.SIZES
    ):
        problem = pose(benchmark_search.load(*machine), collective, size=size, overhead=overhead)
        yield f"survey {machine[0]} {collective} {size} {overhead}", problem
    for case in benchmark.QUALITY:
        problem = pose(case.network(), case.collective, size=case.size)
        yield f"benchmark {case.name.replace('`', '')} {case.collective} {case.size}", problem
    for seed, collective in itertools.product(range(400, 405), benchmark.FOUR):
        yield f"mixed {seed} {collective}", pose(mixed_network(seed), collective, size="1GB")
    for spec in "dgx1", "ring:12", "fattree:4", "torus:4x4", "dgx-h100:2":
        network = topologies.load(spec)
        pattern = benchmark_patterns.mixed_pattern(benchmark_patterns.rank_ids(network), 0)
        yield f"pattern {spec}", pose(network, pattern)


def switches() -> dict[str, AbstractContextManager[object]]:
    """For each heuristic, a context in which the search does without it."""
    neutral = {
        "own_slope": 1.0,
        "dual_weight": 0.0,
        "longest_chunk": 1e30,
        "message_cost": 0.0,
        "imitation_rate": 0.0,
        "new_routes": (10**12, 1),
        "quick_overload": 1e30,
        "unbalanced": (1e30, 1e30),
        "central_ranks": (),
        "trivial_work": 0.0,
        "rival": 1e30,
    }
    without: dict[str, AbstractContextManager[object]] = {
        name: patch.dict(vars(PARAMS), {name: value}) for name, value in neutral.items()
    }
    for name in ("fresh", "charge_scale"):
        without[f"Steiner {name}"] = patch.dict(vars(STEINER_PARAMS), {name: 0.0})
    for module in stages, engine_stages:
        for name in dict.fromkeys(stage.name for stage in module.STAGES):
            others = tuple(stage for stage in module.STAGES if stage.name != name)
            without[name] = patch.object(module, "STAGES", others)
    return without


def solved(problems: dict[str, Problem], seeds: int) -> dict[str, Run]:
    """For each case, the mean cost and CPU time over the seeds, and the stages of the first."""
    runs = {}
    for name, problem in problems.items():
        start = time.process_time()
        results = [solve(problem, Budget(), seed=seed) for seed in range(seeds)]
        seconds = (time.process_time() - start) / seeds
        runs[name] = Run(fmean(result.cost for result in results), seconds, results[0].stages)
    return runs


def summary(gains: dict[str, float], count: int) -> list[object]:
    """The mean of the `gains` over `count` cases, the greatest, and its case."""
    best = max(gains, key=gains.__getitem__)
    return [f"{sum(gains.values()) / count:.2%}", f"{gains[best]:.1%}", best if gains[best] > 0 else ""]


def stage_rows(usual: dict[str, Run]) -> Iterator[list[object]]:
    gains: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, run in usual.items():
        for stage in run.stages:
            gains[stage.name][name] += stage.gain
    for stage_name, by_case in gains.items():
        yield [stage_name, len(by_case), *summary(by_case, len(usual))]


def heuristic_rows(
    problems: dict[str, Problem], usual: dict[str, Run], names: list[str], seeds: int
) -> Iterator[list[object]]:
    for name in names:
        with switches()[name]:
            runs = solved(problems, seeds)
        gains = {case: 1 - usual[case].cost / run.cost for case, run in runs.items()}
        with_it, without_it = (sum(run.cpu_seconds for run in side.values()) for side in (usual, runs))
        yield [name, *summary(gains, len(gains)), f"{with_it / without_it:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["stages"])
    parser.add_argument("--cases", default="", metavar="REGEX")
    parser.add_argument("--without", nargs="+", choices=switches(), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    problems = {name: problem for name, problem in cases() if re.search(options.cases, name)}
    for problem in problems.values():  # compiles
        solve(problem, Budget(), effort=0.001)
    usual = solved(problems, options.seeds)
    print(f"{len(usual)} cases take {sum(run.cpu_seconds for run in usual.values()):.0f} CPU seconds.\n")
    figures = ["mean gain", "greatest gain", "in the case"]
    if "stages" in options.tables:
        print_table(["stage", "cases", *figures], stage_rows(usual))
    if "heuristics" in options.tables:
        names = options.without or [name for name in switches() if name != "textbook"]
        rows = heuristic_rows(problems, usual, names, options.seeds)
        print_table(["heuristic", *figures, "CPU time with / without"], rows)


if __name__ == "__main__":
    main()
