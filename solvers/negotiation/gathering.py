"""Gather each chunk's deliveries into its earliest switch trees.

Switch trees with other members are other messages. A price table cannot see that, so a negotiation leaves
stray branches that even out the links a little, and cost a message each.
"""

from dataclasses import replace

import numpy as np

from solvers.negotiation.trees import TreePlan

_MOST_CELLS = 20_000_000  # chunks times hops


def gathered(plan: TreePlan, everyone: bool = False) -> TreePlan:
    """The `plan` with each rank that a switch tree serves moved to its chunk's earliest tree that can.

    With `everyone`, ranks that other routes serve are moved too. No rank gets a chunk later than before, so
    the plan stays valid.
    """
    hops, (blocks, slices, sides, n) = plan.hops, plan.hop.shape
    if blocks * slices * len(hops.use_start) > _MOST_CELLS:
        return plan
    hop, step = (table.reshape(blocks * slices, sides * n).copy() for table in (plan.hop, plan.step))
    forked = (hop >= 0) & (hops.trunk[hop] >= 0)
    # By chunk and trunk. The last column stands for the hops that have no trunk.
    earliest = np.full((len(hop), len(hops.use_start)), plan.steps, step.dtype)
    np.minimum.at(earliest, (np.nonzero(forked)[0], hops.trunk[hop[forked]]), step[forked])
    chunk, column = np.nonzero(hop >= 0 if everyone else forked)
    receiver = np.searchsorted(hops.first, hop[chunk, column], side="right") - 1
    for rank in np.unique(receiver):
        place = chunk[receiver == rank], column[receiver == rank]
        options = earliest[np.ix_(place[0], hops.trunk[hops.first[rank] : hops.first[rank + 1]])]
        moves = options.min(axis=1) <= step[place]
        hop[place] = np.where(moves, hops.first[rank] + options.argmin(axis=1), hop[place])
        step[place] = np.minimum(options.min(axis=1), step[place])
    return replace(plan, hop=hop.reshape(plan.hop.shape), step=step.reshape(plan.hop.shape))
