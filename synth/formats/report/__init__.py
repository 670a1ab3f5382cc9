"""A schedule as one HTML page that works offline."""

from synth.formats.report.writing import Report, write_report

__all__ = ["Report", "write_report"]
