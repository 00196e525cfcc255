"""Two-parameter item response theory, by marginal maximum a posteriori estimation with EM.

logit = slope(question) * ability + intercept(question), with standard normal abilities. Slopes are
shrunk towards their mean, and intercepts towards the mean of their skills' intercepts. Abilities
are integrated out by Gauss-Hermite quadrature around each student's mode.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphkt.solvers.irt.rasch import RidgeSolver
from graphkt.utils.jit import compiled

SLOPE, INTERCEPT = 0, 1
MIN_SLOPE = 0.2  # below this, a question's difficulty, -intercept / slope, is meaningless
_START = (1.0, 0.0)
_PRIOR_VARIANCES = (0.1, 0.5)  # of slopes and intercepts, around their prior means
_PRIOR_QUESTIONS = 5  # the weight of `_PRIOR_VARIANCES`, as a pseudo-count of questions
_PRIOR_STUDENTS = 10  # pseudo-count of students with standard normal abilities
_MEAN_SLOPE_PRECISION = 4.0
_MEAN_INTERCEPT_PRECISION = 0.25
_SKILL_PRECISION = 2.0
_MAX_ITERATIONS = 100
_TOLERANCE = 2e-3
_MAX_STEP = 1.0
_LIMITS = np.array([8.0, 20.0])  # a few students cannot constrain the scale of many questions
_MAX_LOGIT = 30.0
_TINY = 1e-12
_MAX_MODE_STEPS = 20
_MODE_TOLERANCE = 0.1  # in standard errors; the quadrature corrects the remainder


def build_normal_quadrature(node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights for an expectation under the standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    return nodes, weights / weights.sum()


_NODES, _WEIGHTS = build_normal_quadrature(5)


class TwoPLResponses(NamedTuple):
    """Student s has the rows `offsets[s]:offsets[s + 1]`."""

    offsets: np.ndarray
    question: np.ndarray
    correct: np.ndarray
    is_target: np.ndarray  # by row; the other rows inform only the student's ability


class Likelihood(NamedTuple):
    """A normal approximation to the likelihood of each question's slope and intercept."""

    information: np.ndarray  # [questions, 2, 2]
    weighted_mode: np.ndarray  # [questions, 2]: the information times the mode


class TwoPLFit(NamedTuple):
    parameters: np.ndarray  # [questions, 2]: slope and intercept
    std: np.ndarray  # of each parameter, conditional on the abilities
    by_skill: np.ndarray  # [skills, 2]: the prior mean of a new question
    likelihood: Likelihood


def calibrate(
    responses: TwoPLResponses,
    tags: sparse.csr_array,
    *,
    slope_variance: float | None = None,
    intercept_variance: float | None = None,
    min_slope: float = MIN_SLOPE,
    previous_fit: tuple[np.ndarray, Likelihood] | None = None,
) -> TwoPLFit:
    """Fit the questions' parameters.

    Args:
        tags: Questions by skills, with at least one skill for each question.
        slope_variance, intercept_variance: Of the priors. By default they are estimated.
        previous_fit: The parameters and likelihood to continue from, for the first questions.
    """
    question_count = tags.shape[0]
    prior = _Prior(tags, slope_variance, intercept_variance)
    parameters = np.tile(_START, (question_count, 1))
    previous = Likelihood(np.zeros((question_count, 2, 2)), np.zeros((question_count, 2)))
    if previous_fit is not None:
        previous_parameters, likelihood = previous_fit
        parameters[: len(previous_parameters)] = previous_parameters
        previous.information[: len(previous_parameters)] = likelihood.information
        previous.weighted_mode[: len(previous_parameters)] = likelihood.weighted_mode
    ability = np.zeros(len(responses.offsets) - 1)
    for _ in range(_MAX_ITERATIONS):
        information, gradient, variance = _run_e_step(responses, parameters, ability)
        weighted_mode = _multiply_batch(information, parameters) + gradient + previous.weighted_mode
        likelihood = Likelihood(information + previous.information, weighted_mode)
        mode, std = prior.update_posterior(likelihood, parameters)
        updated = parameters + np.clip(mode - parameters, -_MAX_STEP, _MAX_STEP)
        if previous_fit is None:  # otherwise the previous answers fix the scale
            _standardize_scale(updated, ability, variance)
        updated[:, SLOPE] = np.maximum(updated[:, SLOPE], min_slope)
        updated.clip(-_LIMITS, _LIMITS, out=updated)
        change = np.abs(updated - parameters).max()
        parameters = updated
        if change < _TOLERANCE:
            break
    by_skill = prior.get_skill_means()
    by_skill[:, SLOPE] = np.maximum(by_skill[:, SLOPE], min_slope)
    return TwoPLFit(parameters, std, by_skill, likelihood)


def compute_difficulty(parameters: np.ndarray) -> np.ndarray:
    """Return the ability at which the probability is 0.5. Higher is harder for any slope."""
    return -parameters[:, INTERCEPT] / np.maximum(np.abs(parameters[:, SLOPE]), MIN_SLOPE)


def _multiply_batch(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("qij,qj->qi", matrices, vectors)


def _standardize_scale(parameters: np.ndarray, ability: np.ndarray, variance: np.ndarray) -> None:
    """Rescale in place so that abilities are standard; plain EM converges to that slowly."""
    student_count = len(ability) + _PRIOR_STUDENTS
    mean = ability.sum() / student_count
    std = np.sqrt((np.sum((ability - mean) ** 2 + variance) + _PRIOR_STUDENTS) / student_count)
    parameters[:, INTERCEPT] += parameters[:, SLOPE] * mean
    parameters[:, SLOPE] *= std
    ability[:] = (ability - mean) / std


class _Prior:
    """The hierarchical prior of each question, which is estimated from all questions."""

    def __init__(self, tags: sparse.csr_array, *fixed_variances: float | None) -> None:
        question_count, skill_count = tags.shape
        skill_weights = sparse.diags_array(1 / tags.sum(axis=1)) @ tags
        design = sparse.hstack(
            [np.ones((question_count, 1), np.float32), skill_weights], format="csr"
        )
        precision = np.append(_MEAN_INTERCEPT_PRECISION, np.full(skill_count, _SKILL_PRECISION))
        self.ridge = RidgeSolver(sparse.csr_array(design), precision)
        self.effects = np.zeros((1 + skill_count, 1))
        self.slope = _START[SLOPE]
        fixed = np.array(fixed_variances, float)
        self.is_estimated = np.isnan(fixed)
        self.variances = np.where(self.is_estimated, _PRIOR_VARIANCES, fixed)

    def get_skill_means(self) -> np.ndarray:
        intercepts = self.effects[0, 0] + self.effects[1:, 0]
        return np.column_stack([np.full_like(intercepts, self.slope), intercepts])

    def update_posterior(
        self, likelihood: Likelihood, parameters: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Update the prior by one step. Return each question's mode and standard deviations."""
        expected = self._fit_means(likelihood, parameters)
        covariance = _invert_batch(likelihood.information + np.diag(1 / self.variances))
        mode = _multiply_batch(covariance, likelihood.weighted_mode + expected / self.variances)
        posterior_variances = covariance.diagonal(axis1=1, axis2=2)
        # MacKay's update.
        reliability = np.sum(1 - posterior_variances / self.variances, axis=0)
        prior_squares = np.multiply(_PRIOR_VARIANCES, _PRIOR_QUESTIONS)
        squares = np.sum((mode - expected) ** 2, axis=0) + prior_squares
        estimates = squares / (reliability + _PRIOR_QUESTIONS)
        self.variances = np.where(self.is_estimated, estimates, self.variances)
        return mode, np.sqrt(posterior_variances)

    def _fit_means(self, likelihood: Likelihood, parameters: np.ndarray) -> np.ndarray:
        """Fit the mean slope given the intercepts, and the skills' effects given the slopes."""
        precision = likelihood.information.diagonal(axis1=1, axis2=2)
        coupling = likelihood.information[:, SLOPE, INTERCEPT, None]
        weighted_mode = likelihood.weighted_mode - coupling * parameters[:, ::-1]
        sums = np.stack([precision, weighted_mode])
        slopes, intercepts = sums[:, :, SLOPE], sums[:, :, INTERCEPT, None]
        weight, target = np.sum(slopes / (1 + self.variances[SLOPE] * slopes[0]), axis=1)
        target += _MEAN_SLOPE_PRECISION * _START[SLOPE]
        self.slope = target / (weight + _MEAN_SLOPE_PRECISION)
        self.effects = self.ridge.solve(intercepts, self.variances[INTERCEPT], self.effects).effects
        return np.column_stack(
            [np.full(len(parameters), self.slope), self.ridge.design @ self.effects]
        )


def _invert_batch(matrices: np.ndarray) -> np.ndarray:
    """Invert symmetric 2 by 2 `matrices`; LAPACK's calls would cost more than the arithmetic."""
    determinant = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] ** 2
    adjugate = matrices[:, ::-1, ::-1] * np.array([[1, -1], [-1, 1]])
    return adjugate / determinant[:, None, None]


@compiled(fastmath=True)
def compute_probability(slope: float, intercept: float, ability: float) -> float:
    return float(1 / (1 + np.exp(min(-slope * ability - intercept, _MAX_LOGIT))))


@compiled(fastmath=True)
def _run_e_step(
    responses: TwoPLResponses, parameters: np.ndarray, ability: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the E step: each question's information and gradient, and each ability's variance.

    `ability` holds the initial guess of each student's mode, and is set to the posterior mean.
    """
    offsets, question, correct, is_target = responses
    information = np.zeros((len(parameters), 2, 2))
    gradient = np.zeros((len(parameters), 2))
    variance = np.empty(len(ability))
    max_length = 0
    for student in range(len(ability)):
        max_length = max(max_length, offsets[student + 1] - offsets[student])
    probabilities = np.empty((max_length, len(_NODES)))
    for student in range(len(ability)):
        rows = slice(offsets[student], offsets[student + 1])
        student_questions, labels = question[rows], correct[rows]
        mode, std = _find_mode(student_questions, labels, parameters, ability[student])
        nodes = mode + std * _NODES
        weights = _WEIGHTS * np.exp((_NODES**2 - nodes**2) / 2)
        for row, q in enumerate(student_questions):
            total = 0.0
            for k, node in enumerate(nodes):
                p = compute_probability(parameters[q, SLOPE], parameters[q, INTERCEPT], node)
                probabilities[row, k] = p
                weights[k] *= (p if labels[row] else 1 - p) + _TINY
                total += weights[k]
            weights *= 1 / total
        ability[student] = np.sum(weights * nodes)
        variance[student] = np.sum(weights * (nodes - ability[student]) ** 2)
        for row, q in enumerate(student_questions):
            if not is_target[offsets[student] + row]:
                continue
            for k, node in enumerate(nodes):
                p = probabilities[row, k]
                residual = weights[k] * (labels[row] - p)
                curvature = weights[k] * p * (1 - p)
                gradient[q, SLOPE] += residual * node
                gradient[q, INTERCEPT] += residual
                information[q, SLOPE, SLOPE] += curvature * node * node
                information[q, SLOPE, INTERCEPT] += curvature * node
                information[q, INTERCEPT, INTERCEPT] += curvature
    for q in range(len(parameters)):
        information[q, INTERCEPT, SLOPE] = information[q, SLOPE, INTERCEPT]
    return information, gradient, variance


@compiled(fastmath=True)
def _find_mode(
    question: np.ndarray, correct: np.ndarray, parameters: np.ndarray, ability: float
) -> tuple[float, float]:
    """Return one student's MAP ability and its standard error, by Newton's method."""
    for iteration in range(_MAX_MODE_STEPS):
        gradient = -ability
        hessian = 1.0
        for row, q in enumerate(question):
            slope = parameters[q, SLOPE]
            p = compute_probability(slope, parameters[q, INTERCEPT], ability)
            gradient += slope * (correct[row] - p)
            hessian += slope * slope * p * (1 - p)
        step = gradient / hessian
        limit = _MAX_STEP / np.sqrt(1 + iteration)  # shrinks, so that steps cannot cycle
        ability += min(max(step, -limit), limit)
        if abs(step) * np.sqrt(hessian) < _MODE_TOLERANCE:
            break
    return ability, 1 / np.sqrt(hessian)
