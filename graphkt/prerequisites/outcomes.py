"""Prerequisites from order and outcomes.

An edge is a score test of whether students who know less of one skill than of another do worse on
the other, beyond what their abilities and the usual transfer between similar skills explain.
"""

from itertools import chain

import numpy as np
from scipy import special

from graphkt.prerequisites.knowledge import PRIOR_WEIGHT, KnowledgeTrace
from graphkt.prerequisites.regression import RIDGE, SkillRegression, build_regression, project_out
from graphkt.prerequisites.skill_answers import ScoredEdges, SkillAnswers, multiply_transposed

# Each skill is tested against its most similar ones. The minimum serves a course of one topic, in
# which general ability explains all similarity.
_MIN_SIMILAR_SKILLS, _MAX_SIMILAR_SKILLS = 3, 12
_MIN_SIMILARITY_Z = 1.0  # of those beyond the minimum
_MIN_COVARIANCE = 1e-3
_POOLED_SKILL_COUNT = 40  # the most practised skills, on which the slope of transfer is fitted
_TRANSFER_ITERATIONS = 2
_SUSPECTED_Z = 1.5  # an edge above it is controlled for when the slope of transfer is fitted
_CONDITIONING_Z = 2.0  # an edge above it is controlled for in the tests of weaker edges
_FALSE_DISCOVERY_RATE = 0.15


def score_by_outcomes(answers: SkillAnswers, resample_count: int, seed: int) -> ScoredEdges:
    """Return each candidate edge's z statistic and stability. The edges may have cycles."""
    trace = KnowledgeTrace(answers)
    similarity = _estimate_similarity(trace)
    student_rank = np.argsort(answers.log.permute_students(seed))
    draws = np.random.default_rng(seed).poisson(1, (len(student_rank), resample_count))
    # Column 0 is the log itself, and the others are Poisson bootstrap resamples.
    weights = np.insert(draws.astype(np.float32), 0, 1, axis=1)[student_rank]
    skills = np.argsort(-np.diff(answers.rows_by_skill.indptr), kind="stable")
    regressions = (build_regression(trace, s, similarity[s], student_rank) for s in skills)
    pooled = [next(regressions) for _ in skills[:_POOLED_SKILL_COUNT]]
    transfer_slope = _fit_transfer_slope(pooled)
    candidates, statistics = [], []
    for regression in chain(pooled, regressions):
        influence = _compute_influence(regression, transfer_slope)
        candidates.append(regression.candidates)
        statistics.append(influence @ weights[regression.students])
    z = np.concatenate(statistics)
    stability = np.mean(z[:, 1:] > find_threshold(z[:, 0], _FALSE_DISCOVERY_RATE), axis=1)
    dependents = skills.repeat([len(indices) for indices in candidates])
    return ScoredEdges(np.concatenate(candidates), dependents, z[:, 0], stability)


def find_threshold(z: np.ndarray, false_discovery_rate: float) -> float:
    """Return the one-sided Benjamini-Hochberg threshold of `z`; Bonferroni's if none passes."""
    bounds = -special.ndtri(false_discovery_rate * np.arange(1, len(z) + 1) / max(len(z), 1))
    return float(bounds[np.sort(z)[::-1] > bounds].min(initial=bounds.max(initial=0)))


def _estimate_similarity(trace: KnowledgeTrace) -> np.ndarray:
    """Return, in each skill's row, the covariance of students' abilities on it and on its most
    similar skills, given their general ability. The other entries are 0."""
    answers, weight = trace.answers, trace.weight
    totals = np.bincount(answers.student, weight * trace.residual)
    ability = totals / (np.bincount(answers.student, weight) + PRIOR_WEIGHT)
    sums = answers.sum_by_student_and_skill(weight * (trace.residual - ability[answers.student]))
    weights = answers.sum_by_student_and_skill(weight)
    variance = weights.copy()
    variance.data = 1 / (weights.data + PRIOR_WEIGHT)
    estimates, reliability = sums * variance, weights * variance
    products, squares, counts = (
        multiply_transposed(matrix, matrix)
        for matrix in (estimates, estimates.power(2), reliability)
    )
    z = products / np.sqrt(squares + RIDGE)
    np.fill_diagonal(z, -np.inf)
    rank = np.argsort(np.argsort(-z, axis=1, kind="stable"), axis=1)
    limit = np.where(z > _MIN_SIMILARITY_Z, _MAX_SIMILAR_SKILLS, _MIN_SIMILAR_SKILLS)
    covariance = np.maximum(products / (counts + 1), _MIN_COVARIANCE)
    return np.where((rank < limit) & np.isfinite(z), covariance, 0)


def _fit_transfer_slope(regressions: list[SkillRegression]) -> float:
    """Return the pooled slope of `transfer`, controlling for the edges that would inflate it."""
    slope = 0.0
    transfers = [regression.transfer for regression in regressions]
    for iteration in range(1 + _TRANSFER_ITERATIONS):
        for index, regression in enumerate(regressions if iteration else ()):
            is_suspected = _compute_influence(regression, slope).sum(axis=1) > _SUSPECTED_Z
            transfers[index] = project_out(regression.transfer, regression.features[is_suspected])
        moment = sum(x @ r.response for x, r in zip(transfers, regressions, strict=True))
        slope = max(float(moment / (sum(x @ x for x in transfers) + RIDGE)), 0.0)
    return slope


def _compute_influence(regression: SkillRegression, transfer_slope: float) -> np.ndarray:
    """Return each student's term of each candidate's z statistic, as `[candidates, students]`.

    Candidates are selected forward, and standard errors are clustered by student.
    """
    response = regression.response - transfer_slope * regression.transfer
    features, remaining = regression.features, np.arange(len(regression.candidates))
    influence = np.zeros((len(remaining), len(regression.students)))
    while len(remaining):
        terms = np.add.reduceat(features * response, regression.student_starts, axis=1)
        terms /= np.sqrt(np.sum(terms**2, axis=1, keepdims=True) + RIDGE)
        influence[remaining] = terms
        best = terms.sum(axis=1).argmax()
        if terms[best].sum() < _CONDITIONING_Z:
            break
        response = project_out(response, features[[best]])
        features = project_out(np.delete(features, best, axis=0), features[[best]])
        remaining = np.delete(remaining, best)
    return influence
