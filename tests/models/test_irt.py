from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, softmax

import graphkt as kt

GRID = np.linspace(-5, 5, 41)


@pytest.fixture(scope="module")
def truth(planted):
    return planted(students=1500, questions=12)


@pytest.fixture(scope="module")
def model(truth):
    return kt.IRT().fit(kt.read_log(truth.frame))


def compute_log_posterior(frame, difficulty, discrimination):
    """Return each student's unnormalized log posterior on `GRID`."""
    correct = frame["correct"].to_numpy().reshape(-1, len(difficulty))
    logits = discrimination[:, None] * (GRID - difficulty[:, None])
    return correct @ log_expit(logits) + (1 - correct) @ log_expit(-logits) - GRID**2 / 2


@pytest.mark.slow
def test_parameters_are_close_to_truth_and_mle(truth, model):
    def compute_loss(values):
        return -logsumexp(compute_log_posterior(truth.frame, *values.reshape(2, -1)), axis=1).mean()

    mle = minimize(compute_loss, truth.questions.T.to_numpy().ravel(), tol=1e-4).x.reshape(2, -1)
    actual = model.parameters()[truth.questions.columns]
    assert ((actual - mle.T).abs().mean() < 0.05).all()
    assert ((actual - truth.questions).abs().mean() < 0.12).all()


def test_abilities_match_exact_posterior_and_cover_truth(planted, model):
    new = planted(students=1000, questions=12, seed=1)
    actual = model.abilities(kt.read_log(new.frame))
    parameters = model.parameters()[new.questions.columns].T.to_numpy()
    posterior = softmax(compute_log_posterior(new.frame, *parameters), axis=1)
    mean = posterior @ GRID
    std = np.sqrt(posterior @ GRID**2 - mean**2)
    assert np.abs(actual["ability"] - mean).mean() < 0.03
    assert np.abs(actual["standard_error"] - std).mean() < 0.03
    is_covered = (actual["ability"] - new.ability).abs() < 1.645 * actual["standard_error"]
    assert 0.86 < is_covered.mean() < 0.94


def test_prediction_is_posterior_mean(model):
    table = model.parameters()
    curves = {
        question: expit(row["discrimination"] * (GRID - row["difficulty"]))
        for question, row in table.iterrows()
    }
    learner = model.learner()
    learner.observe("q3", False)
    posterior = np.exp(-(GRID**2) / 2) * (1 - curves["q3"])
    expected = np.average(curves["q8"], weights=posterior)
    assert learner.predict("q8") == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
def test_partial_fit_matches_single_fit(truth, model):
    first, second = kt.read_log(truth.frame).split(0.5)
    updated = kt.IRT().fit(first).partial_fit(second)
    pd.testing.assert_frame_equal(updated.parameters(), model.parameters(), atol=0.06)


def test_rare_and_new_questions_shrink_to_skill_difficulty(planted):
    frame = planted(students=200, questions=12).frame
    frame["skills"] = np.where(frame["question"].str[1:].astype(int) < 6, "easy", "hard")
    rare = {"student": "s0-0", "question": ["a", "b"], "skills": ["easy", "hard"], "correct": 1}
    log = kt.read_log(pd.concat([frame, pd.DataFrame(rare)]))
    model = kt.IRT().fit(log)
    difficulty = model.parameters()["difficulty"]
    assert difficulty["a"] < -0.5 < 0.2 < difficulty["b"]
    easy, hard = model.learner().predict(["c", "d"], skills=["easy", "hard"])
    assert hard < 0.4 < 0.6 < easy
    assert kt.IRT(l2=0).fit(log).parameters().loc["b", "difficulty"] < 0


def test_correct_answer_to_miskeyed_question_raises_ability(truth):
    is_flipped = truth.frame["question"] == "q5"
    frame = truth.frame.assign(correct=truth.frame["correct"] ^ is_flipped)
    test = kt.IRT().fit(kt.read_log(frame)).placement_test()
    test.observe("q5", True)
    assert test.ability > 0


def test_format_1_irt_loads_as_logistic_regression():
    old = kt.load(Path(__file__).parents[1] / "fixtures/format-1/irt.model")
    assert old.get_params() == kt.FM(["student", "question"], rank=0, link="logit").get_params()
