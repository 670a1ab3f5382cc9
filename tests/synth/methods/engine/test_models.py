"""The search's price of a plan is the verifier's price of its schedule, folded or not."""

import pytest

import topologies
from solvers.budget import Budget
from solvers.negotiation.gathering import gathered
from solvers.negotiation.negotiate import Negotiation
from solvers.negotiation.prices import link_loads
from solvers.negotiation.tree_packing import packed
from synth.bounds.search import quick_bound
from synth.checks.verifier.verdict import check
from synth.methods.engine import PARAMS
from synth.methods.engine.by_paths import PathFormulation
from synth.methods.engine.by_pipeline import PipelineFormulation
from synth.methods.engine.by_relays import RelayFormulation
from synth.methods.engine.by_trees import tree_formulations
from synth.methods.engine.folding import Folding
from synth.methods.engine.setting import Setting
from synth.model.limits import Limits
from synth.model.problem import pose
from synth.model.symmetry import problem_free_group
from tests.networks import shuffled


def setting_of(spec, collective, folded, **options):
    problem = pose(shuffled(topologies.load(spec)), collective, **options)
    images = problem_free_group(problem)
    assert len(images) > 1 or collective == "broadcast"
    return Setting(Folding(problem, images if folded else images[:1]), quick_bound(problem), PARAMS, 0)


def negotiated(formulation, plan):
    return Negotiation(plan, formulation.resources, 0.0, 0, Budget(), PARAMS).run(8)


@pytest.mark.parametrize("options", [{}, {"size": "1MB", "overhead": "1us", "step_time": "3us"}])
@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("collective", ["allgather", "reducescatter", "allreduce", "alltoall", "broadcast"])
@pytest.mark.parametrize("spec", ["torus:3x4", "mesh:4x4", "fattree:4", "dgx-h100:2"])
def test_a_plan_costs_what_its_schedule_does(spec, collective, folded, options):
    setting = setting_of(spec, collective, folded, **options)
    formulations = list(tree_formulations(setting, 99))
    if collective == "alltoall":
        formulations = [PathFormulation(setting), *map(RelayFormulation, formulations)]
    for formulation in formulations:
        found = negotiated(formulation, formulation.first_plan.resized(formulation.first_plan.steps + 18, 3))
        cost = check(formulation.schedule(found.plan)).cost
        assert cost == pytest.approx(formulation.true_cost(found.plan, found.cost))
        assert options or cost == pytest.approx(found.cost)
        renewed, plan = formulation.renewed(found.plan, found.link_prices, 1e12, 0)
        assert check(renewed.schedule(plan)).cost == pytest.approx(cost)


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("collective", ["allgather", "reducescatter", "allreduce", "broadcast"])
@pytest.mark.parametrize("spec", ["boxes:4x4", "dgx-h100:4", "leafspine:4x4,oversubscription=4"])
def test_packed_trees_are_valid_and_balanced_where_breadth_first_ones_are_not(spec, collective, folded):
    trees = next(tree_formulations(setting_of(spec, collective, folded, size="1GB"), 99))
    resources = trees.resources
    loads = [link_loads(plan, resources, PARAMS).max() / resources.bandwidth for plan in trees.starts()]
    assert 1 - 1e-6 < min(loads) < 1.35
    assert link_loads(trees.first_plan, resources, PARAMS).max() > 1.5 * resources.bandwidth
    for plan, load in zip(trees.starts(), loads, strict=True):
        assert check(trees.schedule(plan)).cost > load * resources.bandwidth


def test_packing_survives_loads_far_above_the_bound():
    trees = next(tree_formulations(setting_of("boxes:4x4", "allreduce", False, size="1GB"), 99))
    resources = trees.resources._replace(bandwidth=trees.resources.bandwidth / 1e4)
    plan = packed(trees.first_plan, resources, 8, PARAMS.packing_rate, 1.0)
    assert check(trees.schedule(plan)).cost > trees.resources.bandwidth


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("collective", ["reducescatter", "allreduce", "broadcast"])
@pytest.mark.parametrize("spec", ["mesh:3x4", "dgx-h100:2"])
def test_a_steady_state_costs_what_its_pipeline_does(spec, collective, folded):
    trees = next(tree_formulations(setting_of(spec, collective, folded, size="1GB"), 99))
    pipeline = PipelineFormulation.of(trees, Limits())
    found = negotiated(pipeline, pipeline.first_plan.resized(pipeline.first_plan.steps + 2, 3))
    drafts = list(pipeline.drafts(found.plan, found.cost))
    assert [check(draft.build()).cost for draft in drafts] == pytest.approx([draft.cost for draft in drafts])
    assert collective == "reducescatter" or drafts[-1].steps > 4 * found.plan.steps


@pytest.mark.parametrize("collective", ["allgather", "reducescatter", "allreduce"])
@pytest.mark.parametrize("spec", ["mesh:3x4", "dgx-h100:2"])
def test_a_plan_stays_valid_in_any_fewer_steps(spec, collective):
    trees = next(tree_formulations(setting_of(spec, collective, False), 99))
    least = trees.first_plan.steps
    plan = negotiated(trees, trees.first_plan.resized(least + 12, 3)).plan
    counts = [plan.resized(steps, 2).steps for steps in (plan.steps - 1, least + 5, 1)]
    assert counts[0] == plan.steps - 1 and counts == sorted(counts, reverse=True)
    for steps in counts:
        schedule = trees.schedule(plan.resized(steps, 2))
        assert check(schedule).valid and len(schedule) <= steps


@pytest.mark.parametrize("collective", ["allgather", "reducescatter", "allreduce", "broadcast"])
def test_gathered_switch_trees_are_valid_and_fewer(collective):
    trees = next(tree_formulations(setting_of("dgx-h100:2", collective, False), 99))
    plan = negotiated(trees, trees.first_plan.resized(trees.first_plan.steps + 4, 8)).plan
    schedules = [trees.schedule(one) for one in (plan, gathered(plan), gathered(plan, everyone=True))]
    assert all(check(schedule).valid for schedule in schedules)
    assert len(schedules[0].way) > max(len(schedule.way) for schedule in schedules[1:])
