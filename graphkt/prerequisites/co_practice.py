"""Prerequisites from which students practised which skills, for logs without an order."""

import numpy as np

from graphkt.prerequisites.skill_answers import ScoredEdges, SkillAnswers, multiply_transposed

_GROUP_COUNT = 20  # students are resampled in groups, whose counts are computed once
_RIDGE = 1.0
_SUCCESS_EXPONENT = 3.0
_PRIOR_STUDENTS = 5  # shrinks a success rate towards that of all students of the skill
_MIN_SCORE = 0.02  # a resample selects the edges above it
_MAX_CANDIDATES = 10  # for each skill


def score_by_co_practice(answers: SkillAnswers, resample_count: int, seed: int) -> ScoredEdges:
    """Return the best candidates for each skill's prerequisites. The edges have no cycle."""
    log, practised = answers.log, answers.practised.tocsr()
    correct_counts = answers.sum_by_student_and_skill(log.correct.astype(float))
    success = correct_counts * answers.answer_counts.power(-1)
    groups = np.array_split(log.permute_students(seed), _GROUP_COUNT)
    sizes = np.array([len(group) for group in groups])
    sums = np.empty((_GROUP_COUNT, 2, answers.skill_count, answers.skill_count), np.float32)
    for index, group in enumerate(groups):
        sums[index] = [
            multiply_transposed(m[group], practised[group]) for m in (practised, success)
        ]

    def score_groups(weights: np.ndarray) -> np.ndarray:
        counts, successes = np.tensordot(weights.astype(np.float32), sums, 1)
        return compute_scores(counts, successes, int(weights @ sizes))

    scores = score_groups(np.ones(_GROUP_COUNT))
    is_best = np.zeros(scores.shape, bool)
    np.put_along_axis(is_best, np.argsort(-scores, 0, kind="stable")[:_MAX_CANDIDATES], True, 0)
    edges = np.nonzero(is_best & (scores > 0))
    probabilities = np.full(_GROUP_COUNT, 1 / _GROUP_COUNT)
    resamples = np.random.default_rng(seed).multinomial(_GROUP_COUNT, probabilities, resample_count)
    is_selected = [score_groups(weights)[edges] > _MIN_SCORE for weights in resamples]
    return ScoredEdges(edges[0], edges[1], scores[edges], np.mean(is_selected, axis=0))


def compute_scores(counts: np.ndarray, successes: np.ndarray, student_count: int) -> np.ndarray:
    """Return the score of each edge from a row's skill to a column's.

    `counts[a, b]` students practised both skills, and their fractions of correct answers to `a`
    sum to `successes[a, b]`.
    """
    totals = np.maximum(counts.diagonal(), 1)
    fractions = totals / student_count
    # The fraction of the students of b who practised a, on a scale from chance (0) to all (1).
    inclusion = (counts / totals - fractions[:, None]) / np.maximum(1 - fractions, 1e-6)[:, None]
    dropout = 1 - totals / totals[:, None]
    rates = (successes.diagonal() / totals)[:, None]
    surplus = successes - rates * counts
    success_gap = surplus / (counts + _PRIOR_STUDENTS)
    success_gap += surplus / (totals[:, None] - counts + _PRIOR_STUDENTS)
    covariance = counts / student_count - np.outer(fractions, fractions)
    scores = _compute_partial_correlations(covariance).clip(0) * inclusion.clip(0) ** 2
    scores *= np.sqrt(dropout.clip(0)) * np.exp(_SUCCESS_EXPONENT * success_gap)
    # A candidate is discounted by its ratio to the skill's best one.
    return np.asarray(scores**2 / np.maximum(scores.max(axis=0), 1e-9))


def _compute_partial_correlations(covariance: np.ndarray) -> np.ndarray:
    std = np.sqrt(np.maximum(covariance.diagonal(), 1e-6))
    correlation = covariance / std / std[:, None]
    np.fill_diagonal(correlation, 1 + _RIDGE)
    precision = np.linalg.inv(correlation)
    scale = np.sqrt(precision.diagonal())
    return np.asarray(-precision / scale / scale[:, None])
