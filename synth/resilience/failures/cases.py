"""What a sweep finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from synth.model.search_result import SearchResult
from synth.resilience.failures import exports
from synth.resilience.failures.failure import Failure
from topologies.support.files import FilePath

_QUANTILES = {"least": 0.0, "median": 0.5, "p90": 0.9, "p99": 0.99, "worst": 1.0}


@dataclass(frozen=True, kw_only=True)
class Case(SearchResult):
    """One class of equal failures, or one sample of several at once. Costs and bounds are seconds.

    `count` is the number of lanes, nodes or slow links in the class, or how often the sample was drawn.
    `cost` is that of a verified schedule for `failure`, kept in `file` if the sweep has a folder. `rerouted`
    is the cost of the healthy schedule sent round the gap, where it can be. `bandwidth` is that term of the
    bound, and `closed_form` the same by formula. `slowdown` is `cost` over the healthy cost, or in a sweep
    of bounds alone the ratio of the bounds. A case that `separates` two ranks has none of these.
    `cut_short` says whether a time limit stopped or left out any of its search. With a profile, `nccl` is
    the time by NCCL's algorithms, if they can still run.
    """

    kind: str
    members: Sequence[Failure] = field(repr=False)
    count: int
    separates: tuple[str, str] | None = None
    cost: float | None = None
    bound: float | None = None
    slowdown: float | None = None
    rerouted: float | None = None
    bandwidth: float | None = None
    closed_form: float | None = None
    file: str | None = None
    nccl: float | None = None

    @property
    def failure(self) -> Failure:
        """The member that was solved."""
        return self.members[0]

    @property
    def disconnects(self) -> bool:
        return self.separates is not None


@dataclass(frozen=True, kw_only=True)
class Sweep(SearchResult):
    """The `cases`, worst first, beside the `healthy` network of so many `ranks`.

    `healthy` is a `Case` in which nothing fails. `unfinished` has the cases that the time limit left out,
    likely worst first. They have no figures, and count in none of those below.
    """

    healthy: Case
    cases: Sequence[Case] = field(repr=False)
    ranks: int
    title: str
    unfinished: Sequence[Case] = field(default=(), repr=False)

    @property
    def left(self) -> int:
        """How many failures the unfinished cases have."""
        return sum(case.count for case in self.unfinished)

    @property
    def worst(self) -> Case | None:
        """The most expensive case that leaves the ranks connected."""
        return next((case for case in self.cases if not case.disconnects), None)

    @property
    def disconnecting(self) -> int:
        """How many of the failures separate two ranks."""
        return sum(case.count for case in self.cases if case.disconnects)

    @property
    def slowdowns(self) -> dict[str, float]:
        """The mean and quantiles over the failures that leave the ranks connected, if there are any."""
        connected = [case for case in self.cases if case.slowdown is not None]
        if not connected:
            return {}
        values, counts = np.array([(case.slowdown, case.count) for case in connected], float).T
        quantiles = np.quantile(values, list(_QUANTILES.values()), weights=counts, method="inverted_cdf")
        mean = float(np.average(values, weights=counts))
        return dict(zip(_QUANTILES, quantiles.tolist(), strict=True)) | {"mean": mean}

    def save_csv(self, path: FilePath) -> None:
        """Write a row for each failure, with the number and the figures of its class."""
        exports.save_csv(self, path)

    def save_plot(self, path: FilePath) -> None:
        """Draw the worst cases and the distribution of slowdowns, as PNG, SVG or PDF."""
        exports.save_plot(self, path)
