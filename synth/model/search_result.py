"""What the results of all searches with a time limit have in common."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchResult:
    """The base of every result of a function that takes a `time_limit`.

    `cut_short` is true if that limit stopped or left out any part of the work. If it is false, the result
    does not depend on the speed of the machine.
    """

    cut_short: bool = False
