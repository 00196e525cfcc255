"""Reading files and DataFrames into tables, and parsing those into a `Log`."""

from graphkt.reading.api import read_log
from graphkt.reading.question_table import read_questions

__all__ = ["read_log", "read_questions"]
