"""From the faults of an explanation to suspects in words: evidence, alternatives and the next test."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synth.nccl.diagnosis.fabric import SwitchTiers
from synth.nccl.diagnosis.result import Suspect
from synth.nccl.diagnosis.search import SLOW, Cause, Explainer
from synth.nccl.diagnosis.speeds import describe
from topologies.support.compiled import Ints

_AS_LIKELY = 3.0  # of the cost, which is odds of about 20 to 1
_NAMED = 4


@dataclass(frozen=True, eq=False)
class Testimony:
    """Puts the faults of one explanation into words."""

    explainer: Explainer
    faults: Sequence[Cause]
    fabric: SwitchTiers | None

    def suspects(self) -> list[Suspect]:
        """One for each fault, and after them the cables that the network offers as the cause of a split."""
        levels = self.explainer.levels(self.faults)
        parts = [self._suspect(fault, level) for fault, level in zip(self.faults, levels, strict=True)]
        return parts + [cable for part in parts if part.kind == "split" for cable in self._cables(part)]

    def _suspect(self, fault: Cause, level: np.ndarray) -> Suspect:
        speeds = self.explainer.speeds
        names, worst = self._names(fault), fault.runs[level.argmin()]
        slowed = fault.runs[level < SLOW]
        alike = speeds.kind == speeds.kind[worst]
        own = np.intersect1d(fault.runs, np.flatnonzero(alike))
        alike[fault.runs] = False
        usual = speeds.busbw[worst] / np.exp(speeds.logs[worst])
        low, high = (f"{rate / 1e9:.3g}" for rate in (speeds.busbw[own].min(), speeds.busbw[own].max()))
        where = {"split": "across the two sets", "link": "on this pair"}.get(fault.kind, "with it")
        rates = low if low == high else f"{low} to {high}"
        evidence = (
            f"{(speeds.logs[own] < SLOW).sum()} of the {len(own)} {describe(speeds.runs[worst])} {where} "
            f"are slow, at {rates} GB/s against a healthy {usual / 1e9:.3g}"
        )
        if alike.any():
            evidence += f"; {(speeds.logs[alike] < SLOW).sum()} of the other {alike.sum()} are"
        kind = fault.kind if fault.kind in ("link", "split") else self._host_or_nic(fault, slowed)
        if kind == "nic" and self._alone(fault).size:
            evidence += "; alone, it is healthy"
        doubts = list(self._doubts(fault, kind, slowed, names))
        return Suspect(
            kind=kind,
            names=names,
            factor=float(np.exp(level.min())),
            evidence=evidence,
            alternatives=tuple(doubt for doubt, _ in doubts),
            next_test=doubts[0][1] if doubts else None,
            device=fault.device and fault.device[0],
        )

    def _names(self, fault: Cause) -> tuple[str, ...]:
        """A host that is slow itself is slow to both sets of a split, and so is counted in neither."""
        hosts, own = self.explainer.speeds.hosts, set(fault.hosts)
        if fault.kind == "split":
            slow = {other.hosts[0] for other in self.faults if other.kind == "host"}
            own = min(own - slow or own, set(range(len(hosts))) - own - slow or own, key=len)
        return tuple(hosts[host] for host in sorted(own))

    def _alone(self, fault: Cause) -> Ints:
        """The runs on the fault's host alone that have peers to be compared with, or are slow without."""
        speeds = self.explainer.speeds
        runs = fault.runs[speeds.spans[fault.runs] == 1]
        return runs[(np.bincount(speeds.kind)[speeds.kind[runs]] > 1) | (speeds.logs[runs] != 0)]

    def _host_or_nic(self, fault: Cause, slowed: Ints) -> str:
        inside = (self.explainer.speeds.spans[slowed] == 1).any()
        return "nic" if not inside and (fault.kind == "device" or self._alone(fault).size) else "host"

    def _doubts(
        self, fault: Cause, kind: str, slowed: Ints, names: tuple[str, ...]
    ) -> Iterator[tuple[str, str]]:
        """What the logs cannot tell from this fault, each with the test that would."""
        speeds = self.explainer.speeds
        for rival in self._rivals(fault):
            hosts = [speeds.hosts[host] for host in rival.hosts]
            what = {"link": "the path between {}", "device": f"device {(rival.device or [0])[0]} of {{}}"}
            told = next((host for host in (*names, *hosts) if (host in names) != (host in hosts)), names[0])
            test = f"run {told} with {self._healthy(*names, *hosts)}"
            if rival.hosts == fault.hosts:
                test = f"{test}, one GPU of each at a time"
            yield "this from " + what.get(rival.kind, "the host {}").format(" and ".join(hosts)), test
        name = names[0]
        if fault.kind == "host":
            for other in self.faults:
                met = speeds.present[fault.runs][:, other.hosts[0]].any()
                if other.kind == "host" and not met and (speeds.spans[slowed] > 1).all():
                    partner = speeds.hosts[other.hosts[0]]
                    yield (
                        f"two slow hosts from a set of {name} and {partner} that is slow only to the rest",
                        f"run {name} with {partner}: if that is fast, look at the switch that they share",
                    )
                    break
        elif kind == "split" and len(slowed) <= len(names):
            yield f"a split from {len(slowed)} separate slow links", "run more pairs across the two sets"
        if kind == "host" and (speeds.spans[slowed] > 1).all():
            yield (
                f"the GPUs and NVLink of {name} from one of its NICs or cables",
                f"run {name} alone, and {self._healthy(name)} alone: if they match, it is a NIC or cable",
            )
        elif kind == "host" and fault.device is None:
            yield f"which GPU or NVLink of {name} it is", f"run {name} alone on each half of its GPUs"
        elif kind == "nic" and fault.device is None:
            yield (
                f"which NIC of {name} it is",
                f"run {name} with {self._healthy(name)} on one GPU of each, for each GPU in turn",
            )
        elif kind == "nic":
            yield (
                "the NIC itself from its cable or switch port",
                "swap that cable with a healthy NIC's, and run again",
            )
        elif kind == "link":
            yield (
                "a lasting fault from a passing one, such as another job's traffic",
                f"run {name} with {names[1]} again",
            )
        elif kind == "split":
            partner = self._healthy(*names)
            yield (
                "slow or too few uplinks from congestion that only many flows cause",
                f"run {name} with {partner} on one GPU of each: if that is slow too, suspect an uplink",
            )
            crossing = np.zeros(len(speeds.runs), bool)
            crossing[fault.runs] = True
            unseen = ~speeds.present[(speeds.spans > 1) & ~crossing].any(axis=0)
            for host in (speeds.hosts[host] for host in np.flatnonzero(unseen)[:_NAMED]):
                yield f"whether {host} is in its set or slow itself", f"run {host} with a host of each set"

    def _rivals(self, fault: Cause) -> list[Cause]:
        """The faults that explain the logs about as well in its place."""
        explainer, rest = self.explainer, [other for other in self.faults if other is not fault]
        slow = fault.runs[explainer.speeds.logs[fault.runs] < SLOW]
        near = (
            part
            for part in explainer.parts
            if part not in self.faults and np.isin(slow, part.runs).mean() > 0.5
        )
        # A longer description makes a rival less likely, but does not mean that the logs speak against it.
        limit = explainer.cost(self.faults) - fault.length + _AS_LIKELY
        return [part for part in near if explainer.cost([*rest, part]) - part.length < limit][:_NAMED]

    def _healthy(self, *besides: str) -> str:
        """A host that no fault blames, and that has shown a healthy speed if any has."""
        speeds = self.explainer.speeds
        blamed = {host for fault in self.faults if fault.kind != "split" for host in fault.hosts}
        proven = speeds.present[speeds.logs >= SLOW].sum(axis=0)
        free = [host for host, name in enumerate(speeds.hosts) if host not in blamed and name not in besides]
        return speeds.hosts[max(free, key=proven.__getitem__)] if free else "a host known to be healthy"

    def _cables(self, split: Suspect) -> Iterator[Suspect]:
        for switch, uplink in self.fabric.uplinks_above(split.names) if self.fabric else ():
            yield replace(
                split,
                kind="link",
                names=uplink,
                evidence=f"the hosts under {switch} are one of the two sets above, and this is its uplink",
                alternatives=(f"this from the switch {switch} itself, or another of its uplinks",),
                next_test=f"read the error counters and the link speeds of the ports of {switch}",
            )
