"""The answers that are not a result. Bad input raises `topologies.InputError`."""

from topologies.support.errors import InputError as InputError


class InvalidSchedule(InputError):
    """A schedule that can be read breaks a rule of the model. The message is the verifier's reason."""


class Impossible(Exception):
    """It is proved that no schedule meets the limits asked for."""


class OutOfTime(Exception):
    """The search ended with neither an answer nor a proof that there is none."""


class OutOfMemory(MemoryError):
    """The work was not begun, since it needs more memory than there is. The message says how much."""
