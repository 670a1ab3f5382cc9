"""What each failure costs, and the schedule to switch to."""

from synth.resilience.failures.cases import Case, Sweep
from synth.resilience.failures.failure import Failure
from synth.resilience.failures.repairing import repair
from synth.resilience.failures.sweeping import failures, sweep_from

__all__ = ["Case", "Failure", "Sweep", "failures", "repair", "sweep_from"]
