"""Clos or torus? Run `python -m experiments.study` in the checkout. docs/study.md has the findings."""
