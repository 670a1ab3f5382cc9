"""Random numbers for compiled loops. The state is passed along, so that threads repeat exactly."""

import numpy as np

from topologies.support.compiled import inlined


@inlined
def next_random(state: int) -> tuple[int, float]:
    """The next state of Knuth's MMIX generator, and a number in [0, 1)."""
    state = state * 6364136223846793005 + 1442695040888963407
    return state, np.float32((state >> 40) & 0xFFFFFF) * np.float32(2.0**-24)  # type: ignore[return-value]
