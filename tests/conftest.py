import gc
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

from synth.methods.engine import PARAMS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Looking for garbage among the libraries' objects, and numba's, takes much of the time."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="module")
def brief_searches():
    """Where schedules are only the means to another answer, small searches do an eighth of their work."""
    with patch.dict(vars(PARAMS), least_work=PARAMS.least_work / 8):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of examples, networks and public samples beside the checkout. Tests skip without it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no shared folder beside the checkout")
    return folder
