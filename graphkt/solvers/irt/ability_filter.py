"""A normal posterior of one ability, updated by moment matching after each answer."""

import numpy as np

from graphkt.solvers.irt.two_pl import (
    INTERCEPT,
    SLOPE,
    build_normal_quadrature,
    compute_probability,
)
from graphkt.utils.jit import compiled

PRIOR = (0.0, 1.0)  # mean and standard deviation
_NODES, _WEIGHTS = build_normal_quadrature(15)


@compiled(fastmath=True)
def update_ability(
    mean: float, std: float, slope: float, intercept: float, correct: bool
) -> tuple[float, float]:
    """Return the posterior mean and standard deviation after one answer."""
    sign = 1 if correct else -1
    total = weighted_sum = weighted_squares = 0.0
    for k, node in enumerate(_NODES):
        weight = _WEIGHTS[k] * compute_probability(
            sign * slope, sign * intercept, mean + std * node
        )
        total += weight
        weighted_sum += weight * node
        weighted_squares += weight * node * node
    shift = weighted_sum / total
    return mean + std * shift, std * np.sqrt(weighted_squares / total - shift * shift)


@compiled(fastmath=True)
def _compute_expected_probability(mean: float, std: float, slope: float, intercept: float) -> float:
    total = 0.0
    for k, node in enumerate(_NODES):
        total += _WEIGHTS[k] * compute_probability(slope, intercept, mean + std * node)
    return min(total, 1.0)


@compiled()
def filter_ability(
    offsets: np.ndarray,
    horizon: np.ndarray,
    question: np.ndarray,
    correct: np.ndarray,
    parameters: np.ndarray,
    start: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's probability at its horizon, and each student's final mean and std."""
    probabilities = np.empty(len(question))
    posteriors = np.empty((len(offsets) - 1, 2))
    for student in range(len(posteriors)):
        latest = visible = start
        for row in range(offsets[student], offsets[student + 1]):
            slope = parameters[question[row], SLOPE]
            intercept = parameters[question[row], INTERCEPT]
            if horizon[row] == row:
                visible = latest
            probabilities[row] = _compute_expected_probability(*visible, slope, intercept)
            if correct[row] >= 0:  # it has a label
                latest = update_ability(*latest, slope, intercept, correct[row] == 1)
        posteriors[student] = latest
    return probabilities, posteriors
