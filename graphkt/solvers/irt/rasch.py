"""A ridge-penalized Rasch model, with a fit that leaves out each fold of students.

logit = ability(student) + ability(student, skill set) - difficulty(question), and a difficulty is
shrunk towards `design @ effects`. The answers affect the difficulties only through two sums for
each question, so a fold is left out by subtracting its sums.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphkt.solvers.threaded_matrix import ThreadedMatrix
from graphkt.utils.jit import compiled

FOLD_COUNT = 16
ABILITY_VARIANCE = 0.8
SET_ABILITY_VARIANCE = 0.3
_PASSES = 6
_CONJUGATE_STEPS = 10
_NEWTON_STEPS = 4
_MAX_NEWTON_STEP = 1.5
PRIOR_VARIANCE = 0.5  # of difficulties around `design @ effects`
_PRIOR_QUESTIONS = 20  # the weight of `PRIOR_VARIANCE`, as a pseudo-count of questions
_TINY = 1e-20


class RaschResponses(NamedTuple):
    """Student s is in `fold[s]`, and has the rows `offsets[s]:offsets[s + 1]`.

    The rows before `starts[s]` are used only to estimate the student's ability.
    """

    offsets: np.ndarray
    starts: np.ndarray
    fold: np.ndarray
    question: np.ndarray
    correct: np.ndarray
    skill_set: np.ndarray  # by question
    abilities: np.ndarray  # by row; if empty, they are estimated


class DifficultyPosterior(NamedTuple):
    """Normal posteriors of difficulties: `[questions]`, or `[folds, questions]`."""

    mean: np.ndarray
    std: np.ndarray


class WarmStart(NamedTuple):
    """Each question's state before the fit."""

    difficulty: np.ndarray  # the initial value
    sums: np.ndarray  # [2, questions]: `compute_likelihood` of previous answers
    shift: np.ndarray  # added to the prior mean


class RidgeSolution(NamedTuple):
    """Each array has a column for each problem that was solved."""

    effects: np.ndarray
    difficulty: np.ndarray
    reliability: np.ndarray  # from 0 to 1: the weight of a question's answers against its prior


class RaschFit(NamedTuple):
    full: DifficultyPosterior
    effects: np.ndarray
    variance: float  # of difficulties around `design @ effects`
    without_fold: DifficultyPosterior
    effects_without_fold: np.ndarray  # [effects, folds]
    sums: np.ndarray  # [2, questions]: the likelihood of all folds and previous answers


def fit_rasch(
    responses: RaschResponses,
    design: sparse.csr_array,
    prior_precision: np.ndarray,
    warm_start: WarmStart,
) -> RaschFit:
    """Fit the model. `design` is questions by effects, each with a zero-mean normal prior."""
    ridge = RidgeSolver(design, prior_precision)
    difficulty = warm_start.difficulty.astype(float)
    effects = np.zeros((design.shape[1], 1), np.float32)
    next_variance = PRIOR_VARIANCE
    for _ in range(_PASSES):
        variance = next_variance
        by_fold = compute_likelihood(responses, difficulty)
        total = warm_start.sums + by_fold.sum(axis=1)
        sums = shift_likelihood(total, warm_start.shift)[:, :, None]
        effects, fitted, reliability = ridge.solve(sums, variance, effects)
        difficulty = fitted[:, 0] + warm_start.shift.astype(float)
        # MacKay's update.
        squares = np.sum((fitted - ridge.design @ effects) ** 2) + PRIOR_VARIANCE * _PRIOR_QUESTIONS
        next_variance = float(squares) / float(reliability.sum() + _PRIOR_QUESTIONS)
    sums = shift_likelihood(total[:, None] - by_fold, warm_start.shift).transpose(0, 2, 1)
    folds = ridge.solve(sums, variance, effects.repeat(FOLD_COUNT, 1), 2 * _CONJUGATE_STEPS)
    std = np.sqrt(variance * (1 - reliability[:, 0]))
    full = DifficultyPosterior(difficulty.astype(np.float32), std)
    fold_std = np.sqrt(variance * (1 - folds.reliability.T))
    without_fold = DifficultyPosterior(folds.difficulty.T + warm_start.shift, fold_std)
    return RaschFit(full, effects[:, 0], variance, without_fold, folds.effects, total)


def shift_likelihood(sums: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return the likelihood `sums` in terms of the difficulties minus `shift`."""
    precision, weighted_mode = sums
    return np.array([precision, weighted_mode - precision * shift])


class RidgeSolver:
    """Preconditioned conjugate gradients for the effects, on several problems at once."""

    def __init__(self, design: sparse.csr_array, prior_precision: np.ndarray) -> None:
        transposed = design.T.tocsr()
        self.design, self.transposed = ThreadedMatrix(design), ThreadedMatrix(transposed)
        self.squares = ThreadedMatrix(transposed.power(2))
        self.prior = prior_precision[:, None]

    def solve(
        self,
        sums: np.ndarray,
        variance: float,
        effects: np.ndarray,
        step_count: int = _CONJUGATE_STEPS,
    ) -> RidgeSolution:
        """Iterate from `effects`. `sums` is a likelihood of shape `[2, questions, problems]`."""
        # Each question's own deviation, of this variance, is integrated out.
        weight, target = np.ascontiguousarray(sums / (1 + variance * sums[0]), np.float32)
        preconditioner = 1 / (self.squares @ weight + self.prior)
        errors = target - weight * (self.design @ effects)
        residual = self.transposed @ errors - self.prior * effects
        direction = preconditioner * residual
        norm = (residual * direction).sum(axis=0)
        for _ in range(step_count):
            image = self.transposed @ (weight * (self.design @ direction)) + self.prior * direction
            step = norm / ((direction * image).sum(axis=0) + _TINY)
            effects = effects + step * direction
            residual = residual - step * image
            previous_norm = norm
            norm = (preconditioner * residual**2).sum(axis=0)
            direction = preconditioner * residual + norm / (previous_norm + _TINY) * direction
        expected = self.design @ effects
        difficulty = expected + variance * (target - weight * expected)
        return RidgeSolution(effects, difficulty, reliability=variance * weight)


@compiled(fastmath=True)
def compute_likelihood(responses: RaschResponses, difficulty: np.ndarray) -> np.ndarray:
    """Return the normal approximation to the likelihood at `difficulty`, given the abilities.

    The result is `[2, folds, questions]`: the precision, and the precision times the mode.
    """
    offsets, starts, fold, question, correct, skill_set, abilities = responses
    sums = np.zeros((2, FOLD_COUNT, len(difficulty)))
    odds_against = np.exp(difficulty)
    set_count = skill_set.max() + 1
    discount = np.ones(set_count)  # exp(-ability) of the current student on each set
    scratch = np.zeros((3, set_count))
    answered_sets = np.empty(set_count, np.int64)
    last_student = np.full(set_count, -1)
    for student in range(len(starts)):
        rows = slice(offsets[student], offsets[student + 1])
        if len(abilities) == 0:
            count = 0
            for q in question[rows]:
                if last_student[skill_set[q]] != student:
                    last_student[skill_set[q]] = student
                    answered_sets[count] = skill_set[q]
                    count += 1
            answers = question[rows], correct[rows]
            _solve_abilities(
                *answers, skill_set, odds_against, answered_sets[:count], discount, scratch
            )
        for row in range(starts[student], offsets[student + 1]):
            q = question[row]
            factor = np.exp(-abilities[row]) if len(abilities) else discount[skill_set[q]]
            probability = 1 / (1 + odds_against[q] * factor)
            information = probability * (1 - probability)
            sums[0, fold[student], q] += information
            sums[1, fold[student], q] += information * difficulty[q] + probability - correct[row]
    return sums


@compiled(fastmath=True)
def _solve_abilities(
    question: np.ndarray,
    correct: np.ndarray,
    skill_set: np.ndarray,
    odds_against: np.ndarray,
    answered_sets: np.ndarray,
    discount: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Set one student's `discount` on their `answered_sets`, by Newton's method."""
    set_ability, set_gradient, set_hessian = scratch[0], scratch[1], scratch[2]
    ability = 0.0
    for s in answered_sets:
        set_ability[s] = 0.0
        discount[s] = 1.0
    for _ in range(_NEWTON_STEPS):
        for s in answered_sets:
            set_gradient[s] = set_hessian[s] = 0.0
        for row, q in enumerate(question):
            s = skill_set[q]
            probability = 1 / (1 + odds_against[q] * discount[s])
            set_gradient[s] += correct[row] - probability
            set_hessian[s] += probability * (1 - probability)
        # The Hessian is arrow-shaped, so the sets' abilities are eliminated exactly.
        gradient = -ability / ABILITY_VARIANCE
        hessian = 1 / ABILITY_VARIANCE
        for s in answered_sets:
            shrinkage = 1 / (1 + SET_ABILITY_VARIANCE * set_hessian[s])
            gradient += shrinkage * (set_gradient[s] + set_hessian[s] * set_ability[s])
            hessian += shrinkage * set_hessian[s]
        step = min(max(gradient / hessian, -_MAX_NEWTON_STEP), _MAX_NEWTON_STEP)
        ability += step
        for s in answered_sets:
            change = set_gradient[s] - set_hessian[s] * step - set_ability[s] / SET_ABILITY_VARIANCE
            change /= set_hessian[s] + 1 / SET_ABILITY_VARIANCE
            set_ability[s] += min(max(change, -_MAX_NEWTON_STEP), _MAX_NEWTON_STEP)
            discount[s] = np.exp(-ability - set_ability[s])
