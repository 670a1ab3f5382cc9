"""What launchers need in order to keep a placement, since each of them reorders a plain list."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from synth.placement.jobs import Job
from topologies.accelerators import TPUS
from topologies.network import Network
from topologies.support.errors import InputError, quoted

_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_GPU = re.compile(r"gpu[-_ ]?([0-9]{1,4})$", re.IGNORECASE)
_NUMBERED = re.compile(r"r([0-9]{1,9})")

_TORCHRUN = """\
#!/bin/sh
# Run on every host: sh THIS-FILE [torchrun options] train.py [arguments]
# Only static rendezvous obeys --node-rank. Set PLACEMENT_HOST where `hostname` gives another name.
host=${{PLACEMENT_HOST:-$(hostname)}}
for name in "$host" "${{host%%.*}}"; do
    case $name in
{cases}
        *) continue ;;
    esac
    export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=$devices
    exec torchrun --rdzv-backend=static --nnodes={hosts} --node-rank="$node" --nproc-per-node="$count" \\
        --master-addr="${{MASTER_ADDR:-{first}}}" --master-port="${{MASTER_PORT:-29500}}" "$@"
done
echo "host $host is not in this placement" >&2
exit 1
"""


def hosts_and_devices(network: Network, ranks: Sequence[str]) -> tuple[list[str], list[int]]:
    """Each rank's host, or its own id if it has none, and its number in that host."""
    members = defaultdict(list)
    for node in network.ranks:
        members[network.hosts[node] or network.ids[node]].append(network.ids[node])
    host = {name: key for key, names in members.items() for name in names}
    device = _devices(list(members.values()))
    return [host[name] for name in ranks], [device[name] for name in ranks]


def _devices(hosts: list[list[str]]) -> dict[str, int]:
    """From the ids where they tell, so that a failed GPU does not renumber the others; else in order."""
    names = [name for members in hosts for name in members]
    if gpus := _numbers(_GPU.search, names):
        if all(len({gpus[name] for name in members}) == len(members) for members in hosts):
            return gpus
    elif numbers := _numbers(_NUMBERED.fullmatch, names):
        most = max(map(len, hosts))
        for size in range(most, 2 * most + 1):
            blocks = [{numbers[name] // size for name in members} for members in hosts]
            if sum(map(len, blocks)) == len(set().union(*blocks)) == len(hosts):
                return {name: number % size for name, number in numbers.items()}
    return {name: place for members in hosts for place, name in enumerate(members)}


def _numbers(match: Any, names: Sequence[str]) -> dict[str, int] | None:
    matches = {name: match(name) for name in names}
    return {name: int(digits[1]) for name, digits in matches.items()} if all(matches.values()) else None


def require_launchable(network: Network, ranks: Collection[str] | None) -> None:
    """Refuse a host of these ranks, or of any, whose name a launcher would read as something else."""
    wanted = set(network.ids if ranks is None else ranks)
    for node in network.ranks:
        host = network.hosts[node] or network.ids[node]
        if network.ids[node] in wanted and not _HOST_NAME.fullmatch(host):
            raise InputError(
                f"{quoted(host)} is no host name: a launcher takes letters, digits, '.', '-' and '_'"
            )


def slurm_hosts(network: Network, ranks: Sequence[str]) -> str:
    """The text of a SLURM_HOSTFILE: the host of each of the `ranks`, one a line."""
    require_launchable(network, ranks)
    return "".join(f"{host}\n" for host in hosts_and_devices(network, ranks)[0])


def devices_by_host(network: Network, ranks: Sequence[str]) -> dict[str, list[int]]:
    """The hosts in order of node rank, each with its GPUs in order of local rank."""
    require_launchable(network, ranks)
    devices: dict[str, list[int]] = {}
    for host, run in groupby(zip(*hosts_and_devices(network, ranks), strict=True), key=lambda pair: pair[0]):
        if host in devices:
            raise InputError(f"torchrun needs consecutive job ranks on {quoted(host)}: use consecutive=True")
        devices[host] = [device for _, device in run]
    return devices


def torchrun_script(network: Network, ranks: Sequence[str]) -> str:
    """A shell script that starts torchrun on any host of the `ranks`, with global rank i on `ranks[i]`."""
    devices = devices_by_host(network, ranks)
    cases = (
        f"        {shlex.quote(host)}) node={node} count={len(own)} devices={','.join(map(str, own))} ;;"
        for node, (host, own) in enumerate(devices.items())
    )
    return _TORCHRUN.format(cases="\n".join(cases), hosts=len(devices), first=next(iter(devices)))


def jax_mesh(network: Network, ranks: Sequence[str], job: Job) -> dict[str, Any]:
    """A mesh's last axis varies fastest, and a job's first: so the dimensions come in reverse."""
    names = [network.ids[node] for node in network.ranks]
    numbers = _numbers(_NUMBERED.fullmatch, names) or {name: place for place, name in enumerate(names)}
    shape, cores = job.shape[::-1], _cores(network)
    return {
        "format": "synth-mesh",
        "version": 1,
        "axis_names": [dimension.name for dimension in reversed(job.dimensions)],
        "shape": list(shape),
        "ranks": np.array(ranks, object).reshape(shape).tolist(),
        "indices": np.reshape([cores * numbers[name] for name in ranks], shape).tolist(),
        "cores": cores,
    }


def _cores(network: Network) -> int:
    """The devices that JAX shows for one rank."""
    return TPUS[network.accelerator].devices if network.accelerator in TPUS else 1


def launch_assumptions(network: Network, ranks: Sequence[str], launchers: Collection[str]) -> list[str]:
    """What the files for these launchers take for granted."""
    hosts, _ = hosts_and_devices(network, ranks)
    texts = []
    if "slurm" in launchers and not any(network.hosts):
        texts.append("the network names no hosts: each rank is its own")
    if "jax" in launchers and (cores := _cores(network)) > 1:
        texts.append(f"JAX has {cores} devices for each chip, and the mesh's indices name the first of them")
    if "sbatch" in launchers:
        texts.append("the script takes whole hosts, which Slurm knows by their names in the network")
    if {"torchrun", "sbatch"} & set(launchers):
        texts.append("a GPU's number in its host follows from its id, or else from the network's order")
        counts = {len(list(run)) for _, run in groupby(hosts)}
        if len(counts) > 1:
            texts.append(
                f"torchrun takes {min(counts)} to {max(counts)} ranks a host: it promises equal numbers only"
            )
    return texts
