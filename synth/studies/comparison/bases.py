"""The measures of time by which networks are ranked, the most telling first. Each is a field of a row."""

BASES = {
    "iteration": "the model of an iteration",
    "cost": "verified schedules",
    "nccl": "the model of NCCL",
    "bound": "lower bounds",
}
