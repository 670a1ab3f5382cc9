"""Tables as spreadsheets and people save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator

from topologies.errors import InputError, quoted

SEPARATORS = ("\t", ";", "|", ",", " ")

_DIGITS = re.compile(r"[0-9]+(?:[.,'’_\s][0-9]+)*")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'’_\s])[0-9]{3}((?:\1[0-9]{3})*)(?!\1)([.,][0-9]+)?")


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


def quantity(cell: str, separator: str, unit: str = "") -> str:
    """A cell as `topologies.units` reads it: no digit grouping, a decimal point, `unit` if it has none."""
    cell = unicodedata.normalize("NFKC", cell)
    if not (digits := _DIGITS.match(cell)):
        return cell
    number, rest = digits[0], cell[digits.end() :]
    if grouped := _GROUPED.fullmatch(number):
        mark, lone = grouped[1], not (grouped[2] or grouped[3])
        if lone and ((mark == "," and separator != ",") or (mark == "." and separator == ";")):
            raise InputError(f"{quoted(cell)} is ambiguous: {mark!r} may group thousands or start decimals")
        if not (lone and mark == "."):
            number = number.replace(mark, "")
    bare = re.fullmatch(r"([eE][-+]?[0-9]+)?", rest)
    return number.replace(",", ".") + rest + (unit if bare else "")
