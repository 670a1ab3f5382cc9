"""Which host, NIC or cable is at fault, from the logs of many runs."""

from synth.nccl.diagnosis.diagnosing import diagnose
from synth.nccl.diagnosis.result import Diagnosis, Suspect

__all__ = ["Diagnosis", "Suspect", "diagnose"]
