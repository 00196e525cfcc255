"""Automatic relevance determination: prior variances of a Rasch model's groups of effects."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from graphkt.solvers.irt.rasch import RaschFit, RidgeSolver

# Candidates for the variance of difficulties, in squared logits, that a group explains.
_EXPLAINED_VARIANCES = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_MIN_GAIN = 1.0  # in log marginal likelihood; a group that gains less is left out
_ROUNDS = 2
_CONJUGATE_STEPS = 40


def select_prior_variances(
    fit: RaschFit,
    design: sparse.csr_array,
    prior_precision: np.ndarray,
    questions: np.ndarray,
    candidates: np.ndarray,
    groups: Sequence[slice],
) -> list[float]:
    """Return each group's variance by marginal likelihood, or 0 if it adds nothing to `design`.

    `fit` was made with `design` and `prior_precision`. `candidates` is `[questions, effects]` for
    `questions`, which must have answers, and `groups` are slices of its columns.
    """
    design = design[questions]
    precision, weighted_mode = fit.sums[:, questions]
    # Integrate out the design's effects, by regressing every column on them.
    columns = np.column_stack([candidates, weighted_mode / precision])
    sums = np.array(np.broadcast_arrays(precision[:, None], precision[:, None] * columns))
    start = np.zeros((design.shape[1], columns.shape[1]), np.float32)
    ridge = RidgeSolver(design, prior_precision)
    solution = ridge.solve(sums, fit.variance, start, _CONJUGATE_STEPS)
    residuals = columns - design @ solution.effects
    weights = solution.reliability / fit.variance
    products = residuals.T @ (weights * residuals)
    products += solution.effects.T @ (prior_precision[:, None] * solution.effects)
    hessian, gradient = products[:-1, :-1], products[:-1, -1]

    def compute_log_evidence(variances: np.ndarray) -> float:
        used = np.flatnonzero(variances)
        std = np.sqrt(variances[used])
        matrix = np.eye(len(used)) + np.outer(std, std) * hessian[np.ix_(used, used)]
        scaled = std * gradient[used]
        return float(scaled @ np.linalg.solve(matrix, scaled) - np.linalg.slogdet(matrix)[1]) / 2

    variances = np.zeros(candidates.shape[1])
    for group in _ROUNDS * list(groups):
        total_variance = candidates[:, group].var(axis=0).sum()
        scores = {}
        for explained in _EXPLAINED_VARIANCES if total_variance else ():
            variances[group] = variance = explained / total_variance
            scores[variance] = compute_log_evidence(variances) - _MIN_GAIN * (explained > 0)
        variances[group] = max(scores, key=scores.__getitem__, default=0)
    return [float(variances[group.start]) for group in groups]
