"""The coupling term: what is proved beyond the sum of the four terms of the bound."""

from synth.checks.certificate.coupling.excess import pipelined_form, with_coupling

__all__ = ["pipelined_form", "with_coupling"]
