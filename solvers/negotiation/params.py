"""The engine's tuning constants. experiments/ablation.py measures what the heuristics behind them gain."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineParams:
    """Work is counted, so that a seed gives one result. Its unit is about a nanosecond of one core."""

    # Prices. A resource's depth is the number of chunks that it carries in a typical step.
    slope: tuple[float, float] = (2.5, 1.4)
    """The fraction by which one more chunk raises a price: times the depth in the first pass, and times its
    square root in the last."""
    own_slope: float = 0.7
    """The fraction of a slope that follows the resource's own price, and not the typical price."""
    base_cost: float = 0.01
    """The price of an idle link as a fraction of the typical price, so that detours are not free."""
    noise: float = 0.04
    """The random cost that breaks ties, as a fraction of the typical slope."""
    dual_weight: float = 0.4
    """The fraction of the first multipliers that comes from the bound's prices, and not from the load."""
    longest_chunk: float = 1.3
    """A link that the ranks can do without is closed while one chunk takes this many mean steps on it."""

    # Fixed charges: the latency of a step, and the overhead of a message.
    least_charge: float = 3e-5
    """A fixed charge is priced only if it is above this fraction of the bound."""
    charge_scale: float = 1.0
    """A factor on the prices of all fixed charges. Only the stage "lighter charges" changes it."""
    optimism: float = 0.5
    """The fraction of a charge's typical load that a chunk expects to share a new charge with."""
    message_cost: float = 0.6
    """The price of a message for a rank that is not the busiest sender, as a fraction of the typical one."""
    imitation_rate: float = 0.3
    """The chance that a chunk is offered another chunk's trees before its own are rerouted."""

    # Candidate routes.
    routes_per_rank: int = 128
    """The routes through switches that are sampled into each rank."""
    new_routes: tuple[int, int] = (4, 8)
    """Between iterations each rank gets its cheapest routes: the rounds, and the senders in each round."""
    quick_overload: float = 1.25
    """The quickest routes get no search of their own if they load a link this many times more than all do."""

    # Starting plans.
    unbalanced: tuple[float, float] = (1.2, 2.5)
    """Trees are packed if breadth-first ones load the bound's links, or any one link, this many times the
    bandwidth term."""
    depth_charges: tuple[float, ...] = (2.0, 0.4)
    """The price of a level of a tree's depth in each packing, as a multiple of a hop's mean price."""
    packing_rate: float = 8.0
    """While a packing fills a link up to the bandwidth term, its price grows by e to this power."""
    packing_chunks: float = 20.0
    """The chunks that a typical link carries in a packing."""
    central_ranks: tuple[float, ...] = (0.3, 0.0)
    """An AllReduce also starts with its roots among these fractions of the ranks, the most central ones."""

    # One negotiation: step durations first float, and are then fixed at whole numbers of chunks.
    floating_share: float = 0.55
    """The fraction of a negotiation's passes, and of its time, in which durations float."""
    fixed_rate: float = 0.15
    """The multipliers' step size under fixed durations, as a fraction of the slope."""
    stall_work: float = 0.07
    """Steps are lengthened once this fraction of the work under fixed durations has brought no progress."""

    # Refinement: each iteration has about twice the slices, and tries two numbers of steps.
    passes: tuple[int, int] = (8, 200)
    """The fewest and the most passes of a negotiation."""
    draft_passes: int = 30
    """The passes of an iteration that others will follow."""
    final_passes: int = 70
    """The passes for which work is kept in hand for the last iteration."""
    draft_work: float = 4e8
    """The work up to which an iteration that others will follow gets more passes. The first gets half."""
    trivial_work: float = 5e7
    """An iteration of less work than this goes on past the tolerance, towards the bound itself."""
    step_growth: float = 1.45
    """The factor on the number of steps for the deeper of an iteration's two plans."""
    squeeze: float = 0.65
    """The least fraction of its steps into which a plan is squeezed. For fewer, the search starts afresh."""

    # When to stop.
    tolerance: float = 0.002
    """The fraction above the bound at which a search stops. Any further search must promise as much."""
    large_tolerance: float = 0.008
    """The fraction above the bound at which a large search stops."""
    large_deliveries: int = 60_000
    """A search is large from this many deliveries of blocks, after folding by symmetry."""
    good: float = 1.03
    """Below this multiple of the bound, no other formulation is tried, and a large search is content."""
    simpler: float = 0.005
    """A simpler schedule is preferred if it costs at most this fraction more than the best."""
    patience: float = 4.0
    """The iterations in a row that may gain nothing. Each second of their work counts as three more."""
    rival: float = 1.1
    """A search is given up if its next iteration is on course to cost this multiple of the best schedule."""
    least_work: float = 1.8e9
    """The work that a small search plans. A group of n ranks plans (n / 20)³ seconds, if that is more."""
    most_work: float = 0.4
    """The most work that a search plans, as a fraction of the default time limit."""
