"""The load and the price of every resource in every step.

A resource is a link, or a rank's capacity to add. A step lasts as long as its busiest link plus its busiest
reducer, and the search minimises the sum over steps by the augmented Lagrangian method (the method of
multipliers). Each step has a *duration* that it aims for. One more chunk on a resource costs

    max(0, multiplier + slope * (load + 1/2 - chunks that fit in the duration))

The multiplier is PathFinder's history cost, and the slope its present congestion. Between passes the
multipliers rise where the load does not fit, and fall where there is slack.

While durations *float*, each is set so that the prices of its step add up to one second per second. Once
*fixed*, the links' durations are whole numbers of chunks, and the multipliers push out the last overloads.
"""

import math
from typing import NamedTuple

import numpy as np

from solvers.negotiation import repricing
from solvers.negotiation.params import EngineParams
from solvers.negotiation.plan import TimedPlan
from solvers.negotiation.repricing import LINKS, SENDERS, TIERS, Duals, PriceArrays
from topologies.support.compiled import Bools, Floats, Ints, offsets

_CLOSED_COST = 1000.0  # of a closed link, as a multiple of the typical price
_MARGIN = 16  # around the prices: a pass reads whole vectors, also at the table's ends


class Resources(NamedTuple):
    """`seconds[r]` is the time that a whole block takes on resource r. Links come first, then reducers.

    `share[r]` is the part of the lower bound's proof that rests on link r. It proves `bandwidth` seconds, of
    a `bound` in all. The ranks stay connected without the `optional` links. A step costs `tiers[k]` seconds
    if its longest route is in tier k, and `overhead` for each message of the busiest `sender`.
    """

    seconds: Floats
    share: Floats
    optional: Bools
    bandwidth: float
    bound: float
    tiers: Floats = np.empty(0)
    sender: Ints = np.empty(0, np.int64)
    senders: int = 0
    overhead: float = 0.0

    @property
    def first_rows(self) -> Ints:
        """Where each family of a price table's rows starts, and where the last one ends."""
        links, senders = len(self.share), self.senders
        return offsets(
            np.array([links, len(self.seconds) - links, senders, len(self.tiers), len(self.sender)])
        )


class PriceTable:
    """The loads and prices of `resources` in each of `steps` steps, for blocks of `slices` chunks.

    Times are in multiples of `unit`: the seconds that a chunk takes on a typical link of the bound's proof.
    """

    def __init__(self, resources: Resources, steps: int, slices: int, params: EngineParams) -> None:
        self.params, self.links, first = params, len(resources.share), resources.first_rows
        seconds = np.append(
            resources.seconds / slices, np.full(first[TIERS] - first[SENDERS], resources.overhead)
        )
        # A link on which one chunk would outlast a step can only do harm, until the chunks are smaller.
        self._closed = resources.optional & (
            seconds[: self.links] > params.longest_chunk * resources.bound / steps
        )
        self.share = np.where(self._closed, 0, resources.share)
        self.share /= self.share.sum()
        self.unit = float(self.share @ seconds[: self.links])
        self._least = resources.bandwidth / self.unit
        self.weight = np.clip(seconds / self.unit, 1e-7, 1e7)  # so that no price overflows
        shape = (first[-1], steps)
        load, slope, base_cost = (np.zeros(size, np.float32) for size in (shape, shape[0], shape[0]))
        price = np.zeros(load.size + 2 * _MARGIN, np.float32)[_MARGIN:-_MARGIN].reshape(shape)
        slope[: len(seconds)] = self.weight
        self.arrays = PriceArrays(load, price, np.full(shape, np.inf, np.float32), slope, base_cost)
        self.multiplier = np.zeros((len(seconds), steps), np.float32)
        self.durations, self._peaks = np.zeros((2, TIERS, steps))
        typical, depth = np.ones((2, len(seconds)))
        tiers = resources.tiers / self.unit
        self._duals = Duals(
            first,
            self.weight,
            typical,
            depth,
            self.share,
            self.multiplier,
            self.durations,
            tiers,
            resources.sender,
        )
        self.fixed, self.has_charges = False, bool(first[-1] > first[TIERS])
        self.typical_slope = 0.0
        self.work = 90_000 + 30 * self.multiplier.size + 8 * load.size  # of one repricing

    def initialize(self, earlier: Floats | None) -> None:
        """Set the first multipliers, from the lower bound's proof and from how busy each resource is.

        If the multipliers of an `earlier` table are given, they are stretched over the steps and used
        instead.
        """
        params, dual, (first, _, typical, depth, *_) = self.params, self.params.dual_weight, self._duals
        self.busy()
        for family in np.flatnonzero(np.diff(first[: TIERS + 1])):
            rows = slice(first[family], first[family + 1])
            weight = self.weight[rows]
            busy = self.arrays.load[rows].sum(axis=1) * weight
            tight = self.share @ busy if family == LINKS else busy.mean()
            share = (np.minimum(busy / max(tight, 1e-30), 1) ** 4 + 1e-3) / weight
            typical[rows] = 1 / share.sum()
            share /= share.sum()
            share = (1 - dual) * share + dual * self.share if family == LINKS else share
            self.multiplier[rows] = (weight * share)[:, None]
            depth[rows] = np.maximum(1, self._peaks[family].mean() / weight)
        if earlier is not None:
            steps = self.durations.shape[1]
            self.multiplier[:] = earlier[:, ((np.arange(steps) + 0.5) * earlier.shape[1] / steps).astype(int)]
        base_cost = np.where(self._closed, _CLOSED_COST, params.base_cost * self.weight[: self.links])
        self.arrays.base_cost[: self.links] = typical[0] * base_cost

    def reprice(self, penalty_ramp: float, rate: float) -> None:
        """Move the multipliers by `rate` of their slope, and set the prices for the next pass.

        As `penalty_ramp` goes from 0 to 1, the slopes of deeply loaded resources grow firmer.
        """
        arrays, duals, params = self.arrays, self._duals, self.params
        soft, firm = params.slope
        scale, power = soft * (firm / soft) ** penalty_ramp, 1 - penalty_ramp / 2
        self.typical_slope = repricing.set_slopes(
            arrays.slope, duals, scale, power, params.own_slope, self.fixed
        )
        repricing.set_prices(arrays, duals, rate, self.fixed)
        if self.has_charges:
            repricing.share_charges(arrays, duals, params.optimism, params.message_cost, params.charge_scale)

    def busy(self) -> float:
        """The seconds that all steps take, latency apart."""
        repricing.peaks(self.arrays.load, self._duals, self._peaks)
        return self.unit * float(self._peaks.sum())

    def message_time(self) -> float:
        """The seconds of the latest `busy` time that are the overhead of messages."""
        return self.unit * float(self._peaks[SENDERS].sum())

    def mean_prices(self, multipliers: Floats) -> Floats:
        """Each link's mean of `multipliers` over the steps, weighted by the steps' durations."""
        return np.average(multipliers[: self.links], axis=1, weights=self.durations[LINKS] + 1e-9) + 1e-30

    def overload(self) -> Floats:
        """By step, the time in `unit`s of the chunks that do not fit on their links."""
        over = np.empty(self.durations.shape[1])
        repricing.overload(self.arrays.load, self.arrays.fits, self.weight[: self.links], over)
        return over

    def fix(self) -> None:
        """Round the links' durations to whole chunks, carrying each step's error to the next."""
        weight = self.weight[: self.links]
        price = np.maximum(self.arrays.price[: self.links] - self.arrays.slope[: self.links, None] / 2, 0)
        mass = price / weight[:, None] + 1e-30
        wanted = (price * self.arrays.load[: self.links]).sum(axis=0) / mass.sum(axis=0)
        kinds, kind = np.unique(weight.round(9), return_inverse=True)
        share = np.bincount(kind, mass @ wanted + 1e-30)
        busy = np.zeros(len(kinds))  # links that are nearly full must fit as well, though they have no price
        np.maximum.at(busy, kind, self.arrays.load[: self.links].sum(axis=1) * weight)
        share = share / share.sum() + 0.5 * (busy / busy.max()) ** 8
        chief = np.argsort(-share)[:8]
        self._kinds, self._kind_share = kinds[chief], share[chief] / share[chief].sum()
        owed = 0.0
        for step, duration in enumerate(wanted):
            owed += duration
            options = np.maximum(
                (np.floor(owed / self._kinds) + np.arange(-1, 3)[:, None]) * self._kinds, 0
            ).ravel()
            useful = self._useful(options)
            best = np.argmin(3 * (options - useful) + np.abs(owed - useful))
            self.durations[LINKS, step] = options[best]
            owed -= useful[best]
        self.fixed = True
        if owed > 0.05:
            self.reprice(1.0, 0.0)
            self._lengthen(int(np.argmax(wanted - self.durations[LINKS])))

    def fix_below_peaks(self, part: float) -> None:
        """Fix the durations at the present ones, less the fraction `part` of their excess over the bound."""
        self.busy()
        peaks = self._peaks[LINKS]
        self.durations[LINKS] = peaks * (1 - part * (1 - self._least / peaks.sum()))
        self.fixed = True

    def relieve(self, part: float) -> None:
        """Lengthen the fraction `part` of the overloaded steps: those where more time is worth the most."""
        crowded = np.flatnonzero(self.overload() > 1e-3)
        worth = self._worth()[crowded]
        for step in crowded[np.argsort(-worth, kind="stable")][: math.ceil(part * len(crowded))]:
            self._lengthen(step)

    def shorten(self) -> bool:
        """Shorten the step in which time is worth the least. False if the bound rules that out."""
        durations = self.durations[LINKS]
        step = np.argmin(np.where(durations > 0, self._worth(), np.inf))
        options = np.maximum(np.ceil(durations[step] / self._kinds - 1e-6) - 1, 0) * self._kinds
        lost = self._useful(durations[step, None]) - self._useful(options)
        durations[step] = options[np.argmin(lost / (durations[step] - options + 1e-9))]
        return bool(durations.sum() >= self._least * (1 - 1e-6))

    def _worth(self) -> Floats:
        """By step, what a second more would be worth at the present multipliers."""
        return np.einsum("r,rt->t", 1 / self.weight[: self.links], self.multiplier[: self.links])

    def _lengthen(self, step: int) -> None:
        """Raise the fixed duration of `step` to the next at which the links hold more and waste little."""
        duration = self.durations[LINKS, step]
        options = (np.floor(duration / self._kinds + 1e-6) + 1) * self._kinds
        more = (
            np.floor(options[:, None] / self.weight[: self.links] + 1e-6)
            - self.arrays.fits[: self.links, step]
        )
        gain = more @ (self.multiplier[: self.links, step] + 1e-9)
        self.durations[LINKS, step] = options[np.argmax(gain / (options - duration) ** 1.1)]

    def _useful(self, durations: Floats) -> Floats:
        """The part of each duration that whole chunks can fill, on the links that matter."""
        return np.floor(durations[:, None] / self._kinds + 1e-6) @ (self._kinds * self._kind_share)


def link_loads(plan: TimedPlan, resources: Resources, params: EngineParams) -> Floats:
    """The seconds for which each link works under `plan`, over all steps. No other timing takes less."""
    table, links = PriceTable(resources, plan.columns, plan.slices, params), len(resources.share)
    plan.add_loads(table.arrays)
    return np.asarray(table.arrays.load[:links].sum(axis=1) * resources.seconds[:links] / plan.slices)
