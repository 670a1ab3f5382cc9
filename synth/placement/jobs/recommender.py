"""A recommender's embedding tables: where they lie, and the traffic that follows from it."""

from typing import NamedTuple

import numpy as np

from solvers.budget import Budget
from synth.placement.jobs.job import Dimension, Job, Shard, Traffic, within_limit
from topologies.support.errors import InputError, located, quoted
from topologies.support.fields import Fields
from topologies.support.units import format_size

MAX_TABLES = 10_000
_MOST_PIECES = 64
_KEYS = ("ranks", "batch", "memory", "dense", "element_bytes", "id_bytes", "min_columns")


class _Table(NamedTuple):
    name: str
    rows: int
    width: int
    ids: float


def read_recommender(file: Fields, ranks: int | None, budget: Budget) -> Job:
    """From the [recommender] and [[table]] tables of a job file."""
    from solvers.placement.sharding import Tables, shard

    with located("[recommender]"):
        settings = Fields(file.get("recommender"), _KEYS)
        n = within_limit(settings.whole("ranks")) if ranks is None else ranks
        samples = settings.whole("batch") / n
        memory, dense = settings.size("memory"), settings.size("dense", 0, zero=True)
        element, id_bytes = settings.number("element_bytes", 4), settings.number("id_bytes", 8)
        narrowest = settings.whole("min_columns", 32)
    tables = _read_tables(file)
    rows, width, ids = (np.array(column, float) for column in list(zip(*tables, strict=True))[1:])
    pieces = np.array([_pieces(table.width, narrowest) for table in tables])
    pooled, lookups = samples * element * width, samples * id_bytes * ids
    held, row_held = rows * width * element, np.ceil(rows / n) * width * element
    fits = held.sum() <= n * memory
    plan = shard(Tables(pieces, held, row_held, pooled, lookups), n, memory, budget) if fits else None
    if plan is None:
        raise InputError(
            f"the tables do not fit in memory: they take {format_size(held.sum())}, or"
            f" {format_size(row_held.sum())} on each rank if split by row, and {n} ranks have"
            f" {format_size(memory)} each, {format_size(n * memory)} in all"
        )
    by_row = ~plan.any(axis=1)
    to_holder = np.tile(lookups @ (plan > 0) + lookups[by_row].sum() / n, (n, 1))
    to_sampler = np.tile(pooled / pieces @ plan, (n, 1)).T
    traffic = [
        Traffic("alltoallv", float(sizes.sum(axis=1).max()), sizes=sizes)
        for sizes in (matrix * (1 - np.eye(n)) for matrix in (to_holder, to_sampler, to_sampler.T))
    ]
    traffic += [Traffic(name, float(n * pooled[by_row].sum())) for name in ("reducescatter", "allgather")]
    traffic.append(Traffic("allreduce", dense))
    shards = map(_shard, tables, plan * (width // pieces).astype(int)[:, None])
    return Job((Dimension("dp", n, tuple(phase for phase in traffic if phase.size)),), tuple(shards))


def _read_tables(file: Fields) -> list[_Table]:
    entries = file.of(list, "table")
    if not 0 < len(entries) <= MAX_TABLES:
        raise InputError(f"table: {len(entries):,} tables; a job has from 1 to the limit of {MAX_TABLES:,}")
    tables: dict[str, _Table] = {}
    for number, entry in enumerate(entries):
        with located(f"table[{number}]"):
            table = Fields(entry, _Table._fields)
            if (name := table.of(str, "name", f"table{number}")) in tables:
                raise InputError(f"name: {quoted(name)} is used twice")
            tables[name] = _Table(name, table.whole("rows"), table.whole("width"), table.number("ids", 1))
    return list(tables.values())


def _pieces(width: int, narrowest: int) -> int:
    """The most equal blocks of columns that a table may be cut into."""
    most = min(_MOST_PIECES, max(1, width // narrowest))
    return next(count for count in range(most, 0, -1) if width % count == 0)


def _shard(table: _Table, columns: np.ndarray) -> Shard:
    holders = np.flatnonzero(columns)
    if not len(holders):
        return Shard(table.name, "row", tuple(range(len(columns))), (table.width,) * len(columns))
    split = "column" if len(holders) > 1 else "whole"
    return Shard(table.name, split, tuple(holders.tolist()), tuple(columns[holders].tolist()))
