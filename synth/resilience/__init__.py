"""What failures cost: sweeps over them, repaired schedules, and a job's goodput."""
