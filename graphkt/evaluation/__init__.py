"""Scores, comparisons and tuning."""

from graphkt.evaluation.comparison import Comparison
from graphkt.evaluation.comparison_runner import compare
from graphkt.evaluation.evaluator import evaluate
from graphkt.evaluation.result import Result
from graphkt.evaluation.tuning import Tuning, tune

__all__ = ["Comparison", "Result", "Tuning", "compare", "evaluate", "tune"]
