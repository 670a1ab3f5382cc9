"""Networks: the type, built-in families, machine presets, file readers and failures."""

from topologies.errors import InputError
from topologies.loading import load
from topologies.network import Network

__all__ = ["InputError", "Network", "load"]
