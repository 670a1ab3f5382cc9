"""What a search is after, and what it may use."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class SearchTarget:
    """Times are in seconds, without the launch time, which no plan changes.

    `bandwidth` and `reduction` are those terms of the lower `bound`, and `least_fixed` is its terms for
    latency and messages. A search stops within the fraction `tolerance` of the bound, and starts no further
    iteration once it costs `enough`. A plan must cost less than `below` to be of use. `work` is what the
    search may spend, in which the factor `effort` is already counted.
    """

    bound: float
    bandwidth: float
    reduction: float
    least_fixed: float
    tolerance: float
    below: float
    max_steps: int
    max_slices: int
    work: float
    effort: float
    enough: float = 0.0

    @property
    def goal(self) -> float:
        """The cost at which a search stops at once."""
        return self.bound * (1 + self.tolerance)

    def excess(self, cost: float, fixed: float) -> float:
        """The most that more steps and slices could save a plan whose `cost` has this `fixed` part."""
        return cost - fixed - self.bandwidth - self.reduction

    def balanced_steps(self, cost: float, fixed: float, steps: int) -> float:
        """The steps at which a plan of `steps` would lose as much to its `fixed` part as to its excess.

        With k times the steps, a pipeline pays k times the latency, and about 1 / k of its fill and drain.
        """
        return steps * math.sqrt(max(self.excess(cost, fixed), 0) / max(fixed, 1e-300))

    def potential(self, cost: float, fixed: float) -> float:
        """What a plan whose `cost` has this `fixed` part may cost with the best number of steps."""
        return cost - max(0.0, math.sqrt(max(self.excess(cost, fixed), 0)) - math.sqrt(fixed)) ** 2
