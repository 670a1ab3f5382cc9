import gc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from synth.methods.engine.search import PARAMS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

_NO_QUALITY = {"studies", "resilience", "simulator", "nccl", "checks", "cli", "exact", "folded"}
_NO_QUALITY |= {"formats", "placement", "running"}


def pytest_collection_finish():
    """Looking for garbage among the libraries' objects, and numba's, takes much of the time."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="module", autouse=True)
def brief_searches(request):
    """Where schedules are only the means to another answer, the engine spends a fifth of its usual work."""
    usual = vars(PARAMS).copy()
    if _NO_QUALITY & set(request.path.relative_to(Path(__file__).parent).parts):
        vars(PARAMS).update(least_work=(0.06, 0.25), overtime=(1.0, 0.0), further_starts=(1.0, 3e8))
    yield
    vars(PARAMS).update(usual)


@pytest.fixture(scope="session")
def shared():
    """The folder of examples, networks and public samples beside the checkout. Tests skip without it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no shared folder beside the checkout")
    return folder
