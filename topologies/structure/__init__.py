"""Structure found in the graph, never in names or node order: grids, nested clusters and rails."""

from topologies.structure.clusters import Levels, levels
from topologies.structure.grids import Grid, grid

__all__ = ["Grid", "Levels", "grid", "levels"]
