"""The line time = latency + size x slope, fitted to the two ends of a curve that bends in between."""

import math
from typing import NamedTuple

from synth.nccl.logs.plateau import plateau
from topologies.support.units import format_size

_FLAT = 0.01  # a size is small if its bytes take no more than this share of its time
_BENT = 1.5
_RISING = 1.03


class Line(NamedTuple):
    """Seconds, and seconds per byte. Each is None if the sizes that were measured cannot tell it."""

    latency: float | None
    slope: float | None


def fit_line(seconds: dict[int, float], notes: list[str]) -> Line:
    """The latency is the lower quartile over the small sizes, and the slope where the largest level off.

    Least squares would let the middle of the curve, where a runtime changes protocol, move both ends.
    """
    sizes = list(seconds)
    least, most = sizes[0], sizes[-1]
    larger = f"run with -e {max(8, 2 ** math.ceil(math.log2(4 * most / 2**30)))}G"
    if most < 2 * least:
        notes.append("the sizes span too little to tell latency from bandwidth; run with -b 8 -e 8G -f 2")
        return Line(None, min(seconds[size] / size for size in sizes))
    rough = max((seconds[most] - seconds[least]) / (most - least), 0)
    small = [size for size in sizes if rough * size <= _FLAT * seconds[size]] or [least]
    latency = sorted(seconds[size] - rough * size for size in small)[len(small) // 4]
    if guessed := latency <= 0 or rough * least > _FLAT * 10 * latency:
        notes.append("the smallest size is large, so the latency is a guess at best; run with -b 8")
    latency = max(latency, 0)
    if not (large := [size for size in sizes if seconds[size] >= 2 * latency]) or seconds[most] < 2 * latency:
        notes.append(f"latency is most of the time at every size, so bandwidth is unknown; {larger}")
        return Line(latency, None)
    steady = [size for size in large if seconds[size] >= 10 * latency] or large[-1:]
    # A latency that is only guessed would carry its error into the bandwidth, so it is not subtracted.
    fixed = 0 if guessed else latency
    rates = [size / (seconds[size] - fixed) for size in steady]
    slope = 1 / plateau(rates)
    rising = len(rates) > 1 and 1 / slope > _RISING * rates[-2]
    if rising or (seconds[most] < 20 * latency and not (guessed and len(rates) > 1)):
        notes.append(
            f"the curve has not levelled off, so larger sizes may pass the fitted bandwidth; {larger}"
        )
    miss, size = max((seconds[size] / (latency + slope * size), size) for size in sizes)
    if miss > _BENT:
        notes.append(f"the curve is no straight line: {format_size(size)} takes {miss:.1f} x the fitted time")
    return Line(latency or None, slope)
