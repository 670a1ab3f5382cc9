"""Verified schedules for collectives on any network, with a proof of how near the lower bound they are.

The names in `__all__` are the public interface. They load on first use, which keeps the command quick.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Bound": "synth.bounds",
    "Case": "synth.resilience",
    "Failure": "synth.resilience",
    "Fit": "synth.fitting",
    "Goodput": "synth.training",
    "Export": "synth.msccl.exporting",
    "Impossible": "synth.errors",
    "InputError": "topologies.errors",
    "InvalidSchedule": "synth.errors",
    "OutOfTime": "synth.errors",
    "Policy": "synth.training",
    "Report": "synth.report",
    "Result": "synth.result",
    "Run": "synth.running",
    "Schedule": "synth.schedule",
    "Simulation": "synth.simulator",
    "Sweep": "synth.resilience",
    "Transfer": "synth.schedule",
    "Verdict": "synth.verifier",
    "bound": "synth.bounds",
    "failures": "synth.resilience",
    "fit": "synth.fitting",
    "goodput": "synth.training",
    "execute": "synth.running.tensors",
    "export": "synth.msccl.exporting",
    "compare": "synth.comparison",
    "Comparison": "synth.comparison",
    "size_ranges": "synth.sweep",
    "SizeRanges": "synth.sweep",
    "load_schedule": "synth.schedule_file",
    "repair": "synth.resilience",
    "run": "synth.running",
    "simulate": "synth.simulator",
    "Job": "synth.placement",
    "Placement": "synth.placement",
    "load_job": "synth.placement",
    "place": "synth.placement",
    "rank_shapes": "synth.placement",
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
