"""The synth-schedule JSON format, described in docs/files.md."""

from synth.schedule_file.reader import MAX_BYTES, load_schedule, parse_schedule
from synth.schedule_file.writer import save_schedule

__all__ = ["MAX_BYTES", "load_schedule", "parse_schedule", "save_schedule"]
