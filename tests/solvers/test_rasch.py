"""The Rasch model's solvers, against dense algebra and a general optimiser."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.special import expit

from graphkt.solvers.irt import rasch

STUDENTS, ANSWERS, QUESTIONS, SETS = 20, 15, 9, 3


def make_responses(with_abilities):
    rng = np.random.default_rng(0)
    starts = np.arange(STUDENTS) * ANSWERS
    return rasch.RaschResponses(
        offsets=np.append(starts, STUDENTS * ANSWERS),
        starts=starts + 2,  # the first two are history
        fold=np.arange(STUDENTS) % rasch.FOLD_COUNT,
        question=rng.integers(0, QUESTIONS, STUDENTS * ANSWERS, np.int32),
        correct=rng.integers(0, 2, STUDENTS * ANSWERS, np.int8),
        skill_set=np.arange(QUESTIONS) % SETS,
        abilities=rng.normal(size=STUDENTS * ANSWERS if with_abilities else 0),
    )


def find_map_abilities(correct, difficulty, sets):
    def compute_loss(x):
        logits = x[-1] + x[sets] - difficulty
        prior = x[-1] ** 2 / rasch.ABILITY_VARIANCE + x[:-1] @ x[:-1] / rasch.SET_ABILITY_VARIANCE
        return np.sum(np.logaddexp(0, logits) - correct * logits) + prior / 2

    x = optimize.minimize(compute_loss, np.zeros(SETS + 1)).x
    return x[-1] + x[sets]


@pytest.mark.parametrize("with_abilities", [False, True])
def test_likelihood_is_expanded_at_map_abilities(with_abilities):
    responses = make_responses(with_abilities)
    difficulty = np.linspace(-1.5, 1.5, QUESTIONS)
    expected = np.zeros((2, rasch.FOLD_COUNT, QUESTIONS))
    for start, stop, fold in zip(
        responses.offsets, responses.offsets[1:], responses.fold, strict=False
    ):
        question, correct = responses.question[start:stop], responses.correct[start:stop]
        ability = responses.abilities[start:stop]
        if not with_abilities:
            ability = find_map_abilities(
                correct, difficulty[question], responses.skill_set[question]
            )
        # The history rows are used only for the ability.
        question, correct = question[2:], correct[2:]
        probability = expit(ability[2:] - difficulty[question])
        hessian = np.bincount(question, probability * (1 - probability), QUESTIONS)
        gradient = np.bincount(question, probability - correct, QUESTIONS)
        expected[:, fold] += [hessian, hessian * difficulty + gradient]
    np.testing.assert_allclose(rasch.compute_likelihood(responses, difficulty), expected, atol=1e-4)


def test_ridge_solver_finds_joint_mode():
    rng = np.random.default_rng(0)
    design = (rng.random((30, 7)) * (rng.random((30, 7)) < 0.4)).astype(np.float32)
    prior, variance = rng.uniform(0.5, 5, 7).astype(np.float32), 0.4
    precision = rng.uniform(0, 9, (30, 2)) * (rng.random((30, 2)) < 0.8)  # some have no answers
    sums = np.array([precision, precision * rng.normal(size=(30, 2))])
    ridge = rasch.RidgeSolver(sparse.csr_array(design), prior)
    solution = ridge.solve(sums, variance, rng.normal(size=(7, 2)).astype(np.float32))
    deviation = np.hstack([-design, np.eye(30)])
    for problem in range(2):
        hessian = np.diag([*prior, *precision[:, problem]]) + deviation.T @ deviation / variance
        mode = np.linalg.solve(hessian, [*np.zeros(7), *sums[1, :, problem]])
        np.testing.assert_allclose(solution.effects[:, problem], mode[:7], atol=1e-4)
        np.testing.assert_allclose(solution.difficulty[:, problem], mode[7:], atol=1e-4)
    np.testing.assert_allclose(
        solution.reliability, precision / (precision + 1 / variance), atol=1e-6
    )


def test_fit_with_warm_start_finds_full_and_out_of_fold_modes():
    responses = make_responses(with_abilities=True)
    precision, mode = np.linspace(0, 4, QUESTIONS), np.linspace(-1, 1, QUESTIONS)
    shift = np.linspace(0.5, -0.2, QUESTIONS)
    warm_start = rasch.WarmStart(
        np.zeros(QUESTIONS), np.array([precision, precision * mode]), shift
    )
    intercept_design = sparse.csr_array(np.ones((QUESTIONS, 1), np.float32))
    fit = rasch.fit_rasch(responses, intercept_design, np.array([0.25], np.float32), warm_start)
    student, position = np.divmod(np.arange(STUDENTS * ANSWERS), ANSWERS)

    def find_mode(rows):
        def compute_loss(x):
            logits = responses.abilities - x[responses.question]
            data_loss = rows @ (np.logaddexp(0, logits) - responses.correct * logits)
            prior = np.sum((x[:-1] - shift - x[-1]) ** 2) / fit.variance + 0.25 * x[-1] ** 2
            return data_loss + (precision @ (x[:-1] - mode) ** 2 + prior) / 2

        return optimize.minimize(compute_loss, np.zeros(QUESTIONS + 1)).x[:-1]

    np.testing.assert_allclose(fit.full.mean, find_mode(position >= 2), atol=2e-3)
    others = (position >= 2) & (responses.fold[student] != 3)
    np.testing.assert_allclose(fit.without_fold.mean[3], find_mode(others), atol=0.01)
