"""Jobs for placement tests, and placements to compare with, written apart from the search."""

import itertools
import math

import numpy as np

from synth.placement.jobs import Dimension, Job, Traffic


def job(**dimensions):
    """Each keyword is a dimension: its size, then a (collective, bytes, count) for each phase."""
    return Job(
        tuple(
            Dimension(name, size, tuple(Traffic(*phase) for phase in phases))
            for name, (size, *phases) in dimensions.items()
        )
    )


def three_dimensions(tp, pp, dp):
    return job(
        tp=(tp, ("allreduce", 1e8, 384)),
        pp=(pp, ("sendrecv", 5e7, 64)),
        dp=(dp, ("reducescatter", 4e9, 1), ("allgather", 4e9, 1)),
    )


def axis_assignments(shape, sides):
    """The ids for every way to give a built-in grid's axes, split into primes, to a job's dimensions."""
    options = [set(itertools.permutations(_primes(side))) for side in sides]
    found = set()
    for split in itertools.product(*options):
        digits = [prime for axis in split for prime in axis]
        ranks = np.arange(math.prod(sides)).reshape(digits)
        for owners in itertools.product(range(len(shape)), repeat=len(digits)):
            taken = [[i for i, owner in enumerate(owners) if owner == d] for d in range(len(shape))]
            if all(math.prod(digits[i] for i in own) == size for own, size in zip(taken, shape, strict=True)):
                found.add(tuple(ranks.transpose([i for own in taken[::-1] for i in own]).ravel().tolist()))
    return [[f"r{rank}" for rank in row] for row in sorted(found)]


def _primes(number):
    prime = next((p for p in range(2, number + 1) if number % p == 0), None)
    return [prime, *_primes(number // prime)] if prime else []
