"""The compiled part of a price table: new prices after a pass, and the time that each step takes.

Links, reducers and senders are priced by the augmented Lagrangian method, as `prices` explains. The latency
of a step and the overhead of a message are *fixed charges*, paid once however many chunks take part. They
are priced by dynamic slope scaling (Kim and Pardalos, 1999): the chunks that cause a charge share it. So a
message or a long route that few chunks use is expensive, and is soon given up.
"""

from typing import Any, NamedTuple

import numpy as np

from topologies.support.compiled import Floats, Ints, compiled, in_place, inlined

LINKS, REDUCERS, SENDERS, TIERS, MESSAGES = range(5)  # the families of rows in a table


class PriceArrays(NamedTuple):
    """What the compiled passes see: three tables by resource and step, and two by resource.

    `price` may be negative, which means free, and `base_cost` is paid on top of it. `fits` is the load that
    fits in a fixed duration. A negative `slope` marks a fixed charge: see `price_after`.
    """

    load: Floats
    price: Floats
    fits: Floats
    slope: Floats
    base_cost: Floats


class Duals(NamedTuple):
    """Family f has the rows `first[f]:first[f + 1]`, and the first three have `durations` in each step.

    For each of their rows, `weight` is the time of one chunk, `typical` its family's usual price, `depth`
    the chunks of a typical step, and `share` the part of the lower bound that rests on it.
    """

    first: Ints
    weight: Floats
    typical: Floats
    depth: Floats
    share: Floats
    multiplier: Floats
    durations: Floats
    tiers: Floats  # the rising latencies
    sender: Ints  # of each message, counted from the first sender


@inlined
def price_after(price: float, load: float, slope: float, change: Any) -> Any:
    """The new `price` of a resource, once its `load` has changed by `change` chunks.

    A fixed charge is shared by its load and by `-slope` newcomers, so its price falls as its load rises. It
    falls as the square, so that two messages which are sent anyway cost less than a new one.
    """
    if slope >= 0:
        return price + slope * change
    fall = (load - slope) / (load + change - slope)
    return price * fall * fall


@in_place
def peaks(load: Floats, duals: Duals, peak: Floats) -> None:
    """Count each sender's messages, and set `peak[f, t]` to the time of the busiest resource of a family."""
    first, steps = duals.first, load.shape[1]
    for r in range(first[SENDERS], first[TIERS]):
        for t in range(steps):
            load[r, t] = 0
    for m in range(len(duals.sender)):
        for t in range(steps):
            is_sent = load[first[MESSAGES] + m, t] > 0.5
            load[first[SENDERS] + duals.sender[m], t] += is_sent
    for family in range(TIERS):
        for t in range(steps):
            peak[family, t] = 0.0
        for r in range(first[family], first[family + 1]):
            for t in range(steps):
                peak[family, t] = max(peak[family, t], load[r, t] * duals.weight[r])


@in_place
def overload(load: Floats, fits: Floats, weight: Floats, over: Floats) -> None:
    """Set `over[t]` to the time of the chunks that do not fit in step t, on the resources with a `weight`."""
    for t in range(len(over)):
        over[t] = 0.0
    for r in range(len(weight)):
        for t in range(len(over)):
            over[t] += weight[r] * max(load[r, t] - fits[r, t], 0.0)


@in_place
def set_slopes(slope: Floats, duals: Duals, scale: float, power: float, own: float, fixed: bool) -> float:
    """Set each `slope` so that one chunk moves a price by `scale / depth ** power` of itself.

    The fraction `own` of a slope follows the resource's own mean price. Under `fixed` durations every link's
    slope is about that of the most expensive, so that an overload costs the same wherever it is. Returns the
    slope of a typical link.
    """
    first, weight, typical, depth, share, multiplier, durations, _, _ = duals
    typical_slope = steepest = total = 0.0
    for t in range(durations.shape[1]):
        total += durations[LINKS, t] + 1e-9
    for r in range(len(weight)):
        mean, stiffness = 0.0, scale * np.exp(-power * np.log(depth[r]))
        for t in range(durations.shape[1]):
            mean += multiplier[r, t] * (durations[LINKS, t] + 1e-9)
        slope[r] = stiffness * ((1 - own) * typical[r] + own * mean / total)
        if r < first[REDUCERS]:
            typical_slope += share[r] * stiffness * typical[r]
            steepest += share[r] * slope[r] / (weight[r] * weight[r])
    for r in range(first[REDUCERS] if fixed else 0):
        slope[r] = max(slope[r], steepest * weight[r] * np.sqrt(np.sqrt(weight[r])))
    return typical_slope


@compiled
def set_prices(arrays: PriceArrays, duals: Duals, rate: float, fixed: bool) -> None:
    """Move the multipliers by `rate` of their slope, then set the prices at the full slope."""
    load, price, fits, slope, _ = arrays
    first, weight, _, _, _, multiplier, durations, _, _ = duals
    steps = load.shape[1]
    total, descent = np.empty(steps), np.empty(steps)
    for turn in range(2 * TIERS):
        family, final = turn // 2, turn % 2
        whole, part = fixed and family == LINKS, 1.0 if final else rate
        if not part:
            continue
        # A floating duration is that at which the step's prices sum to one: Newton's method, from below.
        for t in range(0 if whole else steps):
            durations[family, t] = 0.0
        for _ in range(0 if whole else 12):
            for t in range(steps):
                total[t] = descent[t] = 0.0
            for r in range(first[family], first[family + 1]):
                steep, per_second = part * slope[r], 1 / weight[r]
                for t in range(steps):
                    level = multiplier[r, t] + steep * (load[r, t] - durations[family, t] * per_second)
                    total[t] += max(level, 0.0) * per_second
                    is_priced = level > 0
                    descent[t] += steep * per_second * per_second * is_priced
            settled = True
            for t in range(steps):
                if total[t] > 1 + 1e-6:
                    durations[family, t] += (total[t] - 1) / descent[t]
                    settled = False
            if settled:
                break
        for r in range(first[family], first[family + 1]):
            per_second = 1 / weight[r]
            for t in range(steps):
                room = durations[family, t] * per_second
                room = np.floor(room + 1e-6) if whole else room
                excess = slope[r] * (load[r, t] - room)
                if final:
                    fits[r, t] = room if whole else np.inf
                    price[r, t] = multiplier[r, t] + excess + slope[r] / 2
                else:
                    multiplier[r, t] = min(max(0.0, multiplier[r, t] + rate * excess), 100 * weight[r])


@in_place
def share_charges(arrays: PriceArrays, duals: Duals, optimism: float, base: float, scale: float) -> None:
    """Price the tiers of latency and the messages. All their prices are multiplied by `scale`.

    A chunk expects to share a charge with one newcomer, or with full `optimism` with its typical load.
    A message costs its sender's price, and `base` times the typical one.
    """
    load, price, _, slope, _ = arrays
    first, steps = duals.first, load.shape[1]
    for family in range(TIERS, MESSAGES + 1):
        chunks = used = 0.0
        for r in range(first[family], first[family + 1]):
            for t in range(steps):
                is_used = load[r, t] > 0.5
                chunks, used = chunks + load[r, t], used + is_used
        newcomers = max(1.0, optimism * chunks / max(used, 1.0))
        for t in range(steps if family == TIERS else 0):
            users = paid = below = 0.0
            for r in range(first[TIERS], first[MESSAGES]):
                users += load[r, t]
            for r in range(first[TIERS], first[MESSAGES]):  # a route pays for each rise up to its own tier
                tier = duals.tiers[r - first[TIERS]]
                paid += (tier - below) / (users + newcomers)
                price[r, t], users, below = scale * paid, users - load[r, t], tier
        for m in range(len(duals.sender) if family == MESSAGES else 0):
            r, s = first[MESSAGES] + m, first[SENDERS] + duals.sender[m]
            slope[r] = -newcomers
            for t in range(steps):
                sent = load[r, t] > 0.5
                charge = max(price[s, t] - slope[s] * sent, 0.0) + base * duals.typical[s]
                charge *= scale
                price[r, t] = charge * newcomers / ((load[r, t] + newcomers) * (load[r, t] + newcomers))
