"""Leak tests for a unit's attribute, by its type: a number, a category or a vector."""

import numpy as np

from graphkt.solvers.leaks.counts import SplitCounts
from graphkt.solvers.leaks.exact import find_count_function, find_exact_function
from graphkt.solvers.leaks.residuals import find_negative_correlation, fit_isotonic_rates

_MAX_TESTED_COLUMNS = 4  # of a vector
_MAX_ORDERED_CATEGORIES = 10


def find_number_leak(values: np.ndarray, counts: SplitCounts) -> str | None:
    """Test whether `values`, a number or NaN for each unit, depend on the scored answers."""
    is_used = np.isfinite(values) & (counts.pooled.total > 0)
    counts = counts.take(is_used)
    levels, level = np.unique(values[is_used], return_inverse=True)
    if len(levels) < 2:
        return None
    if evidence := find_exact_function(levels, level, counts):
        return evidence
    total, correct = counts.pooled
    is_increasing = np.dot(correct - total * (correct.sum() / total.sum()), level) > 0
    by_level = counts.sum_by_group(level, len(levels))
    rates = (fit_isotonic_rates(part, is_increasing)[level] for part in by_level)
    return find_negative_correlation(counts, rates)


def find_category_leak(codes: np.ndarray, counts: SplitCounts) -> str | None:
    """Test whether `codes`, a category or -1 for each unit, depend on the scored answers."""
    is_used = (codes >= 0) & (counts.pooled.total > 0)
    counts = counts.take(is_used)
    categories, codes = np.unique(codes[is_used], return_inverse=True)
    if len(categories) < 2:
        return None
    by_category = counts.sum_by_group(codes, len(categories))
    if len(categories) > _MAX_ORDERED_CATEGORIES:
        evidence = find_count_function(codes, counts)
    else:  # the categories may be bins of a rate
        rank = np.argsort(np.argsort(by_category.pooled.rate))
        evidence = find_exact_function(np.arange(len(rank), dtype=float), rank[codes], counts)
    rates = (part.rate[codes] for part in by_category)
    return evidence or find_negative_correlation(counts, rates)


def find_vector_leak(vectors: np.ndarray, counts: SplitCounts) -> str | None:
    """Run `find_number_leak` on the columns of `vectors`, `[units, width]`, that correlate most
    with the rate of correct answers."""
    units = np.flatnonzero(np.isfinite(vectors).all(axis=1) & (counts.pooled.total > 0))
    if not len(units):
        return None
    normalized = vectors[units].astype(np.float32)
    normalized -= normalized.mean(axis=0)
    normalized /= np.maximum(np.linalg.norm(normalized, axis=0), np.finfo(np.float32).tiny)
    counts = counts.take(units)
    rate = counts.pooled.rate
    correlation = np.abs((rate - rate.mean()).astype(np.float32) @ normalized)
    for column in np.argsort(-correlation, kind="stable")[:_MAX_TESTED_COLUMNS]:
        if evidence := find_number_leak(vectors[units, column].astype(float), counts):
            return f"in column {column}, {evidence}" if vectors.shape[1] > 1 else evidence
    return None
