"""Latency and bandwidth from nccl-tests logs, how they compare with NCCL's usual, and a profile from them."""

from synth.nccl.fitting.fitting import fit
from synth.nccl.fitting.result import Fit

__all__ = ["Fit", "fit"]
