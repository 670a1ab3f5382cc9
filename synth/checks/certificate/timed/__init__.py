"""The bound for K steps that a price for each link and step proves, worked out with no solver."""

from synth.checks.certificate.timed.payment import fewest_steps, step_term

__all__ = ["fewest_steps", "step_term"]
