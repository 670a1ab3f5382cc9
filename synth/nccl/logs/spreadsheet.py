"""The table of nccl-tests as a CSV file, a spreadsheet or Markdown holds it: a header, and then its cells."""

import math
import re
from itertools import islice

from synth.nccl.logs.runs import LogRow, LogRun, Timing
from topologies.support import tables
from topologies.support.errors import InputError, located, quoted

_HEADER_WITHIN = 200  # lines
_TIME_UNITS = {"": 1e-6, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}


def table_run(text: str) -> LogRun | None:
    """The rows, if a line of cells names the columns size and time."""
    for number, line in enumerate(islice(text.split("\n"), _HEADER_WITHIN)):
        for separator in tables.SEPARATORS[:-1]:
            names = [cell.strip(' "').lower() for cell in line[:1000].split(separator)]
            sizes, times = _columns(names, "size"), _columns(names, "time")
            if sizes and times and names[0] != "#":  # a log's own header has that before its columns
                body = "\n" * (number + 1) + text.split("\n", number + 1)[-1]
                return LogRun(rows=_rows(body, separator, names))
    return None


def _columns(names: list[str], word: str) -> list[int]:
    return [
        place for place, name in enumerate(names) if re.fullmatch(rf"#?{word}([ _]?\(?\S{{1,5}}\)?)?", name)
    ]


def _rows(body: str, separator: str, names: list[str]) -> list[LogRow]:
    size, times = _columns(names, "size")[0], _columns(names, "time")
    unit = names[times[0]].removeprefix("time").strip(" _()")
    if unit not in _TIME_UNITS or names[size].removeprefix("size").strip(" _()") not in ("", "b", "bytes"):
        raise InputError(
            f"the columns {quoted(names[size])} and {quoted(names[times[0]])} must be bytes and us"
        )
    busbws, wrongs = _columns(names, "busbw"), _columns(names, "wrong")
    rows, table = [], list(tables.rows(body, separator))
    decimal = tables.decimal_mark(cell for _, cells in table for cell in cells)
    for line, cells in table:
        cells += [""] * len(names)
        if not cells[size][:1].isdecimal():
            continue
        with located(f"line {line}"):
            bytes_, seconds, busbw, wrong = (
                [_number(cells[place], separator, decimal) for place in places] + [math.nan] * len(times)
                for places in ([size], times, busbws, wrongs)
            )
            if not 0 <= bytes_[0] <= 1e18:
                raise InputError(f"the size {quoted(cells[size])} is not a number of bytes")
        halves = [
            Timing(seconds[half] * _TIME_UNITS[unit], busbw[half] * 1e9, math.inf if wrong[half] > 0 else 0.0)
            for half in range(min(len(times), 2))
        ]
        rows.append(LogRow(round(bytes_[0]), halves))
    return rows


def _number(cell: str, separator: str, decimal: str) -> float:
    """A cell such as N/A is no number, and leaves its row without a time."""
    text = tables.quantity(cell, separator, "", decimal)
    try:
        return float(text)
    except ValueError:
        return math.nan
