import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import graphkt as kt

pytestmark = pytest.mark.slow

START, DAY = 1.7e9, 86_400
DAYS = np.array([0, 30, 365])


class PlantedLoss(kt.Model):
    """Every logit falls from 0.5 by `loss` × log(1 + months) after the student's last answer."""

    has_forgetting_curves = True

    def __init__(self, loss=0.0):
        self.loss = loss

    def learn(self, fit):
        pass

    def trace(self, log, items, state):
        seconds = np.fmax(log.times - (state or {}).get("time", np.inf), 0)
        logits = 0.5 - self.loss * np.log1p(seconds / (30 * DAY))
        return expit(logits), {"time": float(log.times[-1])}


@pytest.fixture(scope="module")
def frame():
    """Answers of one session for each student, which say nothing about fading."""
    frame = kt.datasets.Simulated(students=40, questions=40, skills=4, answers=20).log.to_frame()
    frame = frame[["student", "question", "skills", "correct"]]
    return frame.assign(timestamp=START + 30.0 * np.arange(len(frame)))


def create_learner(model):
    learner = model.learner()
    for index, question in enumerate(["q0", "q4", "q8", "q12"]):
        learner.observe(question, index != 1, timestamp=START + 30 * (index - 3))
    return learner


def compute_mastery_curve(model):
    learner = create_learner(model)
    return np.array([learner.mastery(timestamp=START + DAY * days)["skill0"] for days in DAYS])


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize("loss", [0.0, 0.28])
def test_mastery_falls_as_the_planted_curve(frame, loss, has_timestamps):
    log = kt.read_log(frame if has_timestamps else frame.drop(columns="timestamp"))
    logits = logit(compute_mastery_curve(PlantedLoss(loss).fit(log)))
    np.testing.assert_allclose(logits[0] - logits, loss * np.log1p(DAYS / 30), atol=0.15)


def test_mastery_of_the_pretrained_model_falls_as_its_predictions(tmp_path):
    questions = pd.DataFrame({"question": [f"q{n}" for n in range(40)]})
    model = kt.GraphKT.pretrained(questions.assign(skills=[f"skill{n % 4}" for n in range(40)]))
    mastery, learner = compute_mastery_curve(model), create_learner(model)
    unanswered = [f"q{n}" for n in range(16, 40, 4)]
    times = START + DAY * DAYS
    predicted = np.array(
        [learner.predict(unanswered, timestamp=t, step=False).mean() for t in times]
    )
    np.testing.assert_allclose(mastery[0] - mastery, predicted[0] - predicted, atol=0.05)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(compute_mastery_curve(kt.load(tmp_path / "model")), mastery)


def test_deferred_alignment_uses_the_fitted_settings_and_holds_no_cycle(frame):
    log = kt.read_log(frame)
    expected = compute_mastery_curve(PlantedLoss(0.28).fit(log))
    changed = PlantedLoss(0.28).fit(log).set_params(loss=0.0)
    copied = pickle.loads(pickle.dumps(changed))
    np.testing.assert_array_equal(compute_mastery_curve(copied), expected)
    gc.disable()
    try:
        model = PlantedLoss().fit(log)
        reference = weakref.ref(model._fit_cache["tutoring models"])
        del model
        assert reference() is None
    finally:
        gc.enable()
