"""Verified schedules for collectives on any network, with a proof of how near the lower bound they are.

The names in `__all__` are the public interface. They load on first use, which keeps the command quick.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Bound": "synth.bounds",
    "Fit": "synth.fitting",
    "Impossible": "synth.errors",
    "InputError": "topologies.errors",
    "InvalidSchedule": "synth.errors",
    "OutOfTime": "synth.errors",
    "Report": "synth.report",
    "Result": "synth.result",
    "Schedule": "synth.schedule",
    "Simulation": "synth.simulator",
    "Transfer": "synth.schedule",
    "Verdict": "synth.verifier",
    "bound": "synth.bounds",
    "fit": "synth.fitting",
    "load_schedule": "synth.schedule_file",
    "simulate": "synth.simulator",
    "synthesize": "synth.synthesis",
    "verify": "synth.checking",
    "write_report": "synth.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'synth' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
