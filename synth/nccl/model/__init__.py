"""A model of NCCL and RCCL: their algorithms routed on a network, and their choice among them by size."""

from synth.nccl.model import timing
from synth.nccl.model.library import NcclModel, NcclTime, nccl_time

__all__ = ["NcclModel", "NcclTime", "nccl_time", "timing"]
