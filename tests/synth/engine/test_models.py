"""The ledger's price of a plan is the verifier's price of its schedule, folded or not."""

import pytest

import topologies
from solvers.budget import Budget
from solvers.search.negotiate import negotiate
from synth.bounds import quick_bound
from synth.engine.by_paths import PathModel
from synth.engine.by_trees import tree_models
from synth.engine.folding import Folding
from synth.orbits import problem_free_group
from synth.problem import pose
from synth.verifier import check
from tests.networks import shuffled


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("collective", ["allgather", "reducescatter", "allreduce", "alltoall", "broadcast"])
@pytest.mark.parametrize("spec", ["torus:3x4", "mesh:4x4", "fattree:4", "dgx-h100:2"])
def test_a_plan_costs_what_its_schedule_does(spec, collective, folded):
    problem = pose(shuffled(topologies.load(spec)), collective)
    images = problem_free_group(problem)
    assert len(images) > 1 or collective == "broadcast"
    folding, proof = Folding(problem, images if folded else images[:1]), quick_bound(problem)
    models = [PathModel(folding)] if collective == "alltoall" else tree_models(folding, proof.prices, 99, 0)
    for model in models:
        plan = model.first_plan.resized(model.first_plan.steps + 18, 3)
        found = negotiate(plan, folding.resources(proof, model.block), 8, 0.0, 0, Budget(), None)
        assert check(model.schedule(found.plan)).cost == pytest.approx(found.cost)
