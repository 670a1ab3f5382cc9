"""What failures cost, the schedules to switch to, and what that leaves of a training run.

docs/failures.md and docs/goodput.md are the manual.
"""

from synth.resilience.cases import Case, Sweep
from synth.resilience.failure import Failure
from synth.resilience.repairing import repair
from synth.resilience.sweeping import failures, sweep_from

__all__ = ["Case", "Failure", "Sweep", "failures", "repair", "sweep_from"]
