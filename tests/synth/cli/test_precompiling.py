import pytest

import synth
import topologies
from synth.cli import precompiling

pytestmark = pytest.mark.usefixtures("brief_searches")


def test_the_listed_kernels_are_those_of_the_readme_command():
    """A few entries may be out of date. If this fails, run experiments/record_kernels.py."""
    synth.synthesize(topologies.load("torus:4x4x4").without_link("r0", "r1"), "allreduce")
    used = [arguments in kernel.signatures for kernel, arguments in precompiling.listed_kernels()]
    assert sum(used) > 0.8 * len(precompiling._listed()) > 0
