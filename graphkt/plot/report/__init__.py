"""One self-contained HTML page: first for a teacher, then for an analyst."""

from graphkt.plot.report.page import write_report

__all__ = ["write_report"]
