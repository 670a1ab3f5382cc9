"""For `synth run` on a list of blocks: the data, and direct sends by PyTorch to compare with."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from synth.model.blocks import BlockPattern
from synth.running.layout import direct_pairs


def held_blocks(
    pattern: BlockPattern, rows: list[int], processes: list[int], most: int
) -> dict[int, torch.Tensor]:
    """Whole numbers below `most` for this process's blocks. Holders have the same, except of a sum."""
    position, held = processes.index(dist.get_rank()), {}
    for block in pattern.holders.blocks_of(position).tolist():
        origin = processes[position if pattern.sums[block] else 0]
        generator = torch.Generator().manual_seed(block * dist.get_world_size() + origin)
        held[block] = torch.randint(1, most, (rows[block],), generator=generator, dtype=torch.float32)
    return held


def direct_sends(
    pattern: BlockPattern,
    rows: list[int],
    processes: list[int],
    held: dict[int, torch.Tensor],
    like: torch.Tensor,
) -> tuple[Callable[[], Any], ...]:
    """The direct sends of the `held` blocks as three functions: restore the input, send, give the result.

    Block b has `rows[b]` elements of `like`'s type, and `processes[p]` plays position p of the `pattern`.
    """
    position = processes.index(dist.get_rank())
    parts: dict[int, list[torch.Tensor]] = {
        block: [] for block in pattern.wanters.blocks_of(position).tolist()
    }

    def operations() -> Iterator[dist.P2POp]:
        for block, holder, wanter in zip(*(column.tolist() for column in direct_pairs(pattern)), strict=True):
            if wanter == position:
                parts[block].append(
                    held[block].to(like) if holder == position else like.new_empty(rows[block])
                )
            if rows[block] and holder != wanter and position in (holder, wanter):
                yield (
                    dist.P2POp(dist.isend, held[block].to(like), processes[wanter])
                    if holder == position
                    else dist.P2POp(dist.irecv, parts[block][-1], processes[holder])
                )

    batch = list(operations())

    def call() -> None:
        for request in dist.batch_isend_irecv(batch) if batch else ():
            request.wait()

    return (
        lambda: None,
        call,
        lambda: torch.cat([like.new_empty(0), *(torch.stack(addends).sum(0) for addends in parts.values())]),
    )
