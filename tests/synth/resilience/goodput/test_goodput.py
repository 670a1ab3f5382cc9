import json
import math

import numpy as np
import pytest
from click.testing import CliRunner

from synth import Case, Failure, InputError, Sweep, goodput
from synth.cli import main
from synth.resilience.goodput.formula import Process, best_interval, mean_speed, saved_share
from synth.resilience.goodput.rates import parse_rate

pytestmark = pytest.mark.usefixtures("brief_searches")

DAY = 86400
SAFE = {"link_rate": 0, "switch_rate": 0, "rank_rate": 0}


def sweep(*rows, ranks=4096):
    """Rows of kind, count, cost and rerouted cost, beside a healthy cost of 1 s."""
    cases = [
        Case(kind=kind, members=[Failure(nodes=[str(i)])], count=count, cost=cost, rerouted=rerouted)
        for i, (kind, count, cost, rerouted) in enumerate(rows)
    ]
    healthy = Case(kind="healthy", members=[Failure()], count=1, cost=1.0)
    return Sweep(healthy=healthy, cases=cases, ranks=ranks, title="")


POD = sweep(("link", 12288, 1.2, 2.0))
MIXED = sweep(("link", 4096, None, None), ("link", 8192, 1.05, 1.5), ("switch", 400, 1.3, None))


@pytest.mark.parametrize("network", [POD, MIXED])
@pytest.mark.parametrize("options", [{}, {"interval": "3h", "repair_time": "3d", "resynthesis": "20min"}])
def test_the_formula_agrees_with_the_monte_carlo_run(network, options):
    for policy in goodput(network, compute=2, scheduling="90%", **options).policies.values():
        assert policy.simulated == pytest.approx(policy.goodput, abs=3 * policy.error + 0.003)
        assert 0 < policy.error < 0.01


def test_the_policies_trade_runtime_for_program_goodput():
    wait, reroute, resynthesize = goodput(POD, compute=2).policies.values()
    assert wait.goodput < reroute.goodput < resynthesize.goodput
    assert wait.program == pytest.approx(2 / 3)
    assert wait.runtime == pytest.approx(reroute.runtime * math.exp(-12288 * 5e-5))
    broken = 1 - math.exp(-12288 * 5e-5)
    assert reroute.program == pytest.approx(broken * 2 / 4 + (1 - broken) * 2 / 3)


def test_without_failures_only_checkpoints_and_communication_cost():
    found = goodput(POD, compute=3, count=2, efficiency=0.5, scheduling=0.9, interval=270, **SAFE)
    for policy in found.policies.values():
        assert (policy.scheduling, policy.runtime, policy.program) == pytest.approx((0.9, 0.9, 0.3))
        assert policy.simulated == pytest.approx(policy.goodput)
    free = goodput(POD, compute=3, communication=0, **SAFE)
    assert (free.interval, free.policies["wait"].goodput) == (None, 1)


def test_one_seed_gives_one_run():
    runs = [goodput(MIXED, compute=1, seed=seed).policies["reroute"].simulated for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("rate", [1e-15, 1e-6, 1e-2])
def test_the_best_interval_beats_its_neighbours_and_nears_youngs(rate):
    process = Process(np.zeros(0), np.zeros(0), rate, DAY, 60, 0, 30)
    best = best_interval(process)
    assert saved_share(process, best) > max(saved_share(process, best * scale) for scale in (0.9, 1.1))
    assert rate > 1e-3 or best == pytest.approx(math.sqrt(60 / rate), rel=0.01)
    assert mean_speed(process) == 1


def test_a_job_that_never_gets_to_run_has_no_goodput():
    for policy in goodput(POD, compute=1, link_rate="1/s", rank_rate="1/s").policies.values():
        assert policy.goodput == policy.simulated == 0


@pytest.mark.parametrize(
    ("text", "daily"),
    [
        ("0.005%/day", 5e-5),
        ("0.005 % per Day", 5e-5),
        ("27/54days", 0.5),
        ("1/h", 24),
        ("0", 0),
        (1e-9, 864e-7),
    ],
)
def test_rates_as_people_type_them(text, daily):
    assert parse_rate(text, "rate") * DAY == pytest.approx(daily)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link_rate": "0.005"}, "link rate: '0.005' is not a rate"),
        ({"link_rate": "1/fortnight"}, "the period may be"),
        ({"rank_rate": -1}, "rank rate"),
        ({"scheduling": 95}, "like 0.95 or 95%"),
        ({"count": 2, "communication": 1}, "not both"),
        ({"count": math.nan}, "count"),
        ({"checkpoint": 0}, "positive"),
    ],
)
def test_bad_values_are_named(options, message):
    with pytest.raises(InputError, match=message):
        goodput(POD, compute=1, **options)


def test_samples_are_no_basis_for_rates():
    with pytest.raises(InputError, match="single failures"):
        goodput(sweep(("sample", 1, 2.0, 2.0)), compute=1)


def test_the_command_prints_the_factors_and_its_assumptions():
    arguments = ["goodput", "ring:4", "allgather", "--compute", "5ms", "--link-rate", "2%/day"]
    answer = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert list(answer["policies"]) == ["wait", "reroute", "resynthesize"]
    for one in answer["policies"].values():
        assert one["goodput"] == pytest.approx(one["scheduling"] * one["runtime"] * one["program"])
    assert "Of the 4 lanes, 2% fail each day" in CliRunner().invoke(main, arguments).stdout
    assert CliRunner().invoke(main, [*arguments, "--restart", "soon"]).exit_code == 2
