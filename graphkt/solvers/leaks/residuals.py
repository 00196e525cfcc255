"""Tests for negatively correlated residuals, which a value that was fitted to their sum causes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from graphkt.solvers.leaks.counts import AnswerCounts, SplitCounts

_MAX_Z_SCORE = -4.5
_MAX_CORRELATION = -0.15
_MAX_STUDENT_FRACTION = 0.1
_MIN_VARIANCE = 1e-6


def fit_isotonic_rates(counts: AnswerCounts, is_increasing: bool) -> np.ndarray:
    """Return the monotone rates that fit `counts`, whose units are in the order of their value."""
    rates = np.zeros(len(counts.total))
    if (has_answers := counts.total > 0).any():
        rates[has_answers] = isotonic_regression(
            counts.rate[has_answers], weights=counts.total[has_answers], increasing=is_increasing
        ).x
    return rates


def find_negative_correlation(counts: SplitCounts, rates: Iterable[np.ndarray]) -> str | None:
    """Test whether the units' training residuals and scored residuals correlate negatively.

    `rates` holds the fitted rates of each part of `counts`. Under the null hypothesis, both
    residuals contain the unexplained part of the unit's difficulty, so their product has a mean of
    0 or more.
    """
    is_used = (counts.training.total > 0) & (counts.scored.total > 0)
    first, second = (
        ((part.rate - rate) * np.sqrt(part.total))[is_used].round(9)
        for part, rate in zip(counts, rates, strict=True)
    )
    products = first * second
    if not products.any():
        return None
    z_score = products.sum() / np.linalg.norm(products)
    correlation = products.sum() / np.linalg.norm(first) / np.linalg.norm(second)
    if z_score < _MAX_Z_SCORE and correlation < _MAX_CORRELATION:
        return f"its training and scored residuals correlate negatively, z = {z_score:.1f}"
    return None


def find_residual_leak(
    question: np.ndarray, student: np.ndarray, residual: np.ndarray
) -> str | None:
    """Test whether a model's predictions depend on other students' scored answers.

    Each argument has a value for each scored answer; `residual` is its label minus its prediction.
    Two students' residuals on one question share the model's error on it, so their product has a
    mean of 0 or more. Predictions that were fitted to the sum of both make it negative.
    """
    student_count = int(student.max()) + 1
    pair_index, pairs = pd.factorize(question.astype(np.int64) * student_count + student)
    # Students' biases sum to zero, so they correlate negatively on a question that most answer.
    max_size = _MAX_STUDENT_FRACTION * np.count_nonzero(np.bincount(student))
    z_score = _compute_z_score(pairs // student_count, np.bincount(pair_index, residual), max_size)
    if z_score < _MAX_Z_SCORE:
        return f"students' residuals on the same question correlate negatively, z = {z_score:.1f}"
    return None


def find_group_leak(level: np.ndarray, group: np.ndarray, correct: np.ndarray) -> str | None:
    """Test whether a value was fitted to the labels of each group of answers.

    Each argument has an entry for each answer. `level` is the rank of its value, which must be
    constant within each `group`, such as a student's answers on one skill.
    """
    counts = AnswerCounts.from_answers(level, correct, int(level.max()) + 1)
    is_increasing = np.dot(correct - correct.mean(), level) > 0
    residual = correct - fit_isotonic_rates(counts, is_increasing)[level]
    z_score = _compute_z_score(group, residual, np.inf)
    if z_score < _MAX_Z_SCORE:
        return f"residuals of answers that share its value correlate negatively, z = {z_score:.1f}"
    return None


def _compute_z_score(group: np.ndarray, residual: np.ndarray, max_size: float) -> float:
    """Return the z-score of the products of two residuals in a group of at most `max_size`."""
    size = np.bincount(group)
    weight = (size <= max_size) / np.maximum(size, 1)
    sums, squares, fourth_powers = (np.bincount(group, residual**power) for power in (1, 2, 4))
    variance = 2 * weight**2 @ (squares**2 - fourth_powers)
    if variance < _MIN_VARIANCE:
        return 0.0
    return float(weight @ (sums**2 - squares) / np.sqrt(variance))
