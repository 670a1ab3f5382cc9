"""Seeded networks as real machines have them: fast links, with slower or longer ones beside them."""

import math
import random
from dataclasses import replace
from itertools import pairwise

from topologies import Network
from topologies.builder import NetworkBuilder

SHAPES = ("line", "tree", "mesh", "ring", "pairs")
FAST, SHORT = 5e10, 1e-6


def mixed_network(seed: int, ranks: tuple[int, int] = (6, 24), extras: bool = True) -> Network:
    """A line, tree, mesh, ring, or NVLink pairs on a PCIe switch.

    The `extras` are links and switches that are 4 to 400 times slower, or 100 times longer. Without them,
    the same seed gives the same network but for those.
    """
    rng, builder = random.Random(seed), NetworkBuilder()
    shape, n = SHAPES[seed % len(SHAPES)], rng.randint(*ranks)
    width = rng.randint(2, max(2, math.isqrt(n))) if shape == "mesh" else 2 if shape == "pairs" else 1
    n -= n % width
    builder.ranks(n, forwards=shape != "pairs" and rng.random() < 0.4)
    cables = {
        "line": list(pairwise(range(n))),
        "ring": [*pairwise(range(n)), (0, n - 1)],
        "tree": [(rng.randrange(v), v) for v in range(1, n)],
        "mesh": [(v, v + 1) for v in range(n) if (v + 1) % width]
        + [(v, v + width) for v in range(n - width)],
        "pairs": [(v, v + 1) for v in range(0, n, 2)],
    }[shape]
    links = dict.fromkeys(cables, (FAST * (4 if shape == "pairs" else 1), SHORT))
    if shape == "pairs":
        pcie = builder.switch("pcie")
        links |= {(v, pcie): (FAST / 2, SHORT) for v in range(n)}
    for number in range(rng.randint(1, 3) if extras else 0):
        kind = (FAST, 100 * SHORT) if rng.random() < 0.25 else (FAST / 4 / 100 ** rng.random(), SHORT)
        if rng.random() < 0.5:
            switch = builder.switch(f"s{number}")
            added = [(v, switch) for v in rng.sample(range(n), rng.choice([n, rng.randint(2, n)]))]
        else:
            added = [tuple(sorted(rng.sample(range(n), 2))) for _ in range(rng.randint(1, n // 2))]
        links = dict.fromkeys(added, kind) | links
    for (a, b), (bandwidth, latency) in sorted(links.items()):
        builder.link(a, b, bandwidth, latency)
    return replace(builder.build(), name=f"{shape} of {n}, seed {seed}")
