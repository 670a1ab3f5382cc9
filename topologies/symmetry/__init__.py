"""Symmetry found from the graph alone, so that a user's file and a damaged network have it too.

An automorphism is a permutation of the node numbers that keeps what each node can do, and each link's
direction, bandwidth, lanes and latency. Names and hosts do not count.
"""

from topologies.symmetry.automorphisms import Symmetry, SymmetrySearch, symmetry
from topologies.symmetry.free import free_generators, free_group
from topologies.symmetry.group import FreeGroup

__all__ = ["FreeGroup", "Symmetry", "SymmetrySearch", "free_generators", "free_group", "symmetry"]
