"""Verified schedules for collectives on any network, with a proof of how near the lower bound they are.

The names in `__all__` are the public interface. They load on first use, which keeps the command quick.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Bound": "synth.bounds",
    "Case": "synth.resilience",
    "Comparison": "synth.comparison",
    "Export": "synth.msccl.exporting",
    "Failure": "synth.resilience",
    "Fit": "synth.fitting",
    "Frontier": "synth.exact.points",
    "Goodput": "synth.training",
    "Impossible": "synth.errors",
    "InputError": "topologies.errors",
    "InvalidSchedule": "synth.errors",
    "Job": "synth.placement",
    "OutOfTime": "synth.errors",
    "Placement": "synth.placement",
    "Policy": "synth.training",
    "Report": "synth.report",
    "Result": "synth.result",
    "Run": "synth.running",
    "Schedule": "synth.schedule",
    "Simulation": "synth.simulator",
    "SizeRanges": "synth.sweep",
    "StepBound": "synth.exact.proofs",
    "Sweep": "synth.resilience",
    "Transfer": "synth.schedule",
    "Verdict": "synth.verifier",
    "bound": "synth.bounds",
    "compare": "synth.comparison",
    "execute": "synth.running.tensors",
    "export": "synth.msccl.exporting",
    "failures": "synth.resilience",
    "fit": "synth.fitting",
    "frontier": "synth.exact.pareto",
    "goodput": "synth.training",
    "load_job": "synth.placement",
    "load_schedule": "synth.schedule_file",
    "load_step_bound": "synth.exact.proofs",
    "place": "synth.placement",
    "rank_shapes": "synth.placement",
    "repair": "synth.resilience",
    "run": "synth.running",
    "simulate": "synth.simulator",
    "size_ranges": "synth.sweep",
    "step_bound": "synth.exact.pareto",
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
