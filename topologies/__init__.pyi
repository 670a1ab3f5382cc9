"""The public interface. Type checkers read this file, and so does `__init__.py`."""

from .loading import from_networkx, load, to_networkx
from .network import Network
from .support.errors import InputError

__all__ = ["InputError", "Network", "from_networkx", "load", "to_networkx"]
