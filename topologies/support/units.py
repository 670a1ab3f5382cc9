"""Quantities as people type them, and back. Inside the library they are bytes and seconds."""

import math
import numbers
import re

from topologies.support.errors import InputError, quoted

Quantity = float | str

_PREFIXES = {"": 1.0} | {
    letter + binary: float(base**power)
    for power, letter in enumerate("kmgtp", 1)
    for binary, base in (("", 1000), ("i", 1024))
}
_SECONDS = {
    **{"ps": 1e-12, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3},
    **{"": 1.0, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0},
}
_NUMBER = re.compile(r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)")
_SIZE = re.compile(r"([kmgtp]i?)?(b|bytes?)?", re.IGNORECASE)
_RATE = re.compile(r"([kmgtp]i?)?(b|bits?|bytes?)(ps|/s|/sec)", re.IGNORECASE)

# Quantities outside this range overflow when they are multiplied together.
_SMALLEST, _LARGEST = 1e-30, 1e30


def parse_size(value: Quantity, what: str = "size", *, zero: bool = False) -> float:
    """Bytes. MB is 10^6 and MiB 2^20, in any letter case."""
    number, unit = _split(value, what)
    match = _SIZE.fullmatch(unit)
    if not match:
        raise InputError(f"{what}: unknown unit in {quoted(value)}; use B, KB, MB, GB, KiB, MiB or GiB")
    if match[1] and not match[2] and not match[1].lower().endswith("i"):
        raise InputError(f"{what}: {quoted(value)} is ambiguous; write {unit.upper()}B or {unit.upper()}iB")
    return _checked(number * _PREFIXES[(match[1] or "").lower()], value, what, zero)


def parse_range(size: str | tuple[Quantity, Quantity]) -> tuple[float, float]:
    """The bytes at both ends of a range such as "1KB..1GB"."""
    ends = size.split("..") if isinstance(size, str) else size
    if not isinstance(ends, list | tuple) or len(ends) != 2 or (isinstance(size, str) and "..." in size):
        raise InputError(f"size: {quoted(size)} is not a range such as 1KB..1GB")
    low, high = map(parse_size, ends)
    if low > high:
        raise InputError(f"size: the range {quoted(size)} must go from the smaller size to the larger")
    return low, high


def parse_bandwidth(value: Quantity, what: str = "bandwidth") -> float:
    """Bytes per second. Gbps and Gb/s are bits, GB/s and GBps bytes."""
    number, unit = _split(value, what)
    if not unit:
        return _checked(number, value, what, False)
    match = _RATE.fullmatch(unit)
    if not match:
        raise InputError(f"{what}: unknown unit in {quoted(value)}; use Gbps (bits) or GB/s (bytes)")
    if unit in ("gb/s", "mb/s", "tb/s"):
        raise InputError(f"{what}: {quoted(value)} is ambiguous; write Gbps (bits) or GB/s (bytes)")
    in_bytes = match[2].lower().startswith("byte") or (match[2] == "B" and match[3] != "PS")
    scale = _PREFIXES[(match[1] or "").lower()]
    return _checked(number * scale / (1 if in_bytes else 8), value, what, False)


def parse_time(value: Quantity, what: str = "time", *, zero: bool = True) -> float:
    """Seconds, from ps, ns, us, ms, s, min, h or d."""
    number, unit = _split(value, what)
    if unit.lower() not in _SECONDS:
        raise InputError(f"{what}: unknown unit in {quoted(value)}; use ps, ns, us, ms, s, min, h or d")
    seconds = float(f"{number * _SECONDS[unit.lower()]:.15g}") if unit else number
    return _checked(seconds, value, what, zero)


def format_size(size: float) -> str:
    """Bytes with a decimal prefix."""
    return _scaled(size, {"TB": 1e12, "GB": 1e9, "MB": 1e6, "KB": 1e3, "B": 1.0})


def format_bandwidth(rate: float) -> str:
    """Bytes per second with a decimal prefix."""
    return f"{format_size(rate)}/s"


def format_time(seconds: float) -> str:
    """Seconds in the unit that suits them."""
    return _scaled(seconds, {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}) if seconds else "0 s"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 link" and "1,024 links"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _scaled(value: float, units: dict[str, float]) -> str:
    name = next((name for name, scale in units.items() if abs(value) >= scale), list(units)[-1])
    return f"{value / units[name]:.4g} {name}"


def _split(value: Quantity, what: str) -> tuple[float, str]:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return (math.inf if abs(value) > _LARGEST else float(value)), ""
    match = _NUMBER.fullmatch(value.strip()) if isinstance(value, str) and len(value) < 100 else None
    if not match:
        raise InputError(f"{what}: {quoted(value)} is not a finite number with an optional unit")
    return float(match[1]), match[2]


def _checked(number: float, value: Quantity, what: str, zero: bool) -> float:
    if not number >= 0 or (number == 0 and not zero):
        raise InputError(f"{what}: {quoted(value)} must be finite and {'0 or more' if zero else 'positive'}")
    if number and not _SMALLEST <= number <= _LARGEST:
        raise InputError(f"{what}: {quoted(value)} must be finite, within the limit of 1e-30 to 1e30")
    return number
