"""What `diagnose` returns."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from synth.nccl.logs import FailedRun
from synth.plotting import plot
from topologies.support.files import FilePath

_MOST_LABELS = 64


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A part that would explain slow runs. Those runs keep `factor` of the healthy speed.

    `names` has the host for the kinds "host" and "nic", the two ends for "link", and the smaller set of hosts
    for "split". `device` is the number of the GPU whose runs are slow, where the logs show it. The logs
    cannot tell the `alternatives`, and `next_test` would settle the first of them.
    """

    kind: str
    names: tuple[str, ...]
    factor: float
    evidence: str
    alternatives: tuple[str, ...] = ()
    next_test: str | None = None
    device: int | None = None


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What the logs of many runs say of a cluster's health.

    Attributes:
        suspects: The parts that would explain the slow runs, likeliest first.
        runs: The number of runs that were compared.
        failed: The runs that stopped with an error, printed no times or gave wrong results.
        hosts: The hosts' names, in the order of the matrix.
        matrix: `matrix[a][b]` is the least share of the healthy speed among the runs on hosts a and b alone:
            0 if they all failed, and None if there were none. Its diagonal has the runs on one host.
        notes: What was left out or assumed, and what the logs leave open.
    """

    suspects: tuple[Suspect, ...]
    runs: int
    failed: tuple[FailedRun, ...] = field(repr=False)
    hosts: tuple[str, ...] = field(repr=False)
    matrix: tuple[tuple[float | None, ...], ...] = field(repr=False)
    notes: tuple[str, ...]

    def plot(self, path: FilePath) -> None:
        """Draw the matrix as PNG, SVG or PDF."""
        shares, count = np.array(self.matrix, float), len(self.hosts)
        side = min(4 + count / 6, 14)
        with plot(path, (side + 1.5, side)) as figure:
            axes = figure.add_subplot(title="Speed of each pair of hosts (×: failed, blank: not run)")
            image = axes.imshow(np.where(shares > 0, 100 * shares, np.nan), vmin=0, vmax=100, cmap="cividis")
            axes.plot(*np.nonzero(shares == 0), "x", color="red")
            shown = range(0, count, -(-count // _MOST_LABELS))
            axes.set_xticks(shown, [self.hosts[host][:30] for host in shown], rotation=90)
            axes.set_yticks(shown, [self.hosts[host][:30] for host in shown])
            figure.colorbar(image, label="% of the healthy speed", shrink=0.8)
