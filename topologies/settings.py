"""The user's options for one network, and the assumptions made where they are silent."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from topologies.builder import DEFAULT_BANDWIDTH, DEFAULT_LATENCY
from topologies.support.errors import InputError, quoted
from topologies.support.units import counted, format_bandwidth, format_time, parse_bandwidth, parse_time

_TRUTH = dict.fromkeys(("yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0"), False)


@dataclass
class Settings:
    """Options as typed. `used` collects those asked for, so that one with no effect can be reported."""

    options: dict[str, str]
    used: set[str] = field(default_factory=set)
    assumptions: list[str] = field(default_factory=list)
    logged_gpu: str | None = field(default=None, kw_only=True)  # the model that a log of the machine names

    def get(self, key: str) -> str | None:
        self.used.add(key)
        return self.options.get(key)

    def assume(self, text: str) -> None:
        if text not in self.assumptions:
            self.assumptions.append(text)

    def passed_over(self, lines: Sequence[tuple[int, str]]) -> None:
        """Tell of the lines amid a file's content that have no meaning in its format."""
        if lines:
            number, text = lines[0]
            first = f"from line {number}: {quoted(text.strip())}"
            self.assume(f"left out: {counted(len(lines), 'line')} of no known meaning, {first}")

    def rate(self, key: str, default: float) -> float:
        return default if (text := self.get(key)) is None else parse_bandwidth(text, key)

    def count(self, key: str, default: int, *, least: int = 1) -> int:
        return default if (text := self.get(key)) is None else whole(text, key, least=least)

    def flag(self, key: str, default: bool = False) -> bool:
        return default if (text := self.get(key)) is None else truth(text, key)

    @property
    def bandwidth(self) -> float:
        return self.rate("bandwidth", DEFAULT_BANDWIDTH)

    @property
    def latency(self) -> float:
        return DEFAULT_LATENCY if (text := self.get("latency")) is None else parse_time(text, "latency")

    @property
    def oversubscription(self) -> float:
        """A switch's bandwidth downwards over its bandwidth upwards, from 3 or 3:1."""
        return self.ratio("oversubscription")

    def ratio(self, key: str) -> float:
        text = self.get(key)
        down, _, up = ("1" if text is None else text).partition(":")
        try:
            ratio = float(down) / float(up or 1)
        except (ValueError, ZeroDivisionError):
            ratio = math.nan
        if not 1 <= ratio <= 1e6:
            raise InputError(f"{key}: {quoted(text)} must be a ratio of 1 or more, as 2 or 3:2")
        return ratio

    def unstated_bandwidth(self, what: str) -> float:
        """The bandwidth of something that a file gives none."""
        rate = self.bandwidth
        self.assume(f"{what}: {format_bandwidth(rate)} (--bandwidth)")
        return rate

    def unstated_latency(self) -> float:
        """The latency of a link that a file gives none."""
        seconds = self.latency
        self.assume(f"links with no stated latency: {format_time(seconds)} (--latency)")
        return seconds


def whole(text: str, what: str, *, least: int = 1) -> int:
    """A whole number as typed."""
    plain = text.strip()
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]{0,20})?[eE][-+]?[0-9]{1,2}", plain):  # as a spreadsheet may save it
        plain = f"{Decimal(plain):f}"
    digits = re.fullmatch(r"([0-9]+)(\.0*)?", plain)
    if digits and len(digits[1]) > 18:
        raise InputError(f"{what}: {quoted(text)} is past the limit")
    if not digits or int(digits[1]) < least:
        raise InputError(f"{what}: {quoted(text)} must be a whole number, {least} or more")
    return int(digits[1])


def truth(text: str, what: str) -> bool:
    """Yes or no as typed."""
    if text.lower() not in _TRUTH:
        raise InputError(f"{what}: {quoted(text)} must be yes or no")
    return _TRUTH[text.lower()]
