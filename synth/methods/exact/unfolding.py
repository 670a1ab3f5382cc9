"""The images of plans under every element of a group, as arrays: there can be millions of moves.

Images that coincide are found by a hash: a way is known by its set of links, and a plan by its set of moves.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from synth.methods.exact.folding import DemandFolding
from synth.methods.exact.plans import DemandPlan, Way
from synth.model.ways import Ways
from topologies.support.compiled import Bools, Floats, Ints, offsets, spans


class Unfolded(NamedTuple):
    """Plan p serves the part `share[p]` of `demand[p]`, in order of demands. Move m belongs to `plan[m]`.

    Way w loads the links `links[link_start[w]:link_start[w + 1]]`.
    """

    demand: Ints
    share: Floats
    plan: Ints
    step: Ints
    way: Ints
    reduces: Bools
    ways: Ways
    link_start: Ints
    links: Ints


def unfold(folding: DemandFolding, shares: Mapping[DemandPlan, float]) -> Unfolded:
    """From each plan's share of its orbit to the plans of all single demands."""
    numbers: dict[Way, int] = {}
    moves = [
        (t, numbers.setdefault(routes, len(numbers)), reduces)
        for _, plan in shares
        for t, routes, reduces in plan
    ]
    step, way, reduces = np.array(moves).T
    way_image, ways, link_start, links = _way_images(folding, list(numbers))

    move_start = offsets(np.array([len(plan) for _, plan in shares]))
    demand = folding.demand_images[:, [demand for demand, _ in shares]]
    salts = _salts(2 * int(step.max()) + 3 + len(ways))
    way_salts, timing = salts[-len(ways) :], salts[2 * step + reduces]
    hashes = np.array(
        [np.add.reduceat(way_salts[image[way]] * timing, move_start[:-1]) for image in way_image]
    )
    keys = np.stack([demand.ravel(), hashes.ravel().view(np.int64)], axis=1)
    _, first, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)

    element, original = np.divmod(first, len(shares))
    served = demand.ravel()[first]
    share = np.bincount(same.ravel(), np.tile(list(shares.values()), len(demand))).astype(float)
    share /= np.bincount(served, share)[served]
    counts = np.diff(move_start)[original]
    plan, move = np.repeat(np.arange(len(first)), counts), spans(move_start[original], counts)
    moved = way_image[element[plan], way[move]]
    return Unfolded(served, share, plan, step[move], moved, reduces[move] > 0, ways, link_start, links)


def _way_images(folding: DemandFolding, ways: list[Way]) -> tuple[Ints, Ways, Ints, Ints]:
    """The number of each way's image under each element; and the images with their links."""
    own = [folding.links(way) for way in ways]
    start, links = offsets(np.array([len(used) for used in own])), np.concatenate(own)
    salts = _salts(folding.link_images.shape[1])
    hashes = np.array([np.add.reduceat(salts[image[links]], start[:-1]) for image in folding.link_images])
    _, first, number = np.unique(hashes.ravel(), return_index=True, return_inverse=True)
    element, original = np.divmod(first, len(ways))
    nodes = folding.images.tolist()
    images = [
        [[nodes[g][node] for node in route] for route in ways[w]]
        for g, w in zip(element.tolist(), original.tolist(), strict=True)
    ]
    counts = np.diff(start)[original]
    moved = folding.link_images[np.repeat(element, counts), links[spans(start[original], counts)]]
    return number.reshape(hashes.shape), Ways.of(images), offsets(counts), moved


def _salts(count: int) -> np.ndarray:
    """Odd numbers of 64 bits, whose sums and products wrap round."""
    return np.random.default_rng(0).integers(0, 2**64, count, np.uint64) | np.uint64(1)
