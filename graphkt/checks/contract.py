"""Checks of the `Model` contract: fitting, prediction, tracing and serialization."""

import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from graphkt import metrics, storage
from graphkt.checks.context import (
    TOLERANCE,
    CheckContext,
    assert_true,
    assert_within_tolerance,
    check,
)
from graphkt.checks.outcomes import OUTCOMES
from graphkt.evaluation import evaluate
from graphkt.models import load
from graphkt.reading import read_log

_RANDOM_LOG_LOSS = 0.69
_START_TIME, _TIME_STEP = 1.7e9, 600.0  # seconds
_BASELINE_PRIOR_ANSWERS = 3
_BASELINE_AUC_MARGIN = 0.01


@check
def check_estimator_contract(context: CheckContext) -> None:
    """Cloning and settings work as in scikit-learn, and each answer gets a probability."""
    model = clone(context.model)
    assert_true(not model.__sklearn_is_fitted__(), "a clone is fitted")
    seed = model.set_params(seed=7).get_params()["seed"]
    assert_true(seed == 7, "set_params does not set the seed")
    assert_true(repr(context.fitted) == repr(context.model), "fitting changed the settings")
    frame = context.fitted.predict(context.test)
    answers = context.test.to_frame(["student", "question", "correct"])
    is_ordered = frame[answers.columns].equals(answers)
    assert_true(is_ordered, "predictions are not in the order of to_frame()")
    assert_true(frame["probability"].between(0, 1).all(), "a probability is not between 0 and 1")


def _predict_baseline(context: CheckContext) -> np.ndarray:
    """Return, for each row of `large_test`, the smoothed mean of the student's previous labels on
    its set of skills; or that set's training mean, if the model's `uses_answers` is False."""
    train, test = context.train.to_frame(), context.large_test.to_frame()
    if not context.model.uses_answers:
        return np.asarray(test["skills"].map(train.groupby("skills")["correct"].mean()), float)
    labels = test["correct"].astype(float).groupby([test["student"], test["skills"]])
    prior_sum = _BASELINE_PRIOR_ANSWERS * train["correct"].mean()
    previous_sum = labels.cumsum() - test["correct"]
    return np.asarray((previous_sum + prior_sum) / (labels.cumcount() + _BASELINE_PRIOR_ANSWERS))


@check
def check_baseline_performance(context: CheckContext) -> None:
    """On simulated students, the AUC is at most 0.01 below that of a mean by skill, and the log
    loss is below that of the training mean."""
    labels, predicted = context.large_test.correct, context._large_test_probabilities
    auc = metrics.auc(labels, predicted) or 0
    baseline_auc = metrics.auc(labels, _predict_baseline(context)) or 0
    assert_true(
        auc >= baseline_auc - _BASELINE_AUC_MARGIN,
        f"the AUC on simulated students is {auc:.3f}; a mean by skill gives {baseline_auc:.3f}",
    )
    loss = metrics.log_loss(labels, predicted)
    constant_loss = metrics.log_loss(labels, np.full(len(labels), context.train.correct.mean()))
    assert_true(
        loss < constant_loss,
        f"the log loss on simulated students is {loss:.3f}; the training mean gives "
        f"{constant_loss:.3f}",
    )


def _hash_global_random_state() -> str:
    numpy_state = np.random.get_state()  # noqa: NPY002
    gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    torch_states = [state.numpy() for state in (torch.get_rng_state(), *gpu_states)]
    return storage.compute_digest([random.getstate(), numpy_state, torch_states])


@check
def check_random_state_isolation(context: CheckContext) -> None:
    """A fit neither depends on the caller's random state nor changes it."""
    first = context.predict(context.test)
    random.random()
    np.random.random()  # noqa: NPY002
    torch.rand(1)
    state = _hash_global_random_state()
    model = context.fit(context.train)
    assert_true(_hash_global_random_state() == state, "fitting changed the caller's random state")
    if context.on_gpu:  # its summation order varies, and training amplifies the differences
        check_random_state_isolation(CheckContext(clone(context.model).set_params(device="cpu")))
        return
    second = context.predict(context.test, model)
    assert_within_tolerance(first, second, "a second fit gave another model", tolerance=0)


@check
def check_batch_invariance(context: CheckContext) -> None:
    """Short and long histories are predicted in full, and the same alone as in a batch."""
    lengths = (1, 5000, 3)
    histories = [context.history(length, f"newcomer {length}") for length in lengths]
    alone = np.concatenate([context.predict(history) for history in histories])
    assert_true(len(alone) == sum(lengths), f"{len(alone)} predictions for {sum(lengths)} answers")
    together = context.predict(pd.concat(histories))
    context.assert_close(alone, together, "a batch changes the predictions")
    _, later = context.test.split(0.4, by="time")
    expected = context.predict(context.test.select(later.students))[later.is_target]
    context.assert_close(
        context.predict(later), expected, "history is not read like earlier answers"
    )


@check
def check_save_load_round_trip(context: CheckContext) -> None:
    """A loaded model predicts as before, and so does a learner that was saved within a step."""
    with tempfile.TemporaryDirectory() as directory:
        model_path, learner_path = Path(directory, "model"), Path(directory, "learner")
        context.fitted.save(model_path)
        code = [value for value in context.model.get_params().values() if callable(value)]
        loaded = load(model_path, getattr(context.fitted, "device", None), modules=code)
        actual = context.predict(context.test, loaded)
        context.assert_close(context.predict(context.test), actual, "the loaded model differs")
        learner = context.fitted.learner(history=context.history(20))
        outcome = context.history(1)[list(OUTCOMES)].to_dict("records")[0]
        learner.observe("q1", step="open", **outcome)
        learner.save(learner_path)
        resumed = loaded.load_learner(learner_path)
    for step in ("open", None):
        expected, actual = (each.predict(["q1", "q2"], step=step) for each in (learner, resumed))
        context.assert_close(expected, actual, "a loaded learner differs")


@check
def check_online_equals_batch(context: CheckContext) -> None:
    """A learner that observes one answer at a time agrees with the batch methods."""
    model = context.fitted
    student = context.train.students.names[0]
    frame = context.history(30, student).assign(step=np.arange(30) * 2 // 5)
    frame.loc[[4, 9, 20], ["question", "skills", "question_type"]] = "new", "skill1;skill2", "open"
    expected = context.predict(frame)
    learner = model.learner(student)
    for index, online in enumerate(context.predict_online(learner, frame)):
        message = f"online prediction {index} is not the batch's"
        context.assert_close(online, expected[index], message)
    log = read_log(frame)
    mastery, resumed = learner.mastery(), model.learner(history=frame)
    context.assert_close(mastery, resumed.mastery(), "resuming from history differs")
    context.assert_close(mastery, model.mastery(log).loc[student], "a class's mastery differs")
    predicted = model.predict_next(log, ["q3", "q5", "q3"])["probability"]
    context.assert_close(learner.predict(["q3", "q5", "q3"]), predicted, "predict_next differs")


@check
def check_learners_equal_batch(context: CheckContext) -> None:
    """Learners that are resumed, serialized, advanced and queried together agree with a batch."""
    model = context.fitted
    lengths = {"long": 40, "short": 6, "new": 3}
    frames = [context.history(answer_count, student) for student, answer_count in lengths.items()]
    history = pd.concat(frame[:-3] for frame in frames)
    learners = model.load_learners(model.learners(history).to_bytes())
    later = pd.concat(frame[-3:] for frame in frames)
    learners.observe(later.groupby("student").head(1))
    learners.observe(later.groupby("student").tail(2))
    expected = model.predict_next(read_log(pd.concat(frames)), ["q3", "q5"])["probability"]
    actual = learners.predict(["q3", "q5"])["probability"]
    context.assert_close(actual, expected, "many learners differ")


@check
def check_bounded_state_size(context: CheckContext) -> None:
    """A learner's file is hardly larger after 8,000 answers than after 1,000."""
    learners = (context.fitted.learner(history=context.history(count)) for count in (1000, 8000))
    early, late = (len(learner.to_bytes()) for learner in learners)
    assert_true(late < 1.2 * early, f"a learner's state grew from {early} to {late} bytes")


@check
def check_unseen_ids(context: CheckContext) -> None:
    """New students, questions and skills are counted, and still get predictions."""
    frame = context.history(12)
    frame.loc[3:4, "question"] = ["new 1", "new 2"]
    frame.loc[3:4, "skills"] = ["skill1", "new skill"]
    result = evaluate(context.fitted, read_log(frame))
    expected = {"students": 1, "questions": 2, "skills": 1}
    assert_true(result.unseen == expected, f"unseen is {result.unseen}, expected {expected}")
    assert_true(np.isfinite(result.log_loss), "unseen ids give no finite prediction")


def _trace_mastery(context: CheckContext, answers: list[bool]) -> list[float]:
    """Return the mastery of skill0 before `answers` to its questions, and after each."""
    learner = context.fitted.learner()
    mastery = [learner.mastery()["skill0"]]
    for i, correct in enumerate(answers):
        learner.observe(f"q{4 * i % 36}", correct, timestamp=_START_TIME + _TIME_STEP * i**2)
        mastery.append(learner.mastery()["skill0"])
    later = learner.mastery(timestamp=2 * _START_TIME)
    assert_true((later <= learner.mastery() + TOLERANCE).all(), "mastery rises with absence")
    return mastery


@check
def check_mastery_monotonicity(context: CheckContext) -> None:
    """No answer moves mastery the wrong way, and twenty wrong answers outweigh eight right."""
    mixed = (np.random.default_rng(0).random(28) < 0.5).tolist()
    for answers in (mixed, [True] * 8 + [False] * 20):
        mastery = _trace_mastery(context, answers)
        min_change = (np.diff(mastery) * np.where(answers, 1, -1)).min()
        message = f"an answer moved mastery against it by {-min_change:.3f}"
        assert_true(min_change > -TOLERANCE, message)
    start, best, end = mastery[0], mastery[8], mastery[-1]
    message = f"mastery went {start:.2f}, {best:.2f}, {end:.2f}"
    assert_true(end < min(start, 0.5) and start < best, message)


@check
def check_recommendation_consistency(context: CheckContext) -> None:
    """`recommend` respects `skills`, and returns the probabilities of `predict`."""
    learner = context.fitted.learner(history=context.history(5))
    recommended = learner.recommend(k=3, skills=["skill1"])
    predicted, actual = learner.predict(recommended["question"]), recommended["probability"]
    context.assert_close(actual, predicted, "recommend gives other probabilities")
    has_skill = recommended["skills"].str.contains("skill1")
    assert_true(len(recommended) == 3 and has_skill.all(), "recommend ignores skills=")


@check
def check_prediction_sensitivity(context: CheckContext) -> None:
    """Right answers give higher probabilities on their skill than wrong ones, if `uses_answers`."""
    probabilities = {}
    for outcome in ("right", "wrong"):
        learner = context.fitted.learner()
        for i in range(10):
            learner.observe(f"q{4 * i % 32}", outcome == "right")  # other questions of skill0
        probabilities[outcome] = learner.predict("q32")[0]
    right, wrong = probabilities.values()
    if context.model.uses_answers:
        assert_true(wrong < right, f"after ten answers, the probabilities are {probabilities}")
    else:
        context.assert_close(right, wrong, "uses_answers is False, but the probabilities change")


@check
def check_degenerate_logs(context: CheckContext) -> None:
    """A log without skills, without wrong answers, or of two rows still gives a usable model."""
    frame = context.train.head(8).to_frame()
    train, test = read_log(frame[["student", "question"]].assign(correct=1)).split(0.2)
    model = context.fit(train)
    result = evaluate(model, test)
    message = f"without skills and with all answers right, the loss is {result.log_loss}"
    assert_true(result.log_loss < _RANDOM_LOG_LOSS, message)
    has_note = result.auc is None and result.notes
    assert_true(has_note, "one class gives no message in place of the AUC")
    assert_true(np.isfinite(model.learner().mastery()).all(), "without skills there is no mastery")
    tiny = context.fit(read_log(frame.head(2).assign(skills=["a", ""])))
    predicted = context.predict(context.test, tiny)
    assert_true(np.isfinite(predicted).all(), "a fit on two answers gives no finite predictions")
