"""The built-in networks, by name."""

from topologies.families import gpus
from topologies.families.catalog import (
    COMMON_OPTIONS,
    FAMILIES,
    accelerator_of,
    build,
    family_of,
    parse,
    with_abilities,
)

__all__ = [
    "COMMON_OPTIONS",
    "FAMILIES",
    "accelerator_of",
    "build",
    "family_of",
    "gpus",
    "parse",
    "with_abilities",
]
