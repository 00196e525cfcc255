"""Features of a `Log` as arrays: difficulty, history summaries, and the fields of an FM."""

from graphkt.features.student_sums import Keys, running_sums

__all__ = ["Keys", "running_sums"]
