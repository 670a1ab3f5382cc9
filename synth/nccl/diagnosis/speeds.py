"""Each run's speed as a share of what healthy runs of its kind reach."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from synth.nccl.logs import Measurements
from synth.nccl.logs.expectation import Expectation
from synth.nccl.logs.plateau import plateau
from synth.nccl.model.programs import bus_factor
from topologies.support.compiled import Bools, Floats, Ints

LEAST_NOISE = 0.03
_COMMON = 0.8  # runs are compared at the largest size that this share of them reach
_HEALTHY_SPREAD = 0.1
_FEW_PEERS = 2


@dataclass(frozen=True, eq=False)
class Speeds:
    """A row for each run. Runs of one `kind` have one program, shape and largest size.

    `logs` is the logarithm of a run's speed over its kind's healthy speed, and `noise` the standard deviation
    of that in healthy runs. `present[run, host]` says which hosts took part.
    """

    runs: Sequence[Measurements]
    hosts: list[str]
    present: Bools
    kind: Ints
    busbw: Floats
    logs: Floats
    noise: float

    @property
    def spans(self) -> Ints:
        """How many hosts each run is on."""
        return self.present.sum(axis=1)


def speeds_of(
    runs: Sequence[Measurements], hosts: list[str], expected: Sequence[Expectation | None], notes: list[str]
) -> Speeds:
    """With a network, a run is first divided by its prediction, so that what is described is no fault."""
    kind, top = _kinds(runs)
    busbw, speed = np.zeros(len(runs)), np.zeros(len(runs))
    for number, (run, expectation) in enumerate(zip(runs, expected, strict=True)):
        sizes = [size for size in run.seconds if size <= top[number]]
        algbw = plateau([size / run.seconds[size] for size in sizes])
        busbw[number] = algbw * bus_factor(run.collective, run.ranks)
        if expectation and expectation.seconds:
            speed[number] = plateau(
                [time / run.seconds[size] for size, time in zip(sizes, expectation.seconds, strict=False)]
            )
    logs, spreads = np.zeros(len(runs)), []
    for members in (np.flatnonzero(kind == label) for label in range(kind.max() + 1)):
        predicted = speed[members].all()
        values = np.log((speed if predicted else busbw)[members])
        healthy = _healthy_level(values)
        near = values[abs(values - healthy) < _HEALTHY_SPREAD]
        if len(near) > 2:
            spreads += (near - healthy).tolist()
        own = (expected[number] for number in members.tolist())
        if predicted and all(expectation and expectation.slow for expectation in own):
            if len(members) <= _FEW_PEERS:
                healthy = 0.0
            else:
                notes.append(
                    f"even the fastest {describe(runs[members[0]])} reach only {np.exp(healthy):.0%} of "
                    "NCCL's usual speed: look for a cause that all hosts share, or a mistake in the network"
                )
        logs[members] = values - healthy
    column = {host: number for number, host in enumerate(hosts)}
    present = np.zeros((len(runs), len(hosts)), bool)
    for number, run in enumerate(runs):
        present[number, [column[host] for host in run.hosts]] = True
    noise = max(LEAST_NOISE, 1.4826 * median(map(abs, spreads)) if spreads else 0)
    return Speeds(runs, hosts, present, kind, busbw, logs, noise)


def describe(run: Measurements) -> str:
    """A kind of run in words."""
    hosts = "one host" if len(run.hosts) == 1 else f"{len(run.hosts)} hosts"
    return f"{run.collective} runs on {run.ranks} ranks of {hosts}"


def _kinds(runs: Sequence[Measurements]) -> tuple[Ints, Ints]:
    """Each run's kind, and the size up to which its kind is compared."""
    alike = defaultdict(list)
    for number, run in enumerate(runs):
        shape = sorted(Counter(device.host for device in run.devices).values())
        alike[run.collective, run.ranks, len(run.hosts), *shape].append(number)
    kind, top, label = np.zeros(len(runs), np.int64), np.array([max(run.seconds) for run in runs]), 0
    for members in map(np.array, alike.values()):
        while len(members):
            common = np.sort(top[members])[int(len(members) * (1 - _COMMON))]
            reach = np.array([min(runs[number].seconds) for number in members]) <= common
            reach &= top[members] >= common
            kind[members[reach]], top[members[reach]] = label, common
            members, label = members[~reach], label + 1
    return kind, top


def _healthy_level(values: Floats) -> float:
    """The highest mode, by mean shift with medians: most runs may be slow, and one may be a freak."""
    falling = np.sort(values)[::-1]
    freak = len(values) >= 6 and falling[0] - falling[1] > np.log(1 / 0.45)
    level = falling[int(freak)]
    for _ in range(5):
        level = np.median(values[abs(values - level) <= _HEALTHY_SPREAD * 1.25])
    return float(level)
