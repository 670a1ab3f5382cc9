"""The textbook algorithms, each with its exact cost on the problem's network."""

from synth.methods.baselines.pricing import NAMES, Baseline, baselines

__all__ = ["NAMES", "Baseline", "baselines"]
