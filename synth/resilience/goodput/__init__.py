"""A training run's ML Productivity Goodput under three policies for failures."""

from synth.resilience.goodput.estimate import Goodput, Policy, goodput

__all__ = ["Goodput", "Policy", "goodput"]
