"""What each class of part costs, and the power that it draws."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from synth.studies.comparison.hardware import Parts
from topologies.support.errors import InputError, quoted, suggestion

# Round assumptions, in dollars and watts. Optics are a cable with the transceivers at both its ends.
PRICES = {"port": 700.0, "optics": 400.0, "copper": 100.0, "long-haul": 4000.0}
WATTS = {"port": 18.0, "optics": 18.0, "long-haul": 40.0}
PARTS = ("rank", "nic", "scale-up", "switch", "port", "copper", "optics", "long-haul")


@dataclass(frozen=True)
class PartRates:
    """The price of each class of part at 400 Gbps, and the watts that it draws."""

    prices: Mapping[str, float]
    watts: Mapping[str, float]

    @classmethod
    def of(cls, prices: Mapping[str, float] | None, watts: Mapping[str, float] | None) -> PartRates:
        """The usual rates, changed by those given."""
        return cls(PRICES | _by_part("price", prices), WATTS | _by_part("power", watts))

    def price(self, parts: Parts) -> float:
        return _total(self.prices, parts)

    def power(self, parts: Parts) -> float:
        return _total(self.watts, parts)

    def describe(self) -> list[str]:
        texts = []
        for what, rates, option in ("cost", self.prices, "price"), ("draw, in watts", self.watts, "power"):
            if listed := ", ".join(f"{part} {rate:,.10g}" for part, rate in rates.items() if rate):
                texts.append(f"at 400 Gbps, parts {what}: {listed}, and the others 0 (--{option})")
        return texts


def _total(rates: Mapping[str, float], parts: Parts) -> float:
    return round(float(sum(rate * parts.amounts[part] for part, rate in rates.items())), 6)


def _by_part(what: str, rates: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(rates, Mapping | None):
        raise InputError(f"{what}: {quoted(rates)} must map parts to numbers")
    checked = {}
    for name, rate in (rates or {}).items():
        if (part := str(name).strip().lower().replace("_", "-")) not in PARTS:
            hint = suggestion(part, PARTS) or f"; the parts are {', '.join(PARTS)}"
            raise InputError(f"{what}: unknown part {quoted(name)}{hint}")
        checked[part] = _amount(f"{what} of {part}", rate)
    return checked


def _amount(what: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) < 1e30:
        raise InputError(f"{what}: {quoted(value)} must be a finite number, 0 or more")
    return float(value)
