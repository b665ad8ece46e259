"""A run's curves, results, errors and edits as one HTML file."""

from kgflat.report.page import write_report

__all__ = ["write_report"]
