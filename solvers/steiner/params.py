"""The tuning constants of this search. They were set on the cases of experiments/benchmark_patterns.py."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SteinerParams:
    """Work is counted, so that a seed gives one result. Its unit is about a nanosecond of one core."""

    # Prices.
    slope: tuple[float, float] = (1.0, 12.0)
    """In the first pass and the last, a step's whole load raises a price by this multiple of itself."""
    rate: tuple[float, float] = (1.0, 0.25)
    """In the first pass and the last, the multipliers' step size as a fraction of the slope."""
    base_cost: float = 0.003
    """What an idle link costs, as a fraction of the typical price, so that detours are not free."""
    sharing: tuple[float, float] = (1.0, 0.02)
    """In the first pass and the last, a route expects this part of a step's routes to share its latency."""
    charge_scale: float = 0.5
    """A factor on the price of latency."""

    # One pass.
    offers: float = 50.0
    """The new trees of a pass, which demands share by size. Each gets one as well."""
    fresh: float = 0.3
    """The chance that a new tree is grown from nothing, and not made from an old one."""
    lifted: float = 0.02
    """The part of the old tree's load that is left out of the prices meanwhile."""

    # Iterations.
    draft_passes: int = 30
    """Passes for an iteration that others will follow."""
    final_passes: int = 150
    """The most passes of the last iteration."""
    polish_point: float = 0.3
    """How far along the course from the first pass's prices to the last's that iteration begins."""
    least_passes: int = 20
    """Where the work does not pay for so many full passes, each offers trees to only some of the demands."""
    large: float = 4e6
    """A search is large from this product of the links and the ranks that all demands' trees must attach."""
    large_steps: tuple[float, int] = (1.7, 14)
    """Unless latency forbids, it has this multiple of the fewest steps, and at least so many."""
    step_gain: float = 0.004
    """Steps are added until twice in a row they have gained less than this fraction of the cost."""
    step_growth: float = 1.8
    """The greatest factor on the number of steps from one iteration to the next."""
    good: float = 1.02
    """Below this multiple of the bound, no further set of routes is tried."""
    slices: int = 4096
    """The slices during the search. The result is rounded to fewer where that costs little."""
    max_steps: int = 255
    """The most steps, unless the network needs more."""
    tiers: int = 9
    """Routes are sorted into at most so many tiers by their latency."""
