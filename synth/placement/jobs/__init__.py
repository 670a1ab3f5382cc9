"""Jobs: grids of parallelism dimensions with their traffic, written out or derived from a model's shape."""

from synth.placement.jobs.job import Dimension, Job, Shard, Traffic
from synth.placement.jobs.reading import EXAMPLES, fitted_job, load_job

__all__ = ["EXAMPLES", "Dimension", "Job", "Shard", "Traffic", "fitted_job", "load_job"]
