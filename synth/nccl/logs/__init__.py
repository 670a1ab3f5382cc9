"""Logs of nccl-tests and rccl-tests, given as files or folders, as the runs that they hold."""

from synth.nccl.logs.measurements import Measurements, Request
from synth.nccl.logs.reading import FailedRun, LogPaths, Logs, device_name, read_logs

__all__ = ["FailedRun", "LogPaths", "Logs", "Measurements", "Request", "device_name", "read_logs"]
