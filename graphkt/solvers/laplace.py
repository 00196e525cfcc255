"""Fisher scoring of a few parameters of any function that returns logits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

_MAX_ITERATIONS = 8
_FINITE_DIFFERENCE = 1e-4
_MAX_STEP = 1.5
_MAX_HALVINGS = 4
_TOLERANCE = 1.0  # in log likelihood


class Gaussian(NamedTuple):
    """A normal distribution of the parameters."""

    mean: np.ndarray
    precision: np.ndarray


def fit_posterior(
    compute_logits: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, prior: Gaussian
) -> Gaussian:
    """Return the Laplace approximation of the posterior, with finite-difference derivatives."""

    def compute_loss(values: np.ndarray, logits: np.ndarray) -> float:
        deviation = values - prior.mean
        penalty = deviation @ prior.precision @ deviation / 2
        return float(np.sum(np.logaddexp(0, logits) - labels * logits) + penalty)

    values = prior.mean
    logits = compute_logits(values)
    loss = compute_loss(values, logits)
    for _ in range(_MAX_ITERATIONS):
        perturbed = values + _FINITE_DIFFERENCE * np.eye(len(values))
        jacobian = (np.array([*map(compute_logits, perturbed)]) - logits) / _FINITE_DIFFERENCE
        probability = expit(logits)
        precision = prior.precision + (jacobian * (probability * (1 - probability))) @ jacobian.T
        gradient = jacobian @ (labels - probability) - prior.precision @ (values - prior.mean)
        step = np.linalg.solve(precision, gradient)
        step /= max(np.abs(step).max() / _MAX_STEP, 1)
        for _ in range(_MAX_HALVINGS):
            candidate_logits = compute_logits(values + step)
            if (gain := loss - compute_loss(values + step, candidate_logits)) > 0:
                values, logits, loss = values + step, candidate_logits, loss - gain
                break
            step /= 2
        if not gain > _TOLERANCE:
            break
    return Gaussian(values, precision)
