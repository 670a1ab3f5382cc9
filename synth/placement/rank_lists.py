"""The files that list ranks: the free ones, and a user's own placement."""

import re
from collections import defaultdict

import numpy as np

from synth.placement.jobs import Job
from topologies.network import MAX_NODES, Network
from topologies.readers import hostlist
from topologies.support.errors import InputError, located, quoted
from topologies.support.fields import require_format
from topologies.support.files import FilePath, decode_json, read_text
from topologies.support.pasted import cleaned

_FORMAT = "synth-placement"


def read_ranks(path: FilePath, network: Network, job: Job | None = None) -> list[str]:
    """The ids in a file: a JSON list, an object with one under "ranks", or plain text.

    If the object lists the "dimensions" of `job` in another order, its ranks are put in the job's.
    """
    text = re.sub(r"(?m)^[^\S\n]*(?:#|//|sep=).*", "", cleaned(read_text(path)))
    with located(path):
        names = _json(text, job) if text.lstrip().startswith(("[", "{")) else _plain(text, network)
        if not names:
            raise InputError("no rank is listed")
        return names


def read_free(path: FilePath, network: Network) -> list[str]:
    """The ids in a file of free ranks, where a host's name stands for all its ranks."""
    hosts = defaultdict(list)
    for node in network.ranks:
        hosts[network.hosts[node]].append(network.ids[node])
    ranks = {network.ids[node] for node in network.ranks}
    listed = read_ranks(path, network)
    return [rank for name in listed for rank in ([name] if name in ranks else hosts.get(name, [name]))]


def _json(text: str, job: Job | None) -> list[str]:
    names, dimensions = decode_json(text), None
    if isinstance(names, dict):
        require_format(names, _FORMAT)
        if "ranks" not in names:
            raise InputError(f'the key "ranks" is missing; found {quoted(list(names))}')
        names, dimensions = names["ranks"], names.get("dimensions")
    if not isinstance(names, list):
        raise InputError(f'ranks: {quoted(names)} is not a list of ids, as in ["r0", "r1"]')
    for entry, name in enumerate(names):
        if not isinstance(name, str):
            raise InputError(f'entry {entry}: {quoted(name)} is not a rank\'s id, which is text such as "r0"')
    return _in_job_order(names, dimensions, job) if job and isinstance(dimensions, list) else names


def _in_job_order(names: list[str], dimensions: list[object], job: Job) -> list[str]:
    own = [{"name": name, "size": size} for name, size, _ in job.dimensions]
    if len(names) != job.ranks or len(dimensions) != len(own) or any(axis not in dimensions for axis in own):
        return names
    axes = [dimensions.index(axis) for axis in own]
    grid = np.array(names, object).reshape(np.array(job.shape)[np.argsort(axes)], order="F")
    return list(grid.transpose(axes).ravel(order="F"))


def _plain(text: str, network: Network) -> list[str]:
    """One on each line, or apart by commas, semicolons or spaces, with ranges as Slurm writes them."""
    known, names = {*network.ids, *network.hosts}, []
    for number, line in enumerate(text.split("\n"), 1):
        with located(f"line {number}"):
            if line.strip() in known:
                names.append(line.strip())
            else:
                names += hostlist.expand(re.sub(r"#.*|[;\"']", " ", line))
        if len(names) > MAX_NODES:
            raise InputError(f"more names than the limit of {MAX_NODES:,}")
    return names
