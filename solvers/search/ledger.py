"""The load and the price of every resource in every step.

A resource is a link, or a rank's adder. A step lasts as long as its busiest link plus its busiest adder, and
the search minimises the sum over steps by the method of multipliers. Each step has a *level*, the time that
it aims to take. One more chunk on a resource costs

    max(0, multiplier + slope * (load + 1/2 - chunks that fit under the level))

and between sweeps the multipliers rise where the load is over the level and fall where it is under.
While levels are *free*, each is set so that the prices of its step add up to one second per second. Once
*fixed*, the links' levels are whole numbers of chunks, and the multipliers push out the last overloads.
"""

import math
from typing import NamedTuple

import numpy as np

from topologies.compiled import Floats, compiled

_MARGIN = 16  # around the prices: a sweep reads whole vectors, also at the table's ends
_SOFT, _FIRM = 2.5, 1.4  # one chunk moves a price by _SOFT / depth of itself, up to _FIRM / sqrt(depth)
_TOLL = 0.01  # of the typical price: what an idle link costs, so that detours and slow links are spared


class Resources(NamedTuple):
    """`seconds[r]` is the time that a whole block takes on resource r. Links come first, then adders.

    `share[r]` is the part of the lower bound's proof that rests on link r, and `bandwidth` the
    seconds that it proves.
    """

    seconds: Floats
    share: Floats
    bandwidth: float


class Book(NamedTuple):
    """What the compiled sweeps see: three tables by resource and step, and two by resource.

    `price` may be negative, which means free. `toll` is paid on top of it.
    """

    load: Floats
    price: Floats
    room: Floats
    slope: Floats
    toll: Floats


class Ledger:
    """Times are in `unit`s: what a chunk takes on a typical link of the bound's proof."""

    def __init__(self, resources: Resources, steps: int, slices: int) -> None:
        self.links = len(resources.share)
        self.share = resources.share
        seconds = resources.seconds / slices
        self.unit = float(self.share @ seconds[: self.links])
        self._least = resources.bandwidth / self.unit
        self.weight = np.clip(seconds / self.unit, 1e-7, 1e7)  # so that no price overflows
        shape = (len(seconds), steps)
        load, room, slope, toll = (np.zeros(size, np.float32) for size in (shape, shape, shape[0], shape[0]))
        price = np.zeros(load.size + 2 * _MARGIN, np.float32)[_MARGIN:-_MARGIN].reshape(shape)
        self.book = Book(load, price, room, slope, toll)
        self.multiplier = np.zeros(shape, np.float32)
        self.families = [slice(0, self.links), slice(self.links, None)][: 1 + (len(seconds) > self.links)]
        self.levels = np.zeros((len(self.families), steps))
        self.fixed = False
        self.book.slope[:] = self.weight
        self._typical = np.zeros(len(seconds))
        self._depth = np.ones(len(seconds))  # the chunks that each resource could carry in a typical step
        self.typical_slope = 0.0

    def open(self, earlier: Floats | None) -> None:
        """Set the first multipliers, from the lower bound's proof and from how busy each resource is.

        Those of an `earlier` ledger, stretched over these steps, know better.
        """
        for family in self.families:
            weight, adders = self.weight[family], family.start > 0
            busy = self.book.load[family].sum(axis=1) * weight
            tight = busy.mean() if adders else self.share @ busy
            share = (np.minimum(busy / max(tight, 1e-30), 1) ** 4 + 1e-3) / weight
            self._typical[family] = 1 / share.sum()
            share /= share.sum()
            self.multiplier[family] = (weight * (share if adders else 0.6 * share + 0.4 * self.share))[
                :, None
            ]
            self._depth[family] = np.maximum(1, _peaks(self.book.load[family], weight).mean() / weight)
        if earlier is not None:
            steps = self.levels.shape[1]
            stretched = earlier[:, ((np.arange(steps) + 0.5) * earlier.shape[1] / steps).astype(int)]
            self.multiplier += 0.8 * (stretched - self.multiplier)
        self.book.toll[: self.links] = _TOLL * self._typical[0] * self.weight[: self.links]

    def reprice(self, firmness: float, rate: float) -> None:
        """Move the multipliers by `rate` of their slope, and set the prices for the next sweep.

        As `firmness` goes from 0 to 1, slopes go from soft to firm. A dear resource gets a steep slope, so
        that prices move by a like fraction everywhere. Under fixed levels every slope is about that of the
        dearest: an overload costs the same wherever it is.
        """
        book, links = self.book, self.families[0]
        mean = np.average(self.multiplier, axis=1, weights=self.levels[0] + 1e-9)
        stiffness = (_SOFT / self._depth) ** (1 - firmness) * (_FIRM / np.sqrt(self._depth)) ** firmness
        slope = stiffness * (0.3 * self._typical + 0.7 * mean)
        self.typical_slope = self._typical[0] * float(self.share @ stiffness[links])
        if self.fixed:
            weight = self.weight[links]
            slope[links] = np.maximum(slope[links], self.share @ (slope[links] / weight**2) * weight**1.25)
        book.slope[:] = slope
        for part, levels in zip(self.families, self.levels, strict=True):
            some = Book(*(column[part] for column in book))
            _reprice(
                some, self.multiplier[part], self.weight[part], levels, rate, self.fixed and part is links
            )

    def peaks(self) -> Floats:
        """The seconds that each step takes, latency apart."""
        peaks = [_peaks(self.book.load[part], self.weight[part]) for part in self.families]
        return self.unit * np.sum(peaks, axis=0)

    def overload(self) -> Floats:
        """By step, the time of the chunks that do not fit on their links."""
        over = self.book.load[: self.links] - self.book.room[: self.links]
        return np.einsum("r,rt->t", self.weight[: self.links], np.maximum(over, 0))

    def fix(self) -> None:
        """Round the links' levels to whole chunks, carrying each step's error to the next."""
        weight = self.weight[: self.links]
        price = np.maximum(self.book.price[: self.links] - self.book.slope[: self.links, None] / 2, 0)
        mass = price / weight[:, None] + 1e-30
        wanted = (price * self.book.load[: self.links]).sum(axis=0) / mass.sum(axis=0)
        kinds, kind = np.unique(weight.round(9), return_inverse=True)
        share = np.bincount(kind, mass @ wanted + 1e-30)
        busy = np.zeros(len(kinds))  # links that are nearly full must fit as well, though they have no price
        np.maximum.at(busy, kind, self.book.load[: self.links].sum(axis=1) * weight)
        share = share / share.sum() + 0.5 * (busy / busy.max()) ** 8
        chief = np.argsort(-share)[:8]
        self._kinds, self._kind_share = kinds[chief], share[chief] / share[chief].sum()
        owed = 0.0
        for step, level in enumerate(wanted):
            owed += level
            options = np.maximum(
                (np.floor(owed / self._kinds) + np.arange(-1, 3)[:, None]) * self._kinds, 0
            ).ravel()
            useful = self._useful(options)
            best = np.argmin(3 * (options - useful) + np.abs(owed - useful))
            self.levels[0, step] = options[best]
            owed -= useful[best]
        self.fixed = True
        if owed > 0.05:
            self.reprice(1.0, 0.0)
            self._widen(int(np.argmax(wanted - self.levels[0])))

    def relieve(self, part: float) -> None:
        """Widen this part of the overloaded steps: those in which a second more would be worth the most."""
        crowded = np.flatnonzero(self.overload() > 1e-3)
        worth = self._worth()[crowded]
        for step in crowded[np.argsort(-worth, kind="stable")][: math.ceil(part * len(crowded))]:
            self._widen(step)

    def narrow(self) -> bool:
        """Lower the level of the step in which it is worth the least. False if the bound rules that out."""
        levels = self.levels[0]
        step = np.argmin(np.where(levels > 0, self._worth(), np.inf))
        options = np.maximum(np.ceil(levels[step] / self._kinds - 1e-6) - 1, 0) * self._kinds
        lost = self._useful(levels[step, None]) - self._useful(options)
        levels[step] = options[np.argmin(lost / (levels[step] - options + 1e-9))]
        return bool(levels.sum() >= self._least * (1 - 1e-6))

    def _worth(self) -> Floats:
        """By step, what a second more would be worth at the present multipliers."""
        return np.einsum("r,rt->t", 1 / self.weight[: self.links], self.multiplier[: self.links])

    def _widen(self, step: int) -> None:
        """Raise a fixed level to the next at which the links hold more, with little of it wasted."""
        level = self.levels[0, step]
        options = (np.floor(level / self._kinds + 1e-6) + 1) * self._kinds
        more = (
            np.floor(options[:, None] / self.weight[: self.links] + 1e-6) - self.book.room[: self.links, step]
        )
        gain = more @ (self.multiplier[: self.links, step] + 1e-9)
        self.levels[0, step] = options[np.argmax(gain / (options - level) ** 1.1)]

    def _useful(self, levels: Floats) -> Floats:
        """The part of each level that whole chunks can fill, on the links that matter."""
        return np.floor(levels[:, None] / self._kinds + 1e-6) @ (self._kinds * self._kind_share)


@compiled
def _peaks(load: Floats, weight: Floats) -> Floats:
    peak = np.zeros(load.shape[1])
    for r in range(len(weight)):
        for t in range(len(peak)):
            peak[t] = max(peak[t], load[r, t] * weight[r])
    return peak


@compiled
def _balance(book: Book, multiplier: Floats, weight: Floats, rate: float, levels: Floats) -> None:
    """Find each step's level at which its prices sum to one: Newton's method, from below."""
    steps = len(levels)
    for t in range(steps):
        levels[t] = 0.0
    for _ in range(12):
        total, descent = np.zeros(steps), np.zeros(steps)
        for r in range(len(weight)):
            slope, per_second = rate * book.slope[r], 1 / weight[r]
            for t in range(steps):
                price = multiplier[r, t] + slope * (book.load[r, t] - levels[t] * per_second)
                total[t] += max(price, 0.0) * per_second
                descent[t] += slope * per_second * per_second * (price > 0)
        settled = True
        for t in range(steps):
            if total[t] > 1 + 1e-6:
                levels[t] += (total[t] - 1) / descent[t]
                settled = False
        if settled:
            break


@compiled
def _reprice(
    book: Book, multiplier: Floats, weight: Floats, levels: Floats, rate: float, fixed: bool
) -> None:
    for final in range(2):  # first the multipliers' own step, then the prices at the full slope
        if not (final or rate):
            continue
        if not fixed:
            _balance(book, multiplier, weight, 1.0 if final else rate, levels)
        for r in range(len(weight)):
            per_second = 1 / weight[r]
            for t in range(len(levels)):
                room = np.floor(levels[t] * per_second + 1e-6) if fixed else levels[t] * per_second
                excess = book.slope[r] * (book.load[r, t] - room)
                if final:
                    book.room[r, t] = room if fixed else np.inf
                    book.price[r, t] = multiplier[r, t] + excess + book.slope[r] / 2
                else:
                    multiplier[r, t] = min(max(0.0, multiplier[r, t] + rate * excess), 100 * weight[r])
