"""Files that make a launcher keep a placement, and start a framework on it."""

from synth.placement.launch.files import (
    hosts_and_devices,
    jax_mesh,
    launch_assumptions,
    require_launchable,
    slurm_hosts,
    torchrun_script,
)
from synth.placement.launch.sbatch import sbatch_script

__all__ = [
    "hosts_and_devices",
    "jax_mesh",
    "launch_assumptions",
    "require_launchable",
    "sbatch_script",
    "slurm_hosts",
    "torchrun_script",
]
