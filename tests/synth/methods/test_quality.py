"""Seeded searches with no time limit, which must not become 1% more expensive.

When the search improves, lower the figures. `python -m tests.synth.methods.test_quality` prints today's.
"""

import pytest

import topologies
from experiments.benchmark_patterns import mixed_pattern, rank_ids
from solvers.budget import Budget
from synth.methods.synthesis import solve
from synth.model.problem import pose

GROUPS = [["r0", "r5", "r10", "r3"], ["r1", "r2", "r12", "r15"]]
# A network, a link that fails, a collective, its options, and the cost in microseconds.
CASES = [
    ("dgx1", None, "allgather", {"size": "1GB"}, 5836.3),
    ("torus:3x4", ("r0", "r1"), "allreduce", {}, 1069.4),
    ("random:20,degree=3", None, "reducescatter", {}, 1014.2),
    ("dgx-h100:2", ("r0", "rail0"), "alltoall", {"size": "32MB"}, 373.7),
    ("dgx-h100:2", ("r0", "rail0"), "allgather", {"size": "32MB"}, 74.7),
    ("switch:16,multicast,reduces", None, "allreduce", {"size": "1GB"}, 20439.4),
    ("mesh:3x3", None, "broadcast", {"root": 4}, 1027.8),
    ("torus:4x4", None, "allreduce", {"groups": GROUPS}, 1073.1),
    ("mi250x", None, "allgather", {"size": "32MB", "overhead": "1us"}, 122.1),
]


def microseconds(spec, link, collective, options):
    network = topologies.load(spec).without_link(*link) if link else topologies.load(spec)
    return solve(pose(network, collective, **options), Budget()).cost * 1e6


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[2]}")
def test_no_search_has_lost_one_percent(case):
    assert microseconds(*case[:-1]) < 1.01 * case[-1]


# A network, the seed of a mixed pattern, and the cost in microseconds that the Steiner search reaches.
PATTERNS = [("dgx1", 1, 781.5), ("ring:12", 0, 1295.3), ("torus:3x4", 2, 499.9), ("dgx-h100:2", 0, 342.4)]


def pattern_microseconds(spec, seed):
    network = topologies.load(spec)
    result = solve(pose(network, mixed_pattern(rank_ids(network), seed)), Budget())
    assert result.method == "engine"
    return result.cost * 1e6


@pytest.mark.parametrize(("spec", "seed", "microseconds"), PATTERNS)
def test_the_steiner_search_has_not_lost_one_percent(spec, seed, microseconds):
    assert pattern_microseconds(spec, seed) < 1.01 * microseconds


if __name__ == "__main__":
    for case in CASES:
        print(case[0], case[2], f"{microseconds(*case[:-1]):.1f}")
    for spec, seed, _ in PATTERNS:
        print(spec, seed, f"{pattern_microseconds(spec, seed):.1f}")
