"""The general engine: fold the problem by symmetry, search for timed trees or paths, and unfold."""

from synth.methods.engine.search import PARAMS, Engine, tolerance

__all__ = ["PARAMS", "Engine", "tolerance"]
