"""A table with a row for each link."""

import re
from difflib import get_close_matches
from itertools import islice

from topologies import tables
from topologies.builder import Builder, check_size
from topologies.errors import InputError, located, quoted, suggestion
from topologies.network import Network
from topologies.readers import link_list
from topologies.settings import Settings

_COLUMNS = ("src", "dst", "bandwidth", "latency", "lanes", "duplex", "src_kind", "dst_kind")
_HEADLESS = re.compile(r"[0-9.,]+\s*[kmgt]i?b(ps|/s)|[0-9.]+e\+?[0-9]+|[0-9]{7,}(\.0)?", re.IGNORECASE)
_MAX_LINES_ABOVE = 100

Layout = tuple[str, int, list[str]]


def layout(text: str) -> Layout | None:
    """The separator, the line of the header and its labels, if the text is a table of links.

    A table without a header has the columns src, dst, bandwidth, latency and lanes.
    """
    for number, line in enumerate(islice(re.finditer("^.*", text, re.MULTILINE), _MAX_LINES_ABOVE), 1):
        for separator in tables.SEPARATORS:
            for _, cells in tables.rows(line[0][:10_000], separator):
                if {"src", "dst"} <= {link_list.meaning(cell)[0] for cell in cells} and not _has_rate(cells):
                    if separator != " " or link_list.meaning(cells[cells[0] == "#"])[0]:
                        return separator, number, cells[separator == " " and cells[0] == "#" :]
                elif _has_rate(cells) and not cells[0].startswith("#"):
                    return separator, number - 1, list(_COLUMNS[:5])
    return None


def _has_rate(cells: list[str]) -> bool:
    return len(cells) > 2 and bool(_HEADLESS.fullmatch(cells[2]))


def read(text: str, settings: Settings, found: Layout) -> Network:
    separator, header_line, labels = found
    columns = _columns(labels, settings)
    nodes: dict[str, dict[str, str]] = {}
    links = []
    for number, cells in tables.rows(
        "\n" * header_line + "".join(text.split("\n", header_line)[header_line:]), separator
    ):
        if cells == labels or cells[0].startswith("#"):
            continue
        with located(f"line {number}"):
            if any(cells[len(labels) :]):
                raise InputError(
                    f"{quoted(separator.join(cells))} has more cells than the {len(labels)} columns"
                )
            fields = {
                key: tables.quantity(cells[i], separator, unit) if key in _COLUMNS[2:5] else cells[i]
                for key, (i, unit) in columns.items()
                if i < len(cells) and cells[i]
            }
            for end in ("src", "dst"):
                if end not in fields:
                    raise InputError(f"{quoted(separator.join(cells))} has no {end}")
                node = nodes.setdefault(fields[end], {})
                if (kind := fields.get(f"{end}_kind", "").lower()) and node.setdefault("kind", kind) != kind:
                    raise InputError(f"{quoted(fields[end])} is a {kind} here and a {node['kind']} above")
            links.append((number, fields))
            check_size(nodes=len(nodes), links=len(links))
    builder = Builder()
    link_list.add_nodes(builder, settings, nodes)
    for number, fields in links:
        with located(f"line {number}"):
            link_list.add_link(builder, settings, fields["src"], fields["dst"], fields, duplex=True)
    if repeats := len(links) - len({(fields["src"], fields["dst"]) for _, fields in links}):
        settings.assume(f"{repeats} repeated rows add nothing; a lanes column counts parallel cables")
    return builder.build(parallel=False)


def _columns(labels: list[str], settings: Settings) -> dict[str, tuple[int, str]]:
    """The place and unit of each known column."""
    columns: dict[str, tuple[int, str]] = {}
    for place, label in enumerate(labels):
        key, unit = link_list.meaning(label)
        if key in columns:
            raise InputError(
                f"the columns {quoted(labels[columns[key][0]])} and {quoted(label)} are both {key}"
            )
        if key in _COLUMNS:
            columns[key] = place, unit
        elif label:
            if get_close_matches(label.lower(), _COLUMNS[2:6], cutoff=0.8):
                raise InputError(f"unknown column {quoted(label)}{suggestion(label, _COLUMNS)}")
            settings.assume(f"the column {quoted(label)} is ignored")
    return columns
