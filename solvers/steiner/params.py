"""The tuning constants of this search. They were set on the cases of experiments/benchmark_patterns.py."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SteinerParams:
    """The Steiner search's tuning constants. A pair for prices gives their first and last pass's values.

    Work is counted, not timed, so that a seed gives one result. Its unit is about a nanosecond of one core.
    """

    # Prices.
    slope: tuple[float, float] = (1.0, 12.0)
    """The multiple of itself by which a price rises under a step's whole load, in the first and last pass."""
    rate: tuple[float, float] = (1.0, 0.25)
    """The multipliers' step size as a fraction of the slope, in the first and last pass."""
    base_cost: float = 0.003
    """What an idle link costs, as a fraction of the typical price, so that detours are not free."""
    sharing: tuple[float, float] = (1.0, 0.02)
    """The fraction of a step's load that a route expects to share its latency, in the first and last pass."""
    charge_scale: float = 0.5
    """A factor on the price of latency."""

    # One pass.
    offers: float = 50.0
    """New trees per pass, divided among the demands by size, on top of one for each demand."""
    fresh: float = 0.3
    """The chance that a new tree is grown from nothing, and not made from an old one."""

    # Iterations.
    draft_passes: int = 30
    """Passes for an iteration that others will follow."""
    final_passes: int = 150
    """The most passes of the last iteration."""
    least_passes: int = 20
    """The fewest passes of an iteration. If work is short, each offers trees to only some of the demands."""
    large: float = 4e6
    """The size from which a search is large: links times the ranks that all demands' trees must attach."""
    large_steps: tuple[float, int] = (1.7, 14)
    """Steps of a large search, as (a, b): max(a * fewest steps, b), or fewer if latency dominates."""
    step_gain: float = 0.004
    """Steps are added until twice in a row they have gained less than this fraction of the cost."""
    step_growth: float = 1.8
    """The greatest factor on the number of steps from one iteration to the next."""
    good: float = 1.02
    """The cost, as a multiple of the bound, below which no further set of routes is tried."""
    slices: int = 4096
    """The slices during the search. The result is rounded to fewer where that costs little."""
    max_steps: int = 255
    """The most steps, unless the network needs more."""
    tiers: int = 9
    """The most tiers into which routes are sorted by their latency."""
