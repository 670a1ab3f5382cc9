"""The fewest faults that explain the slow runs.

A fault slows the runs that it touches by one factor for each kind of run. An explanation costs the negative
log-likelihood of the speeds, and for each fault the length of its description (minimum description length).
A local search adds faults greedily, drops those that others make needless, and exchanges one for another.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from synth.nccl.diagnosis.speeds import Speeds
from topologies.support.compiled import Bools, Floats, Ints

SLOW = math.log(0.9)  # a run below this is called slow, and no milder fault is looked for
_FREEDOM = 30  # of Student's t, so that one wild run does not outweigh many
_SPREAD = 0.12  # a fault's runs scatter more, by this share of the logarithm of its factor
_FOR_A_FACTOR = 2.5
_FOR_A_SPLIT = 3.0
_MOST_FAULTS = 100
_FEW = 6  # faults, beyond which the search is purely greedy


@dataclass(frozen=True, eq=False)
class Cause:
    """A possible fault: a "host" or one "device" of it, the "link" of a pair, or a "split" of `hosts`.

    `length` is the cost of describing it, in nats.
    """

    kind: str
    hosts: tuple[int, ...]
    runs: Ints  # those that it touches
    length: float
    device: tuple[int, str] | None = None


class Explainer:
    """`known_sets` are sets of hosts that are likelier than most to be split off, such as a leaf's."""

    def __init__(self, speeds: Speeds, known_sets: Sequence[Bools] = ()) -> None:
        self.speeds, self._known_sets = speeds, known_sets
        self._slow, self._spans = speeds.logs < SLOW, speeds.spans
        self.parts = list(self._parts())

    def explain(self) -> list[Cause]:
        """The faults, in order of the evidence that would be lost without each."""
        # Hosts that share a slow set can each look slow alone, and the reverse, so try both beginnings.
        starts = [self._improved([], splits=False), *([split] for split in self._splits([])[:2])]
        best = min((self._improved(start) for start in starts), key=self.cost)
        return sorted(best, key=lambda fault: -self.weight(best, fault))

    def weight(self, faults: Sequence[Cause], fault: Cause) -> float:
        """How much the explanation's cost rises without one of its faults."""
        return self.cost([other for other in faults if other is not fault]) - self.cost(faults)

    def cost(self, faults: Sequence[Cause]) -> float:
        least, product, _ = self._predicted(faults)
        return float(self._loss(self.speeds.logs, least, product).sum()) + sum(
            fault.length for fault in faults
        )

    def levels(self, faults: Sequence[Cause]) -> list[Floats]:
        """For each fault, the logarithm of its factor at each of its runs."""
        return self._predicted(faults)[2]

    def _predicted(self, faults: Sequence[Cause]) -> tuple[Floats, Floats, list[Floats]]:
        """Where faults meet, a run lies between the least of their factors and their product."""
        count = len(self.speeds.logs)
        touched = np.zeros(count, np.int64)
        for fault in faults:
            touched[fault.runs] += 1
        least, product = np.zeros(count), np.zeros(count)
        levels = [self._level(fault.runs, touched[fault.runs] == 1) for fault in faults]
        for fault, level in zip(faults, levels, strict=True):
            least[fault.runs] = np.minimum(least[fault.runs], level)
            product[fault.runs] += level
        return least, product, levels

    def _level(self, runs: Ints, own: Bools) -> Floats:
        """By kind, the median of the runs that no other fault touches. Without any, the fastest of all."""
        logs, kind, level = self.speeds.logs[runs], self.speeds.kind[runs], np.zeros(len(runs))
        for label in set(kind.tolist()):
            alone = np.sort(logs[(kind == label) & own])
            middle = (alone[len(alone) // 2] + alone[(len(alone) - 1) // 2]) / 2 if len(alone) else None
            level[kind == label] = logs[kind == label].max() if middle is None else middle
        return np.minimum(level, 0) if level.min() < SLOW else np.zeros(len(runs))

    def _loss(self, logs: Floats, least: Floats, product: Floats) -> Floats:
        scale = self.speeds.noise - _SPREAD * least
        miss = (logs - np.clip(logs, product, least)) / scale
        # A fault cannot make a run faster, so a run above the healthy speed counts as healthy.
        miss = np.where((least == 0) & (miss > 0), 0, miss)
        return (_FREEDOM + 1) / 2 * np.log1p(miss**2 / _FREEDOM) + np.log(scale / self.speeds.noise)

    def _improved(self, faults: list[Cause], splits: bool = True) -> list[Cause]:
        cost = self.cost(faults)
        for _ in range(_MOST_FAULTS):
            best = self._with_one_more(faults, splits)
            if self.cost(best) > cost - 1e-9 and len(faults) <= _FEW:
                rests = ([other for other in faults if other is not fault] for fault in faults)
                best = min((self._with_one_more(rest, splits) for rest in rests), key=self.cost, default=best)
            if (lower := self.cost(best)) > cost - 1e-9:
                break
            faults, cost = best, lower
        return faults

    def _with_one_more(self, faults: list[Cause], splits: bool) -> list[Cause]:
        """The best of adding each of the few faults that gain the most while the others stay as they are."""
        logs = self.speeds.logs
        least, product, _ = self._predicted(faults)
        before, gains = self._loss(logs, least, product), []
        for fault in (*self.parts, *(self._splits(faults) if splits else ())):
            runs = fault.runs
            # No fault can gain more than its runs now lose.
            if (lost := before[runs].sum()) > fault.length / 2 and fault not in faults:
                level = self._level(runs, least[runs] == 0)
                after = self._loss(logs[runs], np.minimum(least[runs], level), product[runs] + level)
                gains.append((lost - after.sum() - fault.length, fault))
        gains.sort(key=lambda pair: -pair[0])
        trials = [self._pruned([*faults, fault]) for _, fault in gains[: 3 if len(faults) <= _FEW else 1]]
        return min([faults, *trials], key=self.cost)

    def _pruned(self, faults: list[Cause]) -> list[Cause]:
        """Less the faults that the newest makes needless."""
        cost, newest = self.cost(faults), faults[-1]
        for fault in faults[:-1]:
            if np.isin(fault.runs[self._slow[fault.runs]], newest.runs).mean() > 0.5:
                rest = [other for other in faults if other is not fault]
                if (without := self.cost(rest)) <= cost:
                    faults, cost = rest, without
        return faults

    def _parts(self) -> Iterator[Cause]:
        """Hosts, their devices where runs used different ones, and pairs. Each touches some slow run."""
        speeds, count = self.speeds, len(self.speeds.hosts)
        one_host = math.log(count) + _FOR_A_FACTOR
        for host, name in enumerate(speeds.hosts):
            runs = np.flatnonzero(speeds.present[:, host])
            if not self._slow[runs].any():
                continue
            yield Cause("host", (host,), runs, one_host)
            users = defaultdict(list)
            for number in runs.tolist():
                gpus = speeds.runs[number].devices
                for key in {(gpu.number, gpu.bus) for gpu in gpus if gpu.host == name}:
                    users[key].append(number)
            for device, own in sorted(users.items()):
                if len(own) < len(runs) and self._slow[own].any():
                    yield Cause("device", (host,), np.array(own), one_host + math.log(len(users)), device)
        pairs = defaultdict(list)
        for number in np.flatnonzero(self._spans == 2).tolist():
            pairs[tuple(np.flatnonzero(speeds.present[number]).tolist())].append(number)
        for pair, own in pairs.items():
            if self._slow[own].any():
                yield Cause("link", pair, np.array(own), 2 * one_host - _FOR_A_FACTOR)

    def _splits(self, faults: Sequence[Cause]) -> list[Cause]:
        """Splits that would explain the slow runs that are left, the most explanatory first."""
        left = self._slow & (self._predicted(faults)[0] == 0) & (self._spans > 1)
        if left.sum() < 2:
            return []
        splits = {}
        for known, side in (
            *((True, hosts) for hosts in self._known_sets),
            *((False, hosts) for hosts in self._sides(left)),
        ):
            side = side if 2 * side.sum() < len(side) or (2 * side.sum() == len(side) and side[0]) else ~side
            inside = self.speeds.present[:, side].sum(axis=1)
            across = (inside > 0) & (inside < self._spans)
            well = ~self._slow & (self._spans > 1) & ~across
            # Unless each set is seen to be healthy within itself, slow hosts are the simpler story.
            seen = (well & (inside > 0)).any() and (well & (inside == 0)).any()
            if side.sum() > 1 and left[across].any() and seen and side.tobytes() not in splits:
                choices = len(self._known_sets) if known else math.comb(len(side), int(side.sum()))
                length = math.log(choices) + _FOR_A_SPLIT + _FOR_A_FACTOR
                splits[side.tobytes()] = Cause(
                    "split", tuple(np.flatnonzero(side).tolist()), np.flatnonzero(across), length
                )
        return sorted(splits.values(), key=lambda split: -left[split.runs].sum() / math.sqrt(len(split.runs)))

    def _sides(self, left: Bools) -> Iterator[Bools]:
        """The parts that healthy runs hold together, and two-colourings of the signed graph of pairs."""
        from scipy.sparse import csgraph

        present = self.speeds.present
        # Only kinds of run in which something is slow can show two hosts to be on one side.
        telling = np.isin(self.speeds.kind, self.speeds.kind[left])
        well, ill = (
            present[telling & ~self._slow].astype(float),
            present[left & (self._spans == 2)].astype(float),
        )
        together, apart = well.T @ well, ill.T @ ill
        label = csgraph.connected_components(together, directed=False)[1]
        yield from (label == part for part in np.flatnonzero(np.bincount(label) > 1))
        signed = np.sign(together) - np.sign(apart)
        np.fill_diagonal(signed, 0)
        signs = np.where(np.linalg.eigh(signed)[1][:, -1] > 0, 1, -1)
        for _ in range(len(signs)):
            against = signs * (signed @ signs)
            if against.min() >= 0:
                break
            signs[against.argmin()] *= -1
        yield signs > 0
