"""The files that describe a problem: groups of ranks, and the sizes of an alltoallv."""

from typing import Any

from topologies.files import FilePath, parse_json, read_text


def read_groups(path: FilePath) -> list[list[str]]:
    """A JSON list of lists of rank ids."""
    return parse_json(read_text(path), path, list[list[str]])


def read_sizes(path: FilePath) -> Any:
    return parse_json(read_text(path), path)
