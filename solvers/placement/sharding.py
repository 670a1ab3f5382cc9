"""Embedding tables onto ranks, whole or split by column or row, so that the busiest rank sends least.

Each rank's traffic to or from one other rank is a load. The pooled vectors travel forwards and backwards,
and the ids once, so a plan costs 2 x the largest pooled load + the largest id load. A table split by row
loads every rank with all its pooled bytes, and with an equal share of its ids.
"""

from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from solvers.cpsat import solve_within
from topologies.support.compiled import Floats, Ints

_MOST_CHOICES = 20_000  # of a table and a rank; above this the greedy plan stands
_WORK = 0.5, 1.5  # in CP-SAT's deterministic seconds: the least and the most
_CHOICES_A_SECOND = 400
_UNITS = 10**6


class Tables(NamedTuple):
    """For each table: the equal blocks of columns that it may be cut into, its bytes, a rank's bytes if it is
    split by row, and the bytes of pooled vectors and of ids between two ranks."""

    pieces: Ints
    held: Floats
    row_held: Floats
    pooled: Floats
    ids: Floats


def shard(tables: Tables, ranks: int, memory: float, budget: Budget) -> Ints | None:
    """The blocks of each table on each rank, or None if no plan was found to fit. Zeros mean split by row."""
    plans = [_greedy(tables, ranks, memory, whole) for whole in (True, False)]
    best = min(
        (plan for plan in plans if plan is not None), key=lambda plan: cost(tables, plan), default=None
    )
    holders = min(ranks, int(tables.pieces.sum()))
    if len(tables.pieces) * holders <= _MOST_CHOICES:
        exact = _exact(tables, ranks, holders, memory, best, budget)
        if exact is not None and (best is None or cost(tables, exact) < cost(tables, best)):
            return exact
    return best


def cost(tables: Tables, plan: Ints) -> float:
    by_row = ~plan.any(axis=1)
    pooled = (tables.pooled / tables.pieces @ plan).max() + tables.pooled[by_row].sum()
    return float(2 * pooled + (tables.ids @ (plan > 0)).max() + tables.ids[by_row].sum() / plan.shape[1])


def _greedy(tables: Tables, ranks: int, memory: float, whole: bool) -> Ints | None:
    """Split ever more of the largest tables by row, until the rest can be packed."""
    largest_first, by_row = np.argsort(-tables.held, kind="stable"), 0
    while (room := memory - tables.row_held[largest_first[:by_row]].sum()) >= 0:
        if (plan := _packed(tables, largest_first[by_row:], np.full(ranks, room), whole)) is not None:
            return plan
        by_row += 1 + by_row // 8
    return None


def _packed(tables: Tables, order: Ints, room: Floats, whole: bool) -> Ints | None:
    plan = np.zeros((len(tables.pieces), len(room)), np.int64)
    pooled, ids = np.zeros((2, len(room)))
    for t in order:
        at_once = tables.pieces[t] if whole and tables.held[t] <= room.max() else 1
        share = at_once / tables.pieces[t]
        for _ in range(tables.pieces[t] // at_once):
            more_pooled = pooled + share * tables.pooled[t]
            more_ids = np.where(plan[t] == 0, ids + tables.ids[t], ids)
            after = 2 * np.maximum(more_pooled, pooled.max()) + np.maximum(more_ids, ids.max())
            after += 1e-3 * (2 * more_pooled + more_ids)
            rank = np.where(room >= share * tables.held[t], after, np.inf).argmin()
            room[rank] -= share * tables.held[t]
            if room[rank] < 0:
                return None
            plan[t, rank] += at_once
            pooled[rank], ids[rank] = more_pooled[rank], more_ids[rank]
    return plan


def _exact(
    tables: Tables, ranks: int, holders: int, memory: float, start: Ints | None, budget: Budget
) -> Ints | None:
    from ortools.sat.python import cp_model

    def total(variables: np.ndarray, weights: Floats) -> cp_model.LinearExpr:
        return cp_model.LinearExpr.weighted_sum(list(variables), np.ceil(weights).astype(int).tolist())

    model = cp_model.CpModel()
    by_row = np.array([model.new_bool_var("") for _ in tables.pieces])
    blocks = np.array(
        [[model.new_int_var(0, int(most), "") for _ in range(holders)] for most in tables.pieces]
    )
    holds = np.array([[model.new_bool_var("") for _ in range(holders)] for _ in tables.pieces])
    for t, most in enumerate(tables.pieces.tolist()):
        model.add(sum(blocks[t]) + most * by_row[t] == most)
        for r in range(holders):
            model.add(blocks[t, r] <= most * holds[t, r])
            if start is not None:
                model.add_hint(blocks[t, r], int(start[t, r]))
                model.add_hint(holds[t, r], bool(start[t, r]))
    # Sizes in memory are rounded up, so that a plan which fits here really does.
    unit, byte = max(tables.pooled.max(), tables.ids.max()) / _UNITS, max(1.0, memory / 2**40)
    row_held, block_held = (
        np.minimum(held, 2 * memory + 1) / byte for held in (tables.row_held, tables.held / tables.pieces)
    )
    pooled, ids = (model.new_int_var(0, 2 * _UNITS * len(by_row), "") for _ in range(2))
    for r in range(holders):
        model.add(total(blocks[:, r], block_held) + total(by_row, row_held) <= int(memory / byte))
        model.add(total(blocks[:, r], tables.pooled / tables.pieces / unit) <= pooled)
        model.add(total(holds[:, r], tables.ids / unit) <= ids)
    model.minimize(2 * pooled + ids + total(by_row, (2 * tables.pooled + tables.ids / ranks) / unit))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    work = float(np.clip(len(blocks) * holders / _CHOICES_A_SECOND, *_WORK))
    if solve_within(solver, model, work, budget) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return None
    plan = np.array([[solver.value(block) for block in row] for row in blocks], np.int64)
    return np.pad(plan, ((0, 0), (0, ranks - holders)))
