"""One measure of time for all the networks of a workload, and the designs that no other beats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from synth.studies.comparison.bases import BASES
from synth.studies.comparison.rows import Row

_ROUNDING = 1e-9


def ranked(rows: Sequence[Row]) -> list[Row]:
    """The rows of one workload, with the best measure that all have, and the rival that beats each."""
    basis = next(key for key in BASES if all(getattr(row, key) is not None for row in rows))
    timed = [replace(row, basis=basis, seconds=getattr(row, basis)) for row in rows]
    cheapest_first = sorted(timed, key=lambda row: (row.price, row.seconds))
    return [
        replace(row, beaten_by=next((one.network for one in cheapest_first if _beats(one, row)), None))
        for row in timed
    ]


def _beats(one: Row, other: Row) -> bool:
    """No slower and no dearer, and not a tie. A collective is other work on another number of ranks."""
    pairs = (one.seconds, other.seconds), (one.price, other.price)
    if (one.collective and one.ranks != other.ranks) or (one.fits is False and other.fits):
        return False
    return all(a <= b * (1 + _ROUNDING) for a, b in pairs) and any(a < b * (1 - _ROUNDING) for a, b in pairs)
