"""Is a schedule valid, and what does it cost? The rules are in docs/reference/model.md."""

from synth.checks.verifier.verdict import Verdict, check

__all__ = ["Verdict", "check"]
