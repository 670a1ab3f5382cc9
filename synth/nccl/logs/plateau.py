"""The level that a curve ends at."""

from collections.abc import Sequence
from statistics import median


def plateau(values: Sequence[float]) -> float:
    """The last value, unless it or a neighbour is a freak.

    This is Tukey's running median of three with his end-point rule, which follows a steady rise or fall.
    """
    if len(values) < 3:
        return max(values)
    last = median(values[-3:])
    before = median(values[-4:-1]) if len(values) > 3 else last
    return median([values[-1], last, 3 * last - 2 * before])
