"""Execute schedules through torch.distributed, which is loaded only where a process has work for it."""

from synth.running.runs import run, under_torchrun

__all__ = ["run", "under_torchrun"]
