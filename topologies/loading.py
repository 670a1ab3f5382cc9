"""From what the user names, a built-in or a file, to a network."""

import os
from dataclasses import replace

from topologies import families, json_format
from topologies.errors import InputError, quoted, suggestion
from topologies.files import FilePath, parse_json, read_text
from topologies.network import Network
from topologies.units import Quantity


def load(source: FilePath, *, bandwidth: Quantity | None = None, latency: Quantity | None = None) -> Network:
    """A built-in network such as "torus:4x4x4", or the network in a file."""
    text = os.fspath(source)
    given = {k: str(v) for k, v in {"bandwidth": bandwidth, "latency": latency}.items() if v is not None}
    if (name := families.family_of(text)) and not os.path.isfile(text):
        return families.build(text, name, given)
    if not os.path.exists(text):
        hint = suggestion(text.partition(":")[0], families.FAMILIES) or "; see synth topology --list"
        raise InputError(f"{quoted(text, 300)} is neither a file nor a built-in network{hint}")
    return replace(json_format.from_dict(parse_json(read_text(text), text), text), name=text)
