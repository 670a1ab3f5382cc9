"""What NCCL should have reached in a run on a network."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from synth.model.cluster import Cluster
from synth.model.problem import Groups
from synth.model.profile import Profile
from synth.nccl.logs.locating import RankLocator
from synth.nccl.logs.measurements import Measurements
from synth.nccl.logs.plateau import plateau
from synth.nccl.model import NcclModel
from topologies.support.compiled import Ints
from topologies.support.errors import InputError

# The least share of the prediction that healthy machines reach; docs/guides/nccl-tests.md has the reason.
_HEALTHY = 0.85, 0.8, 0.75  # on one domain, two, and more
_LIKE_A_RING = 0.97  # of the prediction without NVLS
_FAR_BEYOND = 2**50  # bytes


class Expectation(NamedTuple):
    """What NCCL's `model` predicts for a run on these `groups`: the `seconds` at each of its sizes.

    `share` is the run's speed over the predicted at its largest sizes, and `plain_share` is its speed over
    that predicted without NVLS. All but `groups` are None where the model of NCCL does not apply.
    """

    groups: Ints
    model: NcclModel | None = None
    seconds: tuple[float, ...] | None = None
    share: float | None = None
    plain_share: float | None = None
    judged: bool = False  # whether the prediction is sure enough to judge the run by

    @property
    def slow(self) -> bool:
        return self.judged and self._under_prediction and not self.without_nvls

    @property
    def without_nvls(self) -> bool:
        """Whether the run is as fast as healthy machines are when NCCL does not use NVLS, and no faster."""
        plain = self.plain_share or 0
        return self._under_prediction and plain != self.share and plain >= _LIKE_A_RING

    @property
    def _under_prediction(self) -> bool:
        return bool(self.model and self.share and self.share < _HEALTHY[min(self.model.domains, 3) - 1])


class Forecaster:
    """Routes each program once for each set of ranks, however many runs used them."""

    def __init__(self, cluster: Cluster, profile: Profile, root: int = 0) -> None:
        self.cluster, self.profile, self.root = cluster, profile, root
        self.locator = RankLocator(cluster.network)
        self._models: dict[tuple[str, tuple[int, ...], bytes], NcclModel | None] = {}

    def expect(self, run: Measurements, given: Groups | None = None) -> Expectation:
        groups = self.locator.groups(run, given)
        if not 0 <= self.root < run.ranks:
            raise InputError(f"root: {self.root} is not a position from 0 to {run.ranks - 1}")
        if (model := self._model(run.collective, groups)) is None:
            return Expectation(groups)
        plain = replace(self.profile, tuning=replace(self.profile.tuning, nvls=False))
        (*usual, limit), (*ringed, _) = (
            [point.seconds for point in model.times([*run.seconds, _FAR_BEYOND], profile)]
            for profile in (self.profile, plain)
        )
        share, plain_share = (
            plateau([time / measured for time, measured in zip(times, run.seconds.values(), strict=True)])
            for times in (usual, ringed)
        )
        by_bandwidth = limit / _FAR_BEYOND * max(run.seconds) >= 0.7 * usual[-1]
        judged = by_bandwidth and not (run.collective == "sendrecv" and model.domains > 1)
        return Expectation(groups, model, tuple(usual), share, plain_share, judged)

    def _model(self, program: str, groups: Ints) -> NcclModel | None:
        key = program, groups.shape, groups.tobytes()
        if key not in self._models:
            self._models[key] = None
            if not self.cluster.network.forwards[groups].any():
                with suppress(InputError):
                    self._models[key] = NcclModel.of(self.cluster, program, groups, self.root)
        return self._models[key]
