"""Tables as spreadsheets and people save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator

from topologies.support.errors import InputError, quoted

SEPARATORS = ("\t", ";", "|", ",", " ")

_DIGITS = re.compile(r"[0-9]+(?:[.,'’_\s][0-9]+)*")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'’_\s])[0-9]{3}((?:\1[0-9]{3})*)(?!\1)([.,][0-9]+)?")
_FRACTION = re.compile(r"(?:[0-9]+([.,])(?:[0-9]{1,2}|[0-9]{4,})|(?:0|[0-9]{4,})([.,])[0-9]+)(?![0-9.,])")
_ERROR = re.compile(r"#[^\W_a-z][^\sa-z,;|]{1,12}[!?]|#N/?[AVD]|#{3,}|Err:[0-9]+")
_COMMENT = re.compile(rf"""^[^\S\n]*"?(?:sep=|(?!(?:{_ERROR.pattern})"?[,;|\t])#).*""", re.MULTILINE)


def rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and trimmed cells of each row that is not blank or a Markdown rule."""
    if separator == " ":
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != " ")
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not all(re.fullmatch(r"(:?--+:?)?", cell) for cell in cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None


def without_comments(text: str) -> str:
    """The text less the lines that start with sep= or #, but for a spreadsheet's errors such as #REF!."""
    return _COMMENT.sub("", text)


def require_values(cells: Iterable[str]) -> None:
    if wrong := next(filter(_ERROR.fullmatch, cells), None):
        raise InputError(f"the cell {quoted(wrong)} is a spreadsheet's error, not a value")


def decimal_mark(cells: Iterable[str]) -> str:
    """The point or the comma, if the numbers that can be read only one way agree on it. Otherwise ""."""
    marks = {match[1] or match[2] for cell in cells if (match := _FRACTION.match(cell))}
    return marks.pop() if len(marks) == 1 else ""


def quantity(cell: str, separator: str, unit: str = "", decimal: str = "") -> str:
    """A cell as the module `units` reads it: no digit grouping, a decimal point, `unit` if it has none.

    `decimal` is the table's `decimal_mark`, which settles a number such as 1.125.
    """
    cell = unicodedata.normalize("NFKC", cell)
    if not (digits := _DIGITS.match(cell)):
        return cell
    number, rest = digits[0], cell[digits.end() :]
    if grouped := _GROUPED.fullmatch(number):
        mark, lone = grouped[1], not (grouped[2] or grouped[3])
        unclear = (mark == "," and separator != ",") or (mark == "." and separator == ";")
        if lone and unclear and not decimal:
            raise InputError(f"{quoted(cell)} is ambiguous: {mark!r} may group thousands or start decimals")
        if not (lone and mark == (decimal or ".")):
            number = number.replace(mark, "")
    bare = re.fullmatch(r"([eE][-+]?[0-9]+)?", rest)
    return number.replace(",", ".") + rest + (unit if bare else "")
