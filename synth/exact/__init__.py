"""Exact answers on small networks: the best schedule within limits, and the frontier (docs/frontier.md)."""

from synth.exact.limited import improve

__all__ = ["improve"]
