"""The answers that are not a result. Bad input raises `topologies.InputError`."""


class Impossible(Exception):
    """It is proved that no schedule meets the limits asked for."""


class OutOfTime(Exception):
    """The search ended with neither an answer nor a proof that there is none."""
