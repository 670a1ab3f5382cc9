"""Lower bounds on the cost of any schedule, with the link prices that prove them."""

from synth.bounds.bounding import bound
from synth.bounds.proof import Bound
from synth.bounds.search import best_bound, quick_bound

__all__ = ["Bound", "best_bound", "bound", "quick_bound"]
