"""Lists of names in Slurm's notation: `gpu-n[001-016,020],login1`."""

import math
import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from itertools import product

from topologies.network import MAX_NODES
from topologies.support.errors import InputError, quoted, suggestion

_ITEM = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_MAX_NAME = 255


def expand(text: str) -> list[str]:
    """The names, in order."""
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise InputError(f"the brackets of {quoted(text)} do not match")
    names: list[str] = []
    for item in _ITEM.findall(text):
        pieces = re.split(r"[\[\]]", item)
        ranges = [[_range(part, item) for part in piece.split(",")] for piece in pieces[1::2]]
        if sum(map(len, pieces[::2])) + len(ranges) > _MAX_NAME:
            raise InputError(f"{quoted(item)} is past the limit of {_MAX_NAME} characters in a name")
        if len(names) + math.prod(sum(len(span) for span, _ in spans) for spans in ranges) > MAX_NODES:
            raise InputError(f"{quoted(item)} is past the limit of {MAX_NODES:,} names")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{i:0{width}}" for span, width in spans for i in span] for spans in ranges]
        names += map("".join, product(*choices))
    return names


def matcher(text: str) -> Callable[[str], bool]:
    """Tells whether a name is in a list, in which * and ? are wildcards."""
    names = set(expand(text))
    patterns = [name for name in names if _is_pattern(name)]
    return lambda name: name in names or any(fnmatchcase(name, pattern) for pattern in patterns)


def chosen_hosts(text: str, hosts: Collection[str]) -> set[str]:
    """The hosts that the option `only_hosts` names. Each name in it must exist."""
    for name in expand(text):
        if name not in hosts and not _is_pattern(name):
            raise InputError(f"only-hosts: unknown host {quoted(name)}{suggestion(name, hosts)}")
    if not (chosen := set(filter(matcher(text), hosts))):
        raise InputError(f"only-hosts: {quoted(text)} matches no host")
    return chosen


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key by which node2 comes before node10."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if i % 2 else (0, part)
        for i, part in enumerate(re.split("([0-9]+)", name))
    ]


def _range(text: str, item: str) -> tuple[range, int]:
    match = _RANGE.fullmatch(text.strip())
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise InputError(
            f"{quoted(text)} in {quoted(item)} is not a rising range of up to 18 digits, the limit"
        )
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])
