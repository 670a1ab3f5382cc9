"""Networks: the type, built-in families, machine presets, file readers and failures."""

from topologies.errors import InputError
from topologies.loading import from_networkx, load, to_networkx
from topologies.network import Network

__all__ = ["InputError", "Network", "from_networkx", "load", "to_networkx"]
