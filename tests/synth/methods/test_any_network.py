"""Slow and long links beside fast ones, small sizes, and schedules that a runtime can afford."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import synth
import topologies
from experiments.mixed_networks import mixed_network
from solvers.budget import Budget
from synth.bounds.search import quick_bound
from synth.methods.baselines import baselines
from synth.methods.catalog import textbook
from synth.methods.engine import Engine, run_engine
from synth.methods.portfolio import Candidate, InvalidMethodWarning, Portfolio
from synth.methods.synthesis import solve
from synth.model.cost import cost
from synth.model.layout import contiguous
from synth.model.limits import Limits
from synth.model.problem import pose
from tests.networks import random_network
from topologies.builder import NetworkBuilder

CASES = Path(__file__).parent / "cases"


def solved(network, collective, effort=0.2, **options):
    network = topologies.load(network) if isinstance(network, str | Path) else network
    return solve(pose(network, collective, **options), Budget(), effort=effort)


def searched(spec, collective, **options):
    """The engine's own cost, and the costs of the textbook algorithms, which it has not seen."""
    problem = pose(topologies.load(spec), collective, **options)
    search = Engine(quick_bound(problem), Limits(), Budget(), effort=0.9)
    own = min(draft.cost for _, drafts in run_engine(search) for draft in drafts)
    return own, {algorithm.name: algorithm.cost for algorithm in baselines(problem, Budget())}


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.sampled_from(["allgather", "reducescatter", "allreduce", "alltoall"]))
def test_slower_and_longer_links_do_no_harm(seed, collective):
    plain, mixed = (
        solved(mixed_network(seed, (6, 9), extras), collective, size="1GB") for extras in (False, True)
    )
    assert mixed.cost <= 1.02 * plain.cost
    assert mixed.ratio <= 1.25  # with a fifth of the usual effort


@pytest.mark.parametrize(
    ("file", "collective", "size", "most"),
    [("line8-eth", "allreduce", "100MB", 2.35e-3), ("tri-far", "allgather", "1KB", 2.02e-6)],
)
def test_a_bad_shortcut_is_left_alone(file, collective, size, most):
    assert solved(CASES / f"{file}.json", collective, size=size).cost <= most


def test_speeds_of_five_orders_of_magnitude():
    assert solved(CASES / "wide-speeds.json", "allgather").ratio < 1.2


def test_a_slow_switch_does_not_cap_the_length_of_paths():
    assert solved("pods:20,pods=1,uplink=1Gbps", "alltoall").ratio < 1.05
    groups, sizes = (
        json.loads((CASES / f"long-path-{name}.json").read_text()) for name in ("groups", "sizes")
    )
    assert solved(CASES / "long-path.json", "alltoallv", groups=groups, sizes=sizes).ratio < 1.2


@pytest.mark.parametrize(
    ("spec", "collective", "options"),
    [
        ("switch:8", "allgather", {"size": "64KB", "overhead": "2us"}),
        ("dgx1", "broadcast", {"size": "1MB", "overhead": "1us"}),
        ("ring:8", "allgather", {"size": "1MB", "step_time": "20us", "launch_time": "1ms"}),
    ],
)
def test_the_search_pays_for_messages_and_steps_without_a_textbook_start(spec, collective, options):
    own, algorithms = searched(spec, collective, **options)
    assert own <= 1.01 * min(algorithms.values())


def test_an_alltoall_relays_to_save_messages():
    own, algorithms = searched("switch:8", "alltoall", size="8KB", overhead="4us")
    assert own < 0.7 * algorithms["direct"]


def test_the_engine_starts_from_a_textbook_schedule_that_trees_cannot_express():
    result = synth.synthesize(
        topologies.load("switch:8"), "allreduce", size=8, overhead="2us", method="engine"
    )
    assert result.cost <= min(result.baselines.values()) * (1 + 1e-9)


def test_a_large_alltoall_is_shaved_from_the_textbook_schedule():
    problem = pose(topologies.load("torus:6x6").without_link("r0", "r1"), "alltoall")
    best = baselines(problem, Budget())[0]
    search = Engine(quick_bound(problem), Limits(), Budget(), textbook=best)
    search.shave_textbook(1e9)
    assert synth.verify(search.drafts[0].build()).cost == pytest.approx(search.drafts[0].cost)
    assert search.drafts[0].cost < 0.9 * best.cost


def portfolio_of(spec="ring:4"):
    portfolio = Portfolio(quick_bound(pose(topologies.load(spec), "allgather")))
    portfolio.offer(textbook(portfolio, Budget()))
    return portfolio


def test_an_invalid_schedule_is_passed_over_with_a_warning():
    portfolio = portfolio_of()
    valid, schedule = portfolio.cost, portfolio.best.build()
    broken = replace(schedule, ranges=np.roll(schedule.ranges, 1, axis=0))
    portfolio.offer([Candidate("engine", valid / 2, 2, 1, lambda: broken)])
    with pytest.warns(InvalidMethodWarning, match="engine made an invalid schedule"):
        assert portfolio.result().cost == pytest.approx(valid)


@pytest.mark.parametrize(("gain", "winner"), [(0.004, "simple"), (0.006, "intricate")])
def test_of_schedules_within_half_a_percent_the_one_with_the_fewest_messages_wins(gain, winner):
    found = {one.name: one for one in portfolio_of("switch:8").textbook}
    portfolio = Portfolio(quick_bound(found["ring"].planner.problem))
    offers = [
        ("intricate", found["ring"].cost, found["ring"].build),
        ("simple", found["ring"].cost / (1 - gain), found["recursive-doubling"].build),
    ]
    portfolio.offer(Candidate(name, seconds, 1, 1, build) for name, seconds, build in offers)
    assert portfolio.result().method == winner


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(["allgather", "allreduce", "alltoall", "reduce"]))
def test_the_layout_keeps_the_cost_and_adds_no_range(seed, collective):
    search = Engine(quick_bound(pose(random_network(seed), collective)), Limits(slices=12), Budget(), 0.01)
    schedule = [draft for _, drafts in run_engine(search) for draft in drafts][-1].build()
    laid_out = contiguous(schedule)
    assert synth.verify(laid_out).cost == pytest.approx(cost(schedule))
    assert len(laid_out.ranges) <= len(schedule.ranges)
    assert laid_out.slices <= schedule.slices


def test_central_trees_of_a_negotiated_plan_stay_within_their_steps():
    groups = [[f"r{rank}" for rank in range(first, first + 4)] for first in (0, 4)]
    result = synth.synthesize(topologies.load("mesh:2x4"), "allreduce", groups=groups, seed=2)
    assert synth.verify(result.schedule).valid


@pytest.mark.parametrize("collective", ["allgather", "alltoall"])
def test_a_side_network_is_used_however_many_links_its_routes_have(collective):
    builder = NetworkBuilder()
    builder.ranks(3, forwards=False)
    hub = builder.switch("cpu")
    for rank in range(3):
        builder.link(rank, (rank + 1) % 3, 5e10, 1e-6)
        for a, b in pairwise([rank, *(builder.switch(f"bridge{rank}.{k}") for k in range(4)), hub]):
            builder.link(a, b, 3e10, 1e-6)
    assert solved(builder.build(), collective, size="1GB").ratio < 1.02
