"""The files that describe a problem: groups of ranks, and the sizes of blocks."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import dropwhile

from topologies.support import tables
from topologies.support.errors import InputError, located, quoted
from topologies.support.files import FilePath, decode_json, read_text
from topologies.support.pasted import cleaned, line_starting
from topologies.support.units import parse_size

Row = tuple[int, list[str]]  # a line number and its cells

_NUMBER = re.compile(r"[-+.]?[0-9]|[-+]?(nan|inf|infinity)$", re.IGNORECASE)
_JSON = line_starting(r"[\[{]")
_PLAIN = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})?")
_WITH_UNIT = re.compile(r"[0-9.]+ [A-Za-z]+")
_NOTHING = ("", "-", "–", "—")


def read_groups(path: FilePath) -> list[list[str]]:
    """A JSON list of lists of rank ids."""
    text = read_text(path)
    with located(path):
        groups = _lists(decode_json(cleaned(text)), '[["r0", "r1"], ["r2", "r3"]]')
        for name in (name for group in groups for name in group):
            if not isinstance(name, str):
                raise InputError(f'{quoted(name)} is not a rank\'s id, which is text such as "r0"')
        return groups


def read_sizes(path: FilePath, ranks: Sequence[str] = ()) -> list[list[float]]:
    """A JSON or CSV matrix of bytes, with a row for each sender.

    A table may label its rows and columns, in any order, with the ids in `ranks` or with their positions.
    """
    text = read_text(path)
    with located(path):
        text = cleaned(text)
        if not _JSON.search(text):
            return _table(text, ranks)
        return [
            [parse_size(cell, f"sizes[{s}][{d}]", zero=True) for d, cell in enumerate(row)]
            for s, row in enumerate(_lists(decode_json(text), "[[0, 1000], [2000, 0]]"))
        ]


def read_size_list(path: FilePath, ranks: Sequence[str] = ()) -> list[float]:
    """A JSON list of bytes, or a table of one row or one column, which may be labelled as in `read_sizes`."""
    text = read_text(path)
    with located(path):
        text = cleaned(text)
        if _JSON.search(text):
            value = decode_json(text)
            if not isinstance(value, list) or any(isinstance(cell, list) for cell in value):
                raise InputError(f"expected a list of sizes, as in [1000, 2000]; found {quoted(value)}")
            return [parse_size(cell, f"sizes[{place}]", zero=True) for place, cell in enumerate(value)]
        separator, rows = _rows(unicodedata.normalize("NFKC", text))
        if (
            rows
            and len(last := _stripped(rows[-1][1])) == 2
            and _NUMBER.match(last[0])
            and not _NUMBER.match(last[1])
        ):
            rows = [(line, cells[::-1]) for line, cells in rows]  # the labels stand on the right
        return _one_line(separator, [(line, cells) for line, row in rows if (cells := _stripped(row))], ranks)


def _stripped(cells: list[str]) -> list[str]:
    used = [place for place, cell in enumerate(cells) if cell]
    return cells[used[0] : used[-1] + 1] if used else []


def _one_line(separator: str, rows: list[Row], ranks: Sequence[str]) -> list[float]:
    """A row below its labels, a column beside its labels, or either alone. Titles above are left out."""
    first = next((number for number, (_, cells) in enumerate(rows) if _NUMBER.match(cells[-1])), None)
    if first is None:
        raise InputError("expected a list of sizes, as JSON or CSV, and found no numbers")
    above, rows = rows[first - 1][1] if first else [], rows[first:]
    if len(rows) == 2 and len(rows[0][1]) > 2 and _are_labels(rows[0][1]):
        above, rows = rows[0][1], rows[1:]
    if len(rows) == 1:
        cells = [(rows[0][0], cell) for cell in rows[0][1]]
        labels = above if len(above) == len(cells) > 1 else []
    elif (widths := {len(cells) for _, cells in rows}) in ({1}, {2}):
        cells, labels = [(line, row[-1]) for line, row in rows], [row[0] for _, row in rows if widths == {2}]
    else:
        raise InputError(
            f"expected one row or one column of sizes, found {len(rows)} rows of up to {max(widths)} cells"
        )
    decimal = tables.decimal_mark(cell for _, cell in cells)
    sizes = [_size(cell, separator, decimal, line) for line, cell in cells]
    return [sizes[place] for place in _order(labels, ranks)] if labels else sizes


def _lists(value: object, example: str) -> list[list]:
    if not isinstance(value, list) or not all(isinstance(row, list) for row in value):
        raise InputError(f"expected a list of lists, as in {example}; found {quoted(value)}")
    return value


def _rows(text: str) -> tuple[str, list[Row]]:
    text = tables.without_comments(text)
    last = text.rstrip().rpartition("\n")[2].strip()
    separator = next((mark for mark in tables.SEPARATORS if mark in last), ",")
    separator = "," if separator == " " and _WITH_UNIT.fullmatch(last) else separator
    rows = list(tables.rows(text, separator))
    for line, cells in rows:
        with located(f"line {line}"):
            tables.require_values(cells)
    return separator, rows


def _table(text: str, ranks: Sequence[str]) -> list[list[float]]:
    separator, rows = _rows(text)
    rows = _trimmed(rows)
    top, left = rows[0][1], [cells[0] for _, cells in rows]
    header, index = _labelled(top, left)
    decimal = tables.decimal_mark(cell for _, cells in rows[header:][:100] for cell in cells[index:])
    matrix = [
        [_size(cell, separator, decimal, line) for cell in cells[index:]] for line, cells in rows[header:]
    ]
    if not (header or index):
        return matrix
    senders = _order(left[header:] if index else top, ranks)
    receivers = _order(top[index:], ranks) if header else senders
    return [[matrix[s][d] for d in receivers] for s in senders]


def _trimmed(rows: list[Row]) -> list[Row]:
    """The rows less titles above them and empty columns beside them, all of one length."""
    width = len(rows[-1][1]) if rows else 0

    def is_title(row: Row) -> bool:
        filled = [cell for cell in row[1] if cell]
        return not _NUMBER.match(filled[0]) and (len(filled) == 1 or len(row[1]) < width - 1)

    if not (rows := list(dropwhile(is_title, rows))):
        raise InputError("expected a matrix of bytes, as JSON or CSV, and found no row of numbers")
    if len(rows) == len(rows[0][1]) + 1 == width and _are_labels(rows[0][1]):
        rows[0][1].insert(0, "")  # a header with no cell above the row labels
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise InputError(f"line {line}: {quoted(cells)} has {len(cells)} cells, and the last row {width}")
    used = [place for place in range(width) if width == len(rows) or any(cells[place] for _, cells in rows)]
    return [(line, cells[used[0] : used[-1] + 1]) for line, cells in rows]


def _labelled(top: list[str], left: list[str]) -> tuple[bool, bool]:
    """Whether the first row holds labels, and whether the first column does."""
    if not _NUMBER.match(top[0]) and _are_labels(top[1:]) and _are_labels(left[1:]):
        header = index = True
    else:
        header = len(left) == len(top) + 1 and _are_labels(top)
        index = len(top) == len(left) + 1 and _are_labels(left)
    if (height := len(left) - header) != (width := len(top) - index):
        raise InputError(f"expected a square matrix, found {height} rows of {width} cells")
    return header, index


def _are_labels(cells: list[str]) -> bool:
    named = not any(cell in _NOTHING or _NUMBER.match(cell) for cell in cells)
    return len(cells) > 1 and (named or set(cells) == set(map(str, range(len(cells)))))


def _order(labels: list[str], ranks: Sequence[str]) -> list[int]:
    """The place among the labels of each position in the group."""
    numbers = [re.sub(r"^\D*0*(?=\d)", "", label) for label in labels]
    for keys, wanted in ((labels, ranks), (numbers, [str(i) for i in range(len(labels))])):
        places = {key: place for place, key in enumerate(keys)}
        if len(wanted) == len(keys) and places.keys() == set(wanted):
            return [places[key] for key in wanted]
    raise InputError(f"the labels {quoted(labels)} are neither the ids of the ranks nor positions from 0")


def _size(cell: str, separator: str, decimal: str, line: int) -> float:
    if _PLAIN.fullmatch(cell) and separator != ";" and decimal != ",":
        return float(cell)
    with located(f"line {line}"):
        return (
            0.0 if cell in _NOTHING else parse_size(tables.quantity(cell, separator, "", decimal), zero=True)
        )
