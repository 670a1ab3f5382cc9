"""Each rule once, with the words that the verifier has for it."""

import pytest

from synth.checks.verifier import pieces
from synth.checks.verifier.verdict import check
from synth.model.cost import step_costs
from tests.reference import judge, transfer
from tests.schedules import loaded
from topologies import InputError

# a, b and c hang on the switches s, which is plain, and m, which multicasts and adds. b forwards.
NODES = [{"id": name, "kind": "rank", "forwards": name == "b"} for name in "abc"] + [
    {"id": "s", "kind": "switch"},
    {"id": "m", "kind": "switch", "multicast": True, "reduces": True},
]
CABLES = ["ab", "bc", "as", "bs", "cs", "am", "bm", "cm", "sm"]


def schedule(collective, *steps, **keys):
    links = [{"src": a, "dst": b, "bandwidth": 100.0, "latency": 1.0} for a, b in CABLES]
    return {
        "format": "synth-schedule",
        "version": 1,
        "topology": {"format": "synth-topology", "version": 1, "nodes": NODES, "links": links},
        "collective": collective,
        "groups": [["a", "b", "c"]],
        "size": 600,
        "slices": 1,
        "gamma": 0.5,
        "overhead": 7,
        "steps": list(steps),
    } | keys


def copy(routes, chunks=((0, 1),)):
    return transfer(routes.split(), "copy", chunks)


def add(routes, chunks=((0, 1),)):
    return transfer(routes.split(), "reduce", chunks)


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        (copy("a"), "needs a route"),
        (copy(""), "needs a route"),
        (copy("as"), "'s', which is not a rank of any group"),
        (copy("ac"), "no link from 'a' to 'c'"),
        (copy("ascb"), "'c', which does not forward"),
        (copy("asmsc"), "visits 's' twice"),
        (copy("asb asc"), "forks at 's'"),
        (copy("ab amc"), "forks at 'a'"),
        (copy("bsa csa"), "joins at 's'"),
        (copy("amb bmc"), "share their sender or their receiver"),
        (copy("amb amb"), "'b' is an end of the tree"),
        (copy("amb ambc"), "'b' is an end of the tree"),
        (copy("ambc amb"), "'b' is an end of the tree"),
        (copy("bma cma"), "a tree that joins has no place in broadcast"),
        (add("asc"), "'reduce' has no place in broadcast"),
        (copy("asc", []), "no range"),
        (copy("asc", [(0, 0)]), "[0, 0] is empty"),
        (copy("asc", [(0, 2)]), "[0, 2] is empty or not within [0, 1]"),
        (copy("asc", [(-1, 1)]), "[-1, 1]"),
        (copy("asc", [(0, 1), (0, 1)]), "ranges overlap at chunk 0"),
        (copy("bc"), "'b' sends chunk 0, which it lacks"),
        (copy("asb"), "races with step 1, transfer 0"),
    ],
)
def test_a_broken_rule_is_named_with_its_place(wrong, reason):
    verdict = check(loaded(schedule("broadcast", [], [copy("ab"), wrong], [copy("bc")])))
    assert not verdict
    assert verdict.cost is None
    assert verdict.reason.startswith("step 1, transfer 1: ")
    assert reason in verdict.reason


def test_a_route_stays_in_its_group():
    file = schedule("broadcast", [copy("ab")], groups=[["a"], ["b"]])
    assert "'a' and 'b' are in different groups" in check(loaded(file)).reason


def test_the_earliest_fault_is_named_whatever_its_chunk():
    file = schedule("allgather", [copy("ab", [(2, 3)])], [copy("bc")])
    assert check(loaded(file)).reason.startswith("step 0, transfer 0: 'a' sends chunk 2")


def test_one_contribution_twice_does_not_make_up_for_another():
    reason = check(loaded(schedule("reduce", [add("ba")], [add("ba")]))).reason
    assert reason.startswith("step 1, transfer 0: the contribution of 'b' to chunk 0 is counted twice")


def test_a_missing_contribution_is_named():
    reason = check(loaded(schedule("reduce", [add("ba")]))).reason
    assert "'a' lacks the contribution of 'c' to chunk 0: step 0, transfer 0 is the last" in reason


def test_counts_do_not_wrap_round():
    assert not check(loaded(schedule("reduce", *[[add("ab"), add("ba")]] * 200, [add("csa")])))


@pytest.mark.parametrize(
    "steps",
    [
        [[add("cb"), add("bc")], [add("ba")]],  # both read the start of the step
        [[add("bma cma")], [add("ab"), add("ab")]],  # a spoilt sum that no result uses
        [[add("ab")], [copy("bma cma")]],  # the switch's sum replaces what a holds
    ],
)
def test_unusual_sums_are_valid(steps):
    file = schedule("reduce", *steps)
    assert check(loaded(file)).cost == pytest.approx(judge(file))


def test_the_four_terms():
    file = schedule(
        "allreduce", [add("bma cma", [(0, 3)])], [], [copy("amb amc", [(0, 2)]), copy("amb amc", [(2, 3)])]
    )
    assert step_costs(loaded(file)).tolist() == [[2, 6, 300, 7], [0, 0, 0, 0], [2, 6, 0, 14]]
    assert check(loaded(file)).cost == 337


def test_too_much_work_is_refused(monkeypatch):
    monkeypatch.setattr(pieces, "MAX_DELIVERIES", 1)
    with pytest.raises(InputError, match="limit"):
        check(loaded(schedule("broadcast", [copy("amb amc")])))
