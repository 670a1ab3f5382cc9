import numpy as np
import pytest

from solvers.budget import Budget
from solvers.lp import minimize

# Minimize 2x + 3y with x + y >= 4 and x <= 1. The first entry is given in two halves.
ENTRIES = np.array([0, 1, 0, 0]), np.array([0, 0, 1, 0]), np.array([0.5, 1, 1, 0.5])
PROGRAM = np.array([2.0, 3.0]), ENTRIES, np.array([4, -np.inf]), np.array([np.inf, 1])


@pytest.mark.parametrize("tolerance", [None, 1e-8])
def test_both_methods_give_the_optimum_and_its_duals(tolerance):
    solution = minimize(*PROGRAM, Budget(), tolerance=tolerance)
    assert solution.objective == pytest.approx(11, abs=1e-5)
    assert solution.x == pytest.approx([1, 3], abs=1e-5)
    assert solution.duals == pytest.approx([3, -1], abs=1e-5)


def test_no_time_gives_no_solution():
    assert minimize(*PROGRAM, Budget(0)) is None
