"""A named collective as a pattern, so that it can run at once with others."""

from __future__ import annotations

from collections.abc import Sequence

from synth.model.blocks import BlockPattern
from synth.model.collective import parse_collective
from synth.model.pattern_reader import rank_ids
from synth.model.problem import DEFAULT_SIZE, Sizes, sized_pattern
from topologies.support.units import Quantity


def collective_pattern(
    name: str,
    ranks: Sequence[str],
    *,
    size: Quantity = DEFAULT_SIZE,
    sizes: Sizes | None = None,
    root: int = 0,
) -> BlockPattern:
    """The blocks of the collective `name` among the ranks with the ids `ranks`.

    `size` is the bytes of one rank's whole buffer, `sizes` those of each block of a collective with unequal
    blocks, and `root` a position in `ranks`.

    >>> collective_pattern("allreduce", ["r0", "r1"]) + collective_pattern("gather", ["r1", "r2", "r3"])
    <BlockPattern: 5 blocks among 4 ranks>
    """
    ranks = rank_ids("ranks", ranks)
    return BlockPattern.listing(sized_pattern(parse_collective(name), ranks, size, sizes, root), ranks)
