"""Schedules for large symmetric problems, which are made folded and never unfolded."""
