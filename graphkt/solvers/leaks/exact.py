"""Tests for values that are exact functions of the scored answers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc, gammaln, ndtr

from graphkt.solvers.leaks.counts import AnswerCounts, SplitCounts

_MAX_LOG_P_VALUE = np.log(1e-6)
_MIN_TRAINING_MISMATCHES = 3
_TOLERANCE = 1e-6  # values may have been float32
_MAX_DECIMALS = 5
_PRECHECK_UNIT_COUNT = 200  # sorting these first rejects most values without a full sort
_UNIQUE_FRACTION_DISCOUNT = 0.8  # a margin for the error of its estimate
_MIN_DISTINCT_COUNTS = 5
_MIN_CHANGE_COUNT = 100
_MIN_AGREEMENT = 0.995
_MAX_LABEL_FRACTION = 0.95
_MIN_SORTED_STUDENTS = 10
_MIN_SORTED_LOG_ORDERS = 3.0  # a student counts if their labels have at least 20 possible orders


class _Statistic(NamedTuple):
    """A statistic of each unit's answers, on a set of answers that includes the scored ones."""

    name: str
    values: np.ndarray  # NaN for a unit without answers
    training_values: np.ndarray  # the same statistic of the training answers alone
    std: np.ndarray  # of its sampling distribution
    step: np.ndarray  # the change from one more correct answer


def find_exact_function(levels: np.ndarray, level: np.ndarray, counts: SplitCounts) -> str | None:
    """Test whether a number is an exact function of the scored answers.

    Args:
        levels, level: The distinct numbers in ascending order, and each unit's index among them.
    """
    values = levels[level]
    if _is_answer_count(values, counts.pooled.total, counts.training.total):
        return "it equals the number of answers, including the scored answers"
    step = _infer_decimal_step(levels)
    for statistic in _iter_statistics(counts):
        if _is_rounded(values, step, statistic) or _is_monotone(level, statistic):
            return f"it is an exact function of {statistic.name}"
    # A statistic of a group of questions, such as a skill's rate, is equal within the group.
    for statistic in _iter_statistics(counts.sum_by_group(level, len(levels))):
        if _is_affine(levels, statistic):
            return f"it is an exact function of {statistic.name}"
    # Equal counts may give values that differ by a rounding error.
    return find_count_function(pd.factorize(values.astype(np.float32))[0], counts)


def find_count_function(codes: np.ndarray, counts: SplitCounts) -> str | None:
    """Test whether `codes` are a function of the pooled `counts`, but not of the training counts.

    It detects any such function, such as a standard deviation. Among units whose labels are all
    equal, it also detects a copy of one label, such as the last.
    """
    for single_label_only in (False, True):
        mismatch_count, log_p_value = _compare_equal_counts(codes, counts.pooled, single_label_only)
        if not mismatch_count and log_p_value < _MAX_LOG_P_VALUE:
            mismatch_count, _ = _compare_equal_counts(codes, counts.training, single_label_only)
            if mismatch_count >= _MIN_TRAINING_MISMATCHES:
                return "it is an exact function of the labels, including the scored labels"
    return None


def _compare_equal_counts(
    codes: np.ndarray, counts: AnswerCounts, single_label_only: bool
) -> tuple[int, float]:
    """Return how many additional codes occur among units with equal counts, and the log-probability
    that none would if `codes` were shuffled among the units with equal totals."""
    is_used = counts.total > 0
    if single_label_only:
        is_used &= (counts.correct == 0) | (counts.correct == counts.total)
    codes, (total, correct) = codes[is_used], counts.take(is_used)

    def factorize_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray(pd.factorize(first.astype(np.int64) << 32 | second.astype(np.int64))[0])

    def get_group_sizes(group: np.ndarray) -> np.ndarray:
        return np.bincount(group)[group]

    group = factorize_pairs(total, correct)
    mismatch_count = factorize_pairs(group, codes).max(initial=0) - group.max(initial=0)
    code_counts = get_group_sizes(factorize_pairs(total, codes))
    code_fraction = code_counts / get_group_sizes(total.astype(np.int64))
    return int(mismatch_count), float(np.log(code_fraction) @ (1 - 1 / get_group_sizes(group)))


def find_matching_sets(node_sets: np.ndarray, student_sets: np.ndarray) -> str | None:
    """Test whether the nodes' neighbour sets were copied from the scored students' answers.

    `node_sets` and `student_sets` hold hashes of sets of questions. Nodes that were built from
    other students match some by chance: the probability that a new student's set is not in
    `node_sets` is about the fraction of `node_sets` that is unique (the Good-Turing estimate).
    """
    match_count = int(np.isin(student_sets, node_sets).sum())
    if not match_count or match_count < len(student_sets) / 2:
        return None
    unique_fraction = np.sum(np.unique(node_sets, return_counts=True)[1] == 1) / len(node_sets)
    match_probability = 1 - _UNIQUE_FRACTION_DISCOUNT * unique_fraction
    if bdtrc(match_count - 1, len(student_sets), match_probability) > np.exp(_MAX_LOG_P_VALUE):
        return None
    return f"they list exactly the answers of {match_count:,} of the scored students"


def find_running_statistic(changes: np.ndarray, correct: np.ndarray) -> str | None:
    """Test whether a running statistic includes the label, in `correct`, of the current row.

    Args:
        changes: How much each answer's value differs from that of the previous one in its sequence.
    """
    if not 1 - _MAX_LABEL_FRACTION < correct.sum() / max(len(correct), 1) < _MAX_LABEL_FRACTION:
        return None
    for direction, has_changed in (("increases", changes > 0), ("decreases", changes < 0)):
        labels = correct[has_changed]
        rate = labels.sum() / max(len(labels), 1)
        if len(labels) >= _MIN_CHANGE_COUNT and max(rate, 1 - rate) > _MIN_AGREEMENT:
            return f"it {direction} only at answers whose label is {round(rate)}"
    return None


def are_labels_sorted(student: np.ndarray, correct: np.ndarray) -> bool:
    """Return whether every student's labels are monotone in one direction, and not by chance."""
    changes = np.diff(correct)[np.diff(student) == 0]
    if (changes > 0).any() and (changes < 0).any():
        return False
    total, correct_count = np.bincount(student), np.bincount(student, correct)
    incorrect_count = total - correct_count
    log_orders = gammaln(total + 1) - gammaln(correct_count + 1) - gammaln(incorrect_count + 1)
    return bool(np.sum(log_orders > _MIN_SORTED_LOG_ORDERS) >= _MIN_SORTED_STUDENTS)


def _iter_statistics(counts: SplitCounts) -> Iterator[_Statistic]:
    def compute_statistics(part: AnswerCounts) -> list[np.ndarray]:
        total, correct = (np.where(part.total > 0, column, np.nan) for column in part)
        return [correct / total, correct, total - correct]

    names = ("rate of correct", "number of correct", "number of incorrect")
    pooled, training_statistics = counts.pooled, compute_statistics(counts.training)
    smoothed_rate = (pooled.correct + 1) / (pooled.total + 2)
    for part, source in ((pooled, "training and scored"), (counts.scored, "scored")):
        total = np.where(part.total > 0, part.total, np.nan)
        std = np.sqrt(total * smoothed_rate * (1 - smoothed_rate))
        divisors = (total, np.ones_like(total), np.ones_like(total))
        columns = names, compute_statistics(part), training_statistics, divisors
        for name, values, training_values, divisor in zip(*columns, strict=True):
            description = f"the {name} answers among the {source} answers"
            yield _Statistic(description, values, training_values, std / divisor, 1 / divisor)


def _is_answer_count(values: np.ndarray, count: np.ndarray, training_count: np.ndarray) -> bool:
    mismatch_count = np.sum(count != training_count)
    if mismatch_count < _MIN_TRAINING_MISMATCHES or len(np.unique(count)) < _MIN_DISTINCT_COUNTS:
        return False
    forms = (count, np.log(count), np.log1p(count))
    return any(np.allclose(values, form, rtol=_TOLERANCE, atol=_TOLERANCE) for form in forms)


def _is_improbable(
    statistic: _Statistic, units: np.ndarray, low: np.ndarray, high: np.ndarray, df: int = 0
) -> bool:
    """Whether the probability that another sample of answers keeps the `statistic` of all `units`
    between `low` and `high` is below the significance level.

    `df` is the degrees of freedom that the bounds took from these answers. That many units, those
    with the lowest probabilities, are excluded.
    """
    values, std = statistic.values[units], statistic.std[units]
    margin = statistic.step[units] / 2  # the continuity correction
    low, high = np.minimum(low, values - margin), np.maximum(high, values + margin)
    probabilities = np.sort(ndtr((high - values) / std) - ndtr((low - values) / std))
    return bool(np.log(probabilities[df:]).sum() < _MAX_LOG_P_VALUE)


def _infer_decimal_step(values: np.ndarray) -> float:
    """Return the power of 10 to which all `values` are rounded, or 0."""
    steps = 10.0 ** -np.arange(_MAX_DECIMALS + 1)[:, None]
    errors = np.abs(values - np.round(values / steps) * steps)
    is_exact = np.all(errors <= 1e-7 * (1 + np.abs(values)), axis=1)
    return float(steps[is_exact].max(initial=0))


def _is_rounded(values: np.ndarray, step: float, statistic: _Statistic) -> bool:
    """Whether `values` are the statistic, its complement or a percentage of either, rounded to
    a multiple of `step`."""
    units = np.flatnonzero(~np.isnan(statistic.values))
    values = values[units]
    if not len(units) or values.min() == values.max():
        return False
    for offset, scale in ((0, 1), (1, -1), (0, 0.01), (1, -0.01)):
        centre, radius = offset + scale * values, abs(scale) * step / 2 + _TOLERANCE
        if np.all(np.abs(statistic.values[units] - centre) <= radius):
            training_errors = np.abs(statistic.training_values[units] - centre)
            differs = np.sum(training_errors > radius) >= _MIN_TRAINING_MISMATCHES
            if differs or np.isnan(training_errors).all():
                return _is_improbable(statistic, units, centre - radius, centre + radius)
    return False


def _is_monotone(level: np.ndarray, statistic: _Statistic) -> bool:
    """Whether `level`, the rank of each unit's value, is a monotone function of the statistic."""
    units = np.flatnonzero(~np.isnan(statistic.values))
    for sign in (1, -1):
        values, rank = statistic.values[units], sign * level[units]
        sample = slice(_PRECHECK_UNIT_COUNT)
        if not (_is_ordered(values[sample], rank[sample]) and _is_ordered(values, rank)):
            continue
        training_values = statistic.training_values[units]
        is_known = ~np.isnan(training_values)
        if is_known.any() and _is_ordered(training_values[is_known], rank[is_known], -_TOLERANCE):
            continue
        ranks, rank = np.unique(rank, return_inverse=True)
        highest, lowest = np.full((2, len(ranks) + 1), [[-np.inf], [np.inf]])
        np.maximum.at(highest, rank, values)
        np.minimum.at(lowest, rank, values)
        # Given the units of odd rank, those of even rank have fixed bounds and are independent.
        is_even = rank % 2 == 0
        low, high = highest[rank[is_even] - 1], lowest[rank[is_even] + 1]
        if _is_improbable(statistic, units[is_even], low, high):
            return True
    return False


def _is_ordered(values: np.ndarray, rank: np.ndarray, min_gap: float = 1e-12) -> bool:
    """Whether the `values` of each rank exceed those of lower ranks by at least `min_gap`."""
    order = np.lexsort((values, rank))
    return bool(np.all(np.diff(values[order])[np.diff(rank[order]) > 0] >= min_gap))


def _is_affine(values: np.ndarray, statistic: _Statistic) -> bool:
    """Whether `values` are a linear function of the statistic, such as its standard score."""
    units = np.flatnonzero(~np.isnan(statistic.values))
    if len(units) < 3:
        return False
    values, exact = values[units], statistic.values[units]
    if not _is_collinear(values, exact) or _is_collinear(values, statistic.training_values[units]):
        return False
    return _is_improbable(statistic, units, exact, exact, df=2)


def _is_collinear(first: np.ndarray, second: np.ndarray) -> bool:
    is_known = ~np.isnan(second)
    if is_known.sum() < 2:
        return False
    first, second = (column[is_known] - column[is_known].mean() for column in (first, second))
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(norms > 0 and abs(first @ second) > (1 - 1e-10) * norms)
