"""Follow the data of a folded schedule without unfolding it.

An element of the group takes the journey of one block to that of another, with all that is right or wrong in
it. So it is enough to follow the blocks that the leader of each orbit owns. The transfers that carry those
are found by taking each block of each representative back to its leader, along with the transfer's ends.
"""

import numpy as np

from synth.checks.verifier.faults import BrokenRule, place
from synth.checks.verifier.pieces import Batch
from synth.checks.verifier.replay import first_fault
from synth.model.folded import MAX_MOVES, Unfolding, carried_moves, owners_of
from synth.model.memory import require_memory
from synth.model.messages import RECEIVER, SENDER, MessageTable, message_table
from synth.model.moves import Moves
from synth.model.routes import Traced
from synth.model.schedule import Schedule
from topologies.support.compiled import Ints, offsets, spans
from topologies.support.errors import InputError

_BYTES_PER_DELIVERY = 120


def replay_folded(unfolding: Unfolding, traced: Traced) -> None:
    """Raise a `BrokenRule`, which names a representative, if a folded schedule gives a wrong result.

    The representatives must have passed `check_transfers`, and `traced` is the `trace` of their ways.
    """
    part, group = unfolding.representatives, unfolding.group
    problem = part.problem
    _check_overlaps(part)
    first, moves = unfolding.block_moves
    listed, owner = message_table(part, traced), owners_of(part, moves)
    leader, transfer = group.leader[owner], np.arange(len(part.way)).repeat(np.diff(first))
    counts = np.diff(listed.start)[transfer]
    paths = len(group.leaders) * problem.n if problem.pattern.unicast else 0
    _require_room(max(counts.sum(), paths))
    table = listed.table[spans(listed.start[transfer], counts)]
    for end in SENDER, RECEIVER:
        table[:, end] = group.carried(table[:, end], owner.repeat(counts), leader.repeat(counts))
    messages = MessageTable(offsets(counts)[first], table)
    moves = carried_moves(part, group, moves, owner, leader).repeat(counts)
    number = problem.group_of[leader].repeat(counts)
    order = np.argsort(number, kind="stable")
    starts, faults = np.searchsorted(number[order], np.arange(len(problem.groups) + 1)), []
    for g in np.unique(problem.group_of[group.leaders]):
        blocks = np.flatnonzero(group.leader[problem.groups[g]] == problem.groups[g])
        if problem.pattern.unicast:
            blocks = (blocks[:, None] * problem.n + np.arange(problem.n)).ravel()
        own = order[starts[g] : starts[g + 1]]
        batch = _batch(blocks, part.slices, moves.take(own), own)
        faults.append(first_fault(part, messages, batch, problem.groups[g : g + 1]))
    if faults := [fault for fault in faults if fault[1]]:
        raise BrokenRule(min(faults, key=lambda fault: fault[0])[1])


def _batch(blocks: Ints, slices: int, moves: Moves, message: Ints) -> Batch:
    """Every piece of `blocks`, carried or not, with the `message` of each of the `moves` that carry it."""
    cuts = np.unique(np.concatenate([moves.start, moves.stop, blocks * slices, (blocks + 1) * slices]))
    _require_room((np.searchsorted(cuts, moves.stop) - np.searchsorted(cuts, moves.start)).sum())
    move, piece = moves.pieces(cuts)
    kept = np.flatnonzero(np.isin(cuts // slices, blocks))
    start = offsets(np.bincount(piece, minlength=len(cuts))[kept])
    return Batch(cuts[kept], start, message[move[np.argsort(piece, kind="stable")]].astype(np.int32))


def _check_overlaps(schedule: Schedule) -> None:
    transfer = np.arange(len(schedule.way)).repeat(np.diff(schedule.range_start))
    start, stop = schedule.ranges[np.lexsort((schedule.ranges[:, 0], transfer))].T
    for r in np.flatnonzero((transfer[1:] == transfer[:-1]) & (start[1:] < stop[:-1]))[:1]:
        raise BrokenRule(f"{place(schedule, transfer[r])}: its ranges overlap at chunk {start[r + 1]}")


def _require_room(deliveries: int) -> None:
    what = f"a folded schedule whose leaders' blocks make {deliveries:,} deliveries"
    if deliveries > MAX_MOVES:
        raise InputError(f"{what} is past the limit of {MAX_MOVES:,}")
    require_memory(_BYTES_PER_DELIVERY * deliveries, what)
