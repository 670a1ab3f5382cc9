"""The search behind the engine: chunks negotiate for the use of each link in each step.

`ledger` sets a price on every resource and step. `trees` and `paths` let each chunk answer those prices
with a cheaper tree (`regrowth`) or path.
`negotiate` alternates the two for a given number of steps and slices, and `ladder` chooses those.
"""
