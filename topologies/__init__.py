"""Networks: the type, built-in families, machine presets, file readers and failures.

The public names are listed in `__init__.pyi`. They load on first use, so that the command can import
`topologies.support.units` and `topologies.support.errors` without waiting for NumPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
