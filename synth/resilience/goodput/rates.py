"""Failure rates and shares as people type them."""

import re
from numbers import Real

from topologies.support.errors import InputError, quoted
from topologies.support.units import Quantity

_DAYS = {"hour": 1 / 24, "day": 1.0, "week": 7.0, "month": 365.25 / 12, "year": 365.25}
_PERIODS = {name: 86400 * days for unit, days in _DAYS.items() for name in (unit, f"{unit}s")}
_PERIODS |= {"h": 3600.0, "d": 86400.0, "s": 1.0}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_SHARE = re.compile(rf"({_NUMBER})\s*(%?)")
_RATE = re.compile(rf"({_NUMBER})\s*(%?)\s*(?:/|per)\s*({_NUMBER})?\s*([a-z]+)")


def parse_rate(value: Quantity, what: str) -> float:
    """Failures per second, from a number or from text like 0.005%/day and 35/54days."""
    text = _text(value)
    if match := _RATE.fullmatch(text):
        period = float(match[3] or 1) * _PERIODS.get(match[4], 0)
        rate = float(match[1]) * (0.01 if match[2] else 1) / period if period else -1
    else:
        rate = float(text) if text == "0" or (isinstance(value, Real) and _SHARE.fullmatch(text)) else -1
    if not (rate == 0 or 1e-30 <= rate <= 1):
        raise InputError(
            f"{what}: {quoted(value)} is not a rate like 0.005%/day, of at most one a second; "
            f"the period may be {', '.join(_DAYS)}"
        )
    return rate


def parse_share(value: Quantity, what: str) -> float:
    """A fraction, from 0.95 or 95%."""
    match = _SHARE.fullmatch(_text(value))
    share = float(match[1]) * (0.01 if match[2] else 1) if match else 0
    if not 0 < share <= 1:
        raise InputError(f"{what}: {quoted(value)} is not a share above 0 and up to 1, like 0.95 or 95%")
    return share


def _text(value: Quantity) -> str:
    return str(value).strip().lower()[:100]
