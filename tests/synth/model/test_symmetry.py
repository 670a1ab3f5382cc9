import numpy as np

import synth
import topologies
from synth.model.problem import pose
from synth.model.symmetry import problem_free_group, problem_symmetry
from topologies.symmetry.search import Search


def orbits(problem):
    return problem_symmetry(problem).node_orbits.tolist()


def test_a_root_stays_where_it_is():
    problem = pose(topologies.load("ring:6"), "broadcast", root=1)
    assert orbits(problem) == [0, 1, 0, 2, 3, 2]
    assert len(problem_free_group(problem)) == 1


def test_groups_go_to_groups_and_roots_to_roots():
    network, rows = topologies.load("torus:4x4"), np.arange(16).reshape(4, 4)
    groups = [[f"r{rank}" for rank in row] for row in rows]
    elements = problem_free_group(pose(network, "allgather", groups=groups))
    assert len(elements) == 16
    assert (np.ptp(elements[:, rows] // 4, axis=2) == 0).all()
    rooted = problem_free_group(pose(network, "reduce", groups=groups, root=2))
    assert sorted(rooted[:, 2]) == [2, 6, 10, 14]


def test_ranks_outside_the_groups_stay_outside():
    assert orbits(pose(topologies.load("ring:4"), "allgather", groups=[["r0", "r1"]])) == [0, 0, 1, 1]


def test_sizes_are_kept():
    sizes = np.ones((4, 4))
    sizes[0, 1] = sizes[2, 3] = 5
    problem = pose(topologies.load("switch:4"), "alltoallv", sizes=sizes)
    assert orbits(problem) == [0, 1, 0, 1, 2]
    assert problem_free_group(problem).tolist() == [[0, 1, 2, 3, 4], [2, 3, 0, 1, 4]]
    sizes[2, 3] = 6
    assert len(problem_free_group(pose(topologies.load("switch:4"), "alltoallv", sizes=sizes))) == 1


def test_pipelines_side_by_side_fold_into_one():
    groups = [[f"r{4 * row + stage}" for stage in range(4)] for row in range(4)]
    sizes = 1e8 * (np.eye(4, k=1) + 2 * np.eye(4, k=-1))
    network = topologies.load("torus:4x4")
    problem = pose(network, "alltoallv", sizes=sizes, groups=groups)
    elements = problem_free_group(problem)
    assert len(elements) == 4
    assert (problem.position_of[elements] == problem.position_of).all()
    assert synth.verify(synth.synthesize(network, "alltoallv", sizes=sizes, groups=groups).schedule)


def test_a_search_that_was_stopped_leaves_later_callers_the_whole_group(monkeypatch):
    draws, draw = [], Search.draw
    monkeypatch.setattr(Search, "draw", lambda *arguments: draws.append(1) or draw(*arguments))
    network = topologies.load("torus:4x4x4")
    whole = problem_symmetry(pose(network, "allgather"))
    needed, problem = len(draws), pose(network, "allgather")
    assert len(problem_free_group(problem, lambda: True)) == 1
    assert len(problem_symmetry(problem, lambda: len(draws) > needed).generators) == 1
    assert problem_symmetry(problem).generators.tolist() == whole.generators.tolist()
    assert len(draws) == 2 * needed  # it resumed, and drew nothing twice
    assert len(problem_free_group(problem)) == 64
