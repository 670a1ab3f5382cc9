"""Rewrites of a problem: each gives another problem to solve, and the way back from its schedule."""
