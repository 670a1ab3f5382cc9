"""The general engine: fold the problem by symmetry, search for timed trees or paths, and unfold.

The search is negotiated-congestion routing with augmented-Lagrangian prices, in `solvers.negotiation`.
docs/internals/engine.md follows it through one small network.
"""

from synth.methods.engine.search import Engine, WarmStart
from synth.methods.engine.setting import PARAMS, tolerance
from synth.methods.engine.stages import run_engine

__all__ = ["PARAMS", "Engine", "WarmStart", "run_engine", "tolerance"]
