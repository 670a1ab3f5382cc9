"""The lines of Slurm's topology.conf, and of what `scontrol show topology` prints."""

import re
from collections.abc import Iterator

from topologies.settings import Settings
from topologies.support.errors import InputError, quoted, suggestion
from topologies.support.pasted import line_starting

START = line_starting(r"(?:SwitchName|BlockName)[^\S\n]*=")

_KEYS = (
    *("SwitchName", "Switches", "Nodes", "LinkSpeed", "Level"),
    *("BlockName", "BlockSizes", "BlockSize", "BlockIndex", "AggregatedBlock"),
)
_KNOWN = {key.lower() for key in _KEYS}

Entry = tuple[str, dict[str, str]]  # a place in the file, and the settings there by their keys in lower case


def entries(text: str, settings: Settings) -> Iterator[Entry]:
    """Each line that has settings. A backslash continues a line."""
    held, unread, begun = "", [], False
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.partition("#")[0].strip()
        if line.endswith("\\"):
            held += line[:-1] + ("" if line.endswith(",\\") else " ")
            continue
        line, held = "=".join(part.strip() for part in (held + line).split("=")), ""
        if re.match(r"include\s", line, re.IGNORECASE):
            raise InputError(f"line {number}: Include is not followed; paste that file in its place")
        if re.match(r"\w+=", line):
            fields: dict[str, str] = {}
            for word in re.sub(r",\s+", ",", line).split():
                key, _, value = word.partition("=")
                if key.lower() not in _KNOWN or key.lower() in fields:
                    raise InputError(
                        f"line {number}: unknown or repeated key {quoted(key)}{suggestion(key, _KEYS)}"
                    )
                fields[key.lower()] = "" if value == "(null)" else value.strip('"')
            begun = True
            yield f"line {number}", fields
        elif line and begun:
            unread.append((number, line))
    settings.passed_over(unread)
