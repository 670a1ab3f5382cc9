"""Networks side by side, on collectives or a job."""

from synth.studies.comparison.comparing import compare
from synth.studies.comparison.rows import Comparison, Row

__all__ = ["Comparison", "Row", "compare"]
