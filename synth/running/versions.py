"""The releases of PyTorch and JAX that schedules run on. Private names are used, so others are refused."""

from importlib import import_module
from importlib.util import find_spec

from topologies.support.errors import InputError

TESTED = {"torch": ((2, 11), (2, 14)), "jax": ((0, 10), (0, 11))}  # the oldest and the newest


def release_of(package: str) -> tuple[int, ...]:
    """Import `package`, and return its major and minor version."""
    return tuple(map(int, import_module(package).__version__.split(".")[:2]))


def require_tested(package: str) -> None:
    """Import `package`, which is "torch" or "jax". Raise `InputError` if it is missing or untested."""
    advice, (oldest, newest) = f"install the extra, collective-synth[{package}]", TESTED[package]
    if find_spec(package) is None:
        raise InputError(f"running a schedule needs {package}: {advice}")
    if not oldest <= release_of(package) <= newest:
        raise InputError(
            f"{package} {import_module(package).__version__} is not supported, only "
            f"{oldest[0]}.{oldest[1]} to {newest[0]}.{newest[1]}: {advice}"
        )
