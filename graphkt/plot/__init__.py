"""Figures, each of which takes `ax=` and returns its axes, and the HTML report."""

from graphkt.plot.figures import calibration, embeddings, skill_graph, training
from graphkt.plot.forgetting import forgetting_curve
from graphkt.plot.heat_maps import mastery, predictions
from graphkt.plot.prerequisites import course_map
from graphkt.plot.report import write_report

__all__ = [
    "calibration",
    "course_map",
    "embeddings",
    "forgetting_curve",
    "mastery",
    "predictions",
    "skill_graph",
    "training",
    "write_report",
]
