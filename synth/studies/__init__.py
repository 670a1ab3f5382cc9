"""Questions that take many schedules to answer: ranges of sizes, the frontier, and comparisons."""
