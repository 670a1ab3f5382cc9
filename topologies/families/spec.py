"""The text that names a built-in network: `family:shape,option=value,flag`."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from topologies.builder import DEFAULT_BANDWIDTH, DEFAULT_LATENCY
from topologies.errors import InputError, quoted, suggestion
from topologies.units import parse_bandwidth, parse_time

TRUTH = dict.fromkeys(("yes", "true", "1"), True) | dict.fromkeys(("no", "false", "0"), False)
_MAX_AXES = 16


@dataclass
class Spec:
    """What follows a family's name, and the assumptions that the family makes in building it."""

    shape: tuple[int, ...]
    options: dict[str, str]
    assumptions: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, shape: str, options: list[str], known: Collection[str]) -> "Spec":
        sides = re.split("[x×]", shape.lower()) if shape.strip() else []
        if len(sides) > _MAX_AXES:
            raise InputError(f"past the limit of {_MAX_AXES} dimensions")
        values: dict[str, str] = {}
        for option in options:
            key, equals, value = option.partition("=")
            key = key.strip().lower()
            if key not in known:
                hint = (
                    suggestion(key, known) or f"; write a shape as 4x4, and options from {', '.join(known)}"
                )
                raise InputError(f"unknown option {quoted(key)}{hint}")
            if key in values:
                raise InputError(f"the option {quoted(key)} is given twice")
            values[key] = value.strip() if equals else "yes"
        return cls(tuple(whole(side, "shape") for side in sides), values)

    @property
    def bandwidth(self) -> float:
        return self.rate("bandwidth", DEFAULT_BANDWIDTH)

    @property
    def latency(self) -> float:
        return parse_time(self.options.get("latency", DEFAULT_LATENCY), "latency")

    @property
    def oversubscription(self) -> float:
        """A switch's bandwidth downwards over its bandwidth upwards, from 3 or 3:1."""
        text = self.options.get("oversubscription", "1")
        down, _, up = text.partition(":")
        try:
            ratio = float(down) / float(up or 1)
        except (ValueError, ZeroDivisionError):
            ratio = math.nan
        if not 1 <= ratio <= 1e6:
            raise InputError(f"oversubscription: {quoted(text)} must be a ratio of 1 or more, as 2 or 3:2")
        return ratio

    def rate(self, key: str, default: float) -> float:
        return parse_bandwidth(self.options.get(key, default), key)

    def count(self, key: str, default: int, *, least: int = 1) -> int:
        return whole(self.options[key], key, least=least) if key in self.options else default

    def flag(self, key: str, default: bool = False) -> bool:
        return truth(self.options[key], key) if key in self.options else default

    def filled(self, room: int) -> int:
        """The number of ranks in a network with room for so many."""
        if (ranks := self.count("ranks", room)) > room:
            raise InputError(f"ranks: there is room for {room}, not for {ranks}")
        return ranks


def whole(text: str, what: str, *, least: int = 1) -> int:
    """A whole number as typed."""
    digits = re.fullmatch(r"\s*([0-9]+)\s*", text)
    if digits and len(digits[1]) > 18:
        raise InputError(f"{what}: {quoted(text)} is past the limit")
    if not digits or int(digits[1]) < least:
        raise InputError(f"{what}: {quoted(text)} must be a whole number, {least} or more")
    return int(digits[1])


def truth(text: str, what: str) -> bool:
    """Yes or no as typed."""
    if text.lower() not in TRUTH:
        raise InputError(f"{what}: {quoted(text)} must be yes or no")
    return TRUTH[text.lower()]
