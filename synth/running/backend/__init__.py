"""A backend of torch.distributed that runs synthesized schedules. This module loads without PyTorch."""

from synth.running.backend.registration import TorchBackend, register_backend

__all__ = ["TorchBackend", "register_backend"]
