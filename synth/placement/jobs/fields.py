"""The values of a job file's tables, checked."""

from collections.abc import Collection
from typing import Any, TypeVar

from topologies.errors import InputError, quoted, suggestion
from topologies.network import MAX_RANKS
from topologies.units import parse_size

_LARGEST = 10**18
_Value = TypeVar("_Value")


class Fields:
    """One TOML table. A value without a default is required."""

    def __init__(self, table: object, known: Collection[str]) -> None:
        if not isinstance(table, dict):
            raise InputError(f"expected a table with {', '.join(known)}; found {quoted(table)}")
        for key in table:
            if key not in known:
                hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
                raise InputError(f"unknown key {quoted(key)}{hint}")
        self.table: dict[str, Any] = table

    def get(self, key: str, default: object = None) -> Any:
        if key not in self.table and default is None:
            raise InputError(f"the key {key!r} is missing")
        return self.table.get(key, default)

    def of(self, kind: type[_Value], key: str, default: _Value | None = None) -> _Value:
        if not isinstance(value := self.get(key, default), kind):
            wanted = {str: "text", bool: "true or false", list: f"a list, as [[{key}]] or [...] gives"}[kind]
            raise InputError(f"{key}: {quoted(value)} must be {wanted}")
        return value

    def number(self, key: str, default: float | None = None, *, zero: bool = False) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float):
            raise InputError(f"{key}: {quoted(value)} must be a number, without quotes")
        if not (0 < value <= _LARGEST or (zero and value == 0)):
            least = "from 0" if zero else "above 0 and"
            raise InputError(f"{key}: {quoted(value)} must be a number {least} up to the limit of 1e18")
        return value

    def whole(self, key: str, default: int | None = None, *, zero: bool = False) -> int:
        if (value := self.number(key, default, zero=zero)) % 1:
            raise InputError(f"{key}: {quoted(value)} must be a whole number")
        return int(value)

    def size(self, key: str, default: float | None = None, *, zero: bool = False) -> float:
        return parse_size(self.get(key, default), key, zero=zero)

    def ranks(self, key: str) -> int:
        return within_limit(self.whole(key))


def within_limit(ranks: int) -> int:
    if ranks > MAX_RANKS:
        raise InputError(f"the job has {quoted(ranks)} ranks, more than the limit of {MAX_RANKS:,}")
    return ranks
