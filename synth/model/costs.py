"""The cost model: its constants, and the formula for the seconds of one step."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from synth.model.cluster import Cluster
from synth.model.profile import TIMES, Profile
from topologies.network import Network
from topologies.support.errors import InputError, quoted
from topologies.support.files import FilePath
from topologies.support.units import Quantity, parse_time

Amount = Any
"""A number, or an array that has one for each step."""


@dataclass(frozen=True)
class Costs:
    """What a schedule pays besides its links' latency and bandwidth. The defaults are the ideal constants.

    `gamma` is the seconds for each byte that is added, `overhead` for each message, `step_time` for each step
    that is not empty, and `launch_time` for the whole schedule. A switch tree gets the share
    `tree_efficiency` of its links' capacity.

    Where the constants come from a `profile`, that has also changed the links' speeds and latencies, and
    `nominal` is the network as it was before. `given` names the times that the user has set.
    """

    gamma: float = 1e-12
    overhead: float = 0.0
    step_time: float = 0.0
    launch_time: float = 0.0
    tree_efficiency: float = 1.0
    profile: Profile | None = None
    nominal: Network | None = field(default=None, compare=False, repr=False)
    given: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(
        cls,
        network: Network,
        gamma: Quantity | None = None,
        overhead: Quantity | None = None,
        step_time: Quantity | None = None,
        launch_time: Quantity | None = None,
        profile: Profile | FilePath | None = None,
    ) -> Costs:
        """The user's constants on `network`. Times are seconds, or text with a unit.

        A time that is None is that of `profile` ("nccl", a file or a `Profile`), or else the ideal one.
        """
        if not isinstance(network, Network):
            raise InputError(f"network: {quoted(network)} is not a Network; topologies.load makes one")
        values = zip(TIMES, (gamma, overhead, step_time, launch_time), strict=True)
        times = {name: parse_time(value, name) for name, value in values if value is not None}
        costs = cls(**times, given=tuple(times))  # type: ignore[arg-type]
        return costs if profile is None else costs.under(profile, network)

    def step_seconds(
        self, latency: Amount, link_seconds: Amount = 0.0, added_bytes: Amount = 0.0, messages: Amount = 0.0
    ) -> Amount:
        """The cost of a step that is not empty. A schedule costs the sum of its steps, and `launch_time`.

        `latency` is the seconds of the step's slowest route, `link_seconds` the time that its busiest link
        takes for its bytes, `added_bytes` the most that a rank adds, and `messages` the most that one sends.
        """
        return latency + self.step_time + self.busy_seconds(link_seconds, added_bytes, messages)

    def busy_seconds(
        self, link_seconds: Amount = 0.0, added_bytes: Amount = 0.0, messages: Amount = 0.0
    ) -> Amount:
        """The part of `step_seconds` for which links, adders and senders work. They take turns."""
        return sum(self.resource_seconds(link_seconds, added_bytes, messages))

    def resource_seconds(
        self, link_seconds: Amount = 0.0, added_bytes: Amount = 0.0, messages: Amount = 0.0
    ) -> tuple[Amount, Amount, Amount]:
        """The seconds of a link, an adder and a sender: the bandwidth, reduction and overhead terms."""
        return link_seconds, self.gamma * added_bytes, self.overhead * messages

    def under(self, source: Profile | FilePath, network: Network) -> Costs:
        """The constants of the profile `source` on `network`, except for the times that the user has set."""
        times = {name: getattr(self, name) for name in self.given}
        profile = replace(Profile.of(source or "nccl", Cluster(network)), **times)
        constants = {name: getattr(profile, name) for name in (*TIMES, "tree_efficiency")}
        return replace(self, **constants, profile=profile, nominal=network)

    def nccl_profile(self, network: Network) -> Profile:
        """The profile that prices NCCL on `network`: ours, or else the usual one with the user's times."""
        profile = self.profile or self.under("nccl", network).profile
        assert profile is not None
        return profile

    def priced(self, network: Network, *, by_sends: bool = False) -> Network:
        """`network` with the profile's speeds and latencies, those of point-to-point sends if `by_sends`."""
        return network if self.profile is None else self.profile.applied(Cluster(network), by_sends=by_sends)

    def without_profile(self) -> Costs:
        """The same numbers, for a network that no longer matches the nominal one."""
        return replace(self, profile=None, nominal=None)
