"""Rings and trees on every NIC at once: each of NCCL's channels takes a slice of every block."""

from collections.abc import Iterator, Sequence

import numpy as np

from synth.methods.baselines.rounds import Pairs, Payload, Round
from synth.methods.baselines.sends import Sends
from synth.model.cluster import Cluster
from synth.model.problem import Problem
from synth.nccl.model.channels import Channels, double_binary_tree
from topologies.support.compiled import Ints
from topologies.support.errors import InputError


def channels_of(problem: Problem) -> list[Channels]:
    """Each group's channels, if all groups span several hosts of GPUs with equally many, more than one."""
    cluster = Cluster(problem.network)
    if problem.pattern.unicast or not cluster.has_gpus:
        return []
    try:
        by_group = [Channels(cluster, group) for group in problem.groups]
    except InputError:  # some host has no NIC that the group can use
        return []
    counts = {channels.count for channels in by_group}
    return by_group if len(counts) == 1 and counts != {1} else []


def ring_rounds(problem: Problem, groups: Sequence[Channels]) -> list[Round]:
    """Needs a slice for each channel."""
    count = groups[0].count
    rings = np.array([np.concatenate(channels.rings, axis=1) for channels in groups])
    channel, chunk_bytes = np.arange(count)[:, None], problem.size / problem.pattern.block_count / count
    if problem.collective.rooted:
        first = (problem.position_of[rings] == problem.root).argmax(axis=2)[..., None]
        rings = np.take_along_axis(rings, (first + np.arange(problem.n)) % problem.n, 2)
        hops = (
            Sends.of(rings[..., i], rings[..., i + 1], channel.T, channel.T + 1) for i in range(problem.n - 1)
        )
        return [round_ for hop in hops for round_ in hop.rounds(chunk_bytes)]
    nodes = len(problem.network.ids)
    pairs, message = np.unique(
        rings.astype(np.int64) * nodes + np.roll(rings, -1, axis=2), return_inverse=True
    )

    def payload(turn: int) -> Payload:
        chunk = (problem.position_of[np.roll(rings, turn, axis=2)].astype(np.int64) * count + channel).ravel()
        return Payload(message.ravel(), chunk, chunk + 1)

    src, dst = (side.astype(np.int32) for side in np.divmod(pairs, nodes))
    return [
        Round(
            Pairs(src, dst, np.bincount(message.ravel()).astype(float)), chunk_bytes, payload, problem.n - 1
        )
    ]


def tree_rounds(problem: Problem, groups: Sequence[Channels], double: bool) -> list[Round]:
    """A broadcast over each channel's NICs and then within the hosts. Needs a slice for each channel.

    The trees are binomial. If `double`, two binary trees join the hosts instead, which needs twice the slices
    and no root.
    """
    share = problem.pattern.block_count * (1 + double)
    start = np.arange(groups[0].count)[:, None] * share
    stages: dict[tuple[int, int], list[Sends]] = {}
    for channels in groups:
        for stage, src, dst, low, high in _tree_sends(problem, channels, double):
            sends = Sends.of(src, dst, start + round(low * share), start + round(high * share))
            stages.setdefault(stage, []).append(sends)
    chunk_bytes = problem.size / share / groups[0].count
    return [round_ for stage in sorted(stages) for round_ in Sends.joined(stages[stage]).rounds(chunk_bytes)]


def _tree_sends(
    problem: Problem, channels: Channels, double: bool
) -> Iterator[tuple[tuple[int, int], Ints, Ints, float, float]]:
    """A key that orders the rounds, senders and receivers by channel, and the part of a channel's slice."""
    chains = channels.chains
    if problem.collective.rooted:
        root = channels.group[problem.root]
        home = next(number for number, ranks in enumerate(channels.domains) if root in ranks)
        chains = chains[home:] + chains[:home]
        yield (0, 0), np.array(root), chains[0][:, :1], 0, 1
    heads = np.column_stack([chain[:, 0] for chain in chains])
    if double:
        trees = zip(*(np.split(side, 2) for side in double_binary_tree(len(chains))), strict=True)
        height = np.arange(1, len(chains)) & -np.arange(1, len(chains))
        for half, (child, parent) in enumerate(trees):
            for level in np.unique(height).tolist():
                kept = height == level
                yield (1, -level), heads[:, parent[kept]], heads[:, child[kept]], half / 2, half / 2 + 0.5
    else:
        yield from (((1, -stride), src, dst, 0, 1) for stride, src, dst in _binomial(heads))
    if problem.collective.rooted and chains[0].shape[1] > 1:
        # The root holds the data already, so its host's tree leaves it out unless the tree starts there.
        own, starts = chains[0], chains[0][:, 0] == root
        for rows in starts, ~starts:
            order = (
                own[rows] if rows is starts else own[rows][own[rows] != root].reshape(-1, own.shape[1] - 1)
            )
            for stride, src, dst in _binomial(order):
                sends = np.full((2, len(own), src.shape[1]), root)
                sends[:, rows] = src, dst
                yield (2, -stride), sends[0], sends[1], 0, 1
        chains = chains[1:]
    for chain in chains:
        yield from (((2, -stride), src, dst, 0, 1) for stride, src, dst in _binomial(chain))


def _binomial(orders: Ints) -> Iterator[tuple[int, Ints, Ints]]:
    """The rounds of a binomial tree from the first of each row. Those of longer strides come first."""
    count = orders.shape[1]
    for stride in (2**power for power in range((count - 1).bit_length())):
        reached = np.arange(stride, count, 2 * stride)
        yield stride, orders[:, reached - stride], orders[:, reached]
