"""The built-in networks, by name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from topologies.accelerators import TPUS, model_in
from topologies.builder import NetworkBuilder
from topologies.families import clos, direct, gpus, sites, switched
from topologies.families.spec import Spec
from topologies.network import Network
from topologies.readers.machine import Machine
from topologies.settings import Settings
from topologies.support.errors import InputError

if TYPE_CHECKING:
    from topologies.support.compiled import Ints

COMMON_OPTIONS = ("bandwidth", "latency", "forwards", "multicast", "reduces", "host", *sites.OPTIONS)


class Family(NamedTuple):
    example: str  # what follows the colon
    about: str
    build: Callable[[NetworkBuilder, Spec], Ints]  # returns the nodes at which links to other sites would end
    sides: tuple[int, ...] = (1,)  # how many numbers a shape may have; empty for any
    options: tuple[str, ...] = ()
    hosted: bool = False  # it has hosts of its own, which a machine replaces one for one


_RAILS = ("inner", "oversubscription", "spine", *clos.OPTIONS)
_PORTS = ("rails", "access")
FAMILIES = {
    "ring": Family("8", "a ring", partial(direct.grid, wrap=True)),
    "mesh": Family("8x8", "a grid of any shape", partial(direct.grid, wrap=False), ()),
    "torus": Family("4x4x4", "a grid that wraps around", partial(direct.grid, wrap=True), ()),
    "twisted": Family(
        "4x4x8", "a twisted torus, sides k and 2k", partial(direct.grid, wrap=True, twisted=True), (2, 3)
    ),
    "hypercube": Family("6", "a hypercube, by its dimensions", direct.hypercube),
    "fullmesh": Family("8", "every pair of ranks linked", direct.full_mesh),
    "random": Family(
        "64", "a random regular graph", direct.random_regular, (1,), ("degree", "seed", "mixed")
    ),
    "switch": Family("16", "ranks on one switch", switched.single_switch, (1,), _PORTS),
    "leafspine": Family(
        "4x8",
        "leaves x ranks on each",
        switched.leaf_spine,
        (2,),
        ("oversubscription", "ranks", "spines", *_PORTS),
    ),
    "fattree": Family(
        "8", "three tiers of this radix", switched.fat_tree, (1,), ("oversubscription", "ranks", *_PORTS)
    ),
    "clos": Family("1024,radix=64", "ports under real switches", clos.clos, (1,), _RAILS[1:]),
    "rail": Family("4x8", "hosts x GPUs in each, on rails", switched.rail, (2,), _RAILS, True),
    "boxes": Family("8x8", "hosts x GPUs in each, on one switch", switched.boxes, (2,), ("inner",), True),
    "dragonfly": Family(
        "9x4x2",
        "groups x routers in each x ranks on each",
        switched.dragonfly,
        (3,),
        ("cables", "uplink", "radix", *_PORTS),
    ),
    "pods": Family(
        "4x4x4,pods=2", "torus pods behind a Clos", switched.pods, (), ("pods", "uplink", "oversubscription")
    ),
    **{
        name: Family(
            "4", f"machines on rails: {box.about}", partial(gpus.cluster, box=box), (0, 1), _RAILS, True
        )
        for name, box in gpus.BOXES.items()
    },
    **{
        name: Family(
            "8x16" if len(chip.host) == 2 else "4x4x8",
            f"a TPU slice of up to {chip.pod:,} chips",
            partial(direct.tpu, chip=chip),
            (len(chip.host),),
            () if len(chip.host) == 2 else ("twisted",),
            True,
        )
        for name, chip in TPUS.items()
    },
}
_ALIASES = {re.sub("[-_]", "", name): name for name in FAMILIES} | {
    **{"a100": "dgx-a100", "h100": "dgx-h100", "h200": "dgx-h100", "dgxh200": "dgx-h100"},
    **{"b200": "dgx-b200", "gb200nvl72": "nvl72"},
}


def family_of(text: str) -> str | None:
    """The family that a text names, whatever its letter case and hyphens."""
    return _ALIASES.get(re.sub("[-_]", "", re.split("[:,]", text, maxsplit=1)[0].strip().lower()))


def accelerator_of(text: str, name: str) -> str | None:
    """The accelerator of a text that names this family. The aliases of the H200 keep their own."""
    if name in gpus.BOXES:
        return model_in(re.split("[:,]", text)[0].lower().replace("dgx", "")) or gpus.BOXES[name].model
    return name if name in TPUS else None


def parse(text: str, name: str, settings: Settings) -> Spec:
    """The shape and options of a text that names this family."""
    family = FAMILIES[name]
    spec = Spec.parse(text, family.options + COMMON_OPTIONS, settings)
    if len(spec.shape) not in family.sides if family.sides else not spec.shape:
        raise InputError(f"expected a shape as in {name}:{family.example} ({family.about})")
    return spec


def with_abilities(network: Network, settings: Settings) -> Network:
    """The network with the options applied: `forwards` to ranks, `multicast` and `reduces` to switches."""
    for key in ("forwards", "multicast", "reduces"):
        if key in settings.options:
            flags = getattr(network, key).copy()
            flags[network.is_rank == (key == "forwards")] = settings.flag(key)
            network = replace(network, **{key: flags})
    return network


def build(spec: Spec, name: str, machine: Machine | None = None) -> Network:
    """The network of this family, with the machine at its ports."""
    builder, spec = NetworkBuilder(), replace(spec, machine=machine)
    border = FAMILIES[name].build(builder, spec).ravel()
    return sites.at_sites(with_abilities(builder.build(), spec), border, spec)
