"""Networks: the type, built-in families, machine presets, file readers and failures."""

from topologies.loading import from_networkx, load, to_networkx
from topologies.network import Network
from topologies.support.errors import InputError

__all__ = ["InputError", "Network", "from_networkx", "load", "to_networkx"]
