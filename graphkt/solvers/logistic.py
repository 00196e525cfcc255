"""Penalised logistic regression, with a prior that a later fit can start from."""

import numpy as np
from scipy.optimize import lsq_linear
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from graphkt.solvers.laplace import Gaussian
from graphkt.solvers.preconditioning import build_block_preconditioner

_MIN_PRECISION = 1e-6  # the intercept's prior precision; it keeps a fit on one class finite
_BERNOULLI_VARIANCE = 0.25
_MAX_STEPS = 50
_MIN_STEP_SIZE = 1e-4
_TOLERANCE = 1e-8  # of the loss, for each row
_BLOCK_ROWS = 1 << 14
# Above both thresholds, the block preconditioner saves more than it costs.
_MANY_ITERATIONS = 30
_MANY_ENTRIES = 1_000_000


def build_flat_prior(width: int, l2: float, pseudo_count: int = 0) -> np.ndarray:
    """Return `[2, width + 1]`: the mean and precision of each weight, then of the intercept.

    The intercept's precision equals the information of `pseudo_count` answers at probability 0.5.
    """
    intercept_precision = _MIN_PRECISION + pseudo_count * _BERNOULLI_VARIANCE
    precision = np.append(np.full(width, max(l2, _MIN_PRECISION)), intercept_precision)
    return np.array([np.zeros(width + 1), precision])


def fit_logistic(
    x: np.ndarray | csr_array, correct: np.ndarray, prior: np.ndarray | Gaussian
) -> np.ndarray:
    """Return the posterior's mode and the diagonal of its precision, by Newton's method.

    `prior` is as from `build_flat_prior` or, for a dense `x`, a `Gaussian` with a full matrix.
    """
    mean, precision = prior
    if precision.ndim == 1:
        precision = diags_array(precision)
    squares = x * x if isinstance(x, np.ndarray) else x.power(2)
    is_ill_conditioned = False

    def forward(vector: np.ndarray) -> np.ndarray:
        return np.asarray(x @ vector[:-1].astype(x.dtype) + vector[-1])

    def backward(vector: np.ndarray, matrix: np.ndarray | csr_array = x) -> np.ndarray:
        return np.append(matrix.T @ vector.astype(x.dtype), vector.sum())

    def compute_loss(logits: np.ndarray, weights: np.ndarray) -> float:
        penalty = (weights - mean) @ (precision @ (weights - mean)) / 2
        return float(np.sum(np.logaddexp(0, logits) - correct * logits) + penalty)

    def solve_newton_step(
        gradient: np.ndarray, variance: np.ndarray, curvature: np.ndarray
    ) -> np.ndarray:
        nonlocal is_ill_conditioned
        if isinstance(x, np.ndarray):
            return np.linalg.solve(_compute_dense_hessian(x, variance) + precision, gradient)
        shape = (len(mean), len(mean))
        hessian = LinearOperator(
            shape, lambda v: backward(variance * forward(v)) + precision @ v, dtype=float
        )
        if is_ill_conditioned:
            inverse = build_block_preconditioner(x, variance, curvature, precision.diagonal())
            preconditioner = LinearOperator(shape, inverse, dtype=float)
        else:
            diagonal = curvature + precision.diagonal()
            preconditioner = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
        iterations: list[np.ndarray] = []
        step, _ = cg(
            hessian, gradient, rtol=0.03, maxiter=100, M=preconditioner, callback=iterations.append
        )
        is_ill_conditioned |= len(iterations) > _MANY_ITERATIONS and x.nnz > _MANY_ENTRIES
        return step

    weights = mean
    logits = forward(weights)
    current_loss = compute_loss(logits, weights)
    for _ in range(_MAX_STEPS):
        probability = expit(logits)
        variance = probability * (1 - probability)
        gradient = backward(probability - correct) + precision @ (weights - mean)
        curvature = backward(variance, squares)
        step = solve_newton_step(gradient, variance, curvature)
        change = forward(step)
        previous_loss = current_loss
        step_size = 1.0
        while True:
            current_loss = compute_loss(logits - step_size * change, weights - step_size * step)
            if not current_loss > previous_loss or step_size <= _MIN_STEP_SIZE:
                break
            step_size /= 2
        weights = weights - step_size * step
        logits = logits - step_size * change
        if previous_loss - current_loss < _TOLERANCE * len(correct):
            break
    return np.array([weights, curvature + precision.diagonal()])


def fit_logistic_posterior(
    x: np.ndarray, correct: np.ndarray, prior: Gaussian, nonpositive_count: int = 0
) -> Gaussian:
    """Return the posterior with full precision, so that sequential fits approach a joint one.

    Its mean is the most probable point at which the weights of the last `nonpositive_count` columns
    of `x` are at most 0.
    """
    weights, _ = fit_logistic(x, correct, prior)
    probability = expit(x @ weights[:-1].astype(x.dtype) + weights[-1])
    precision = prior.precision + _compute_dense_hessian(x, probability * (1 - probability))
    upper_bounds = np.full(len(weights), np.inf)
    upper_bounds[x.shape[1] - nonpositive_count : -1] = 0
    if (weights > upper_bounds).any():
        values, vectors = np.linalg.eigh(precision)
        root = (vectors * np.sqrt(values.clip(0))).T
        weights = lsq_linear(root, root @ weights, (-np.inf, upper_bounds), method="bvls").x
    return Gaussian(np.minimum(weights, upper_bounds), precision)


def _compute_dense_hessian(x: np.ndarray, variance: np.ndarray) -> np.ndarray:
    hessian = np.zeros((x.shape[1] + 1, x.shape[1] + 1))
    for start in range(0, len(x), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        with_intercept = np.pad(x[rows], ((0, 0), (0, 1)), constant_values=1)
        block = with_intercept * np.sqrt(variance[rows, None])
        hessian += block.T @ block
    return hessian
