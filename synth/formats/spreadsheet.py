"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

from topologies.support.files import FilePath, write_text


def write_csv(path: FilePath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table, whole or not at all. None is an empty cell, and text never becomes a formula."""
    text = io.StringIO()
    # Quoted, text stays in one cell even where a spreadsheet splits at semicolons or tabs too.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_literal(cell) for cell in row] for row in (header, *rows))
    write_text(path, text.getvalue())


def _literal(cell: object) -> object:
    formula = isinstance(cell, str) and (cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in tuple("\t\r\n"))
    return f"'{cell}" if formula else cell
