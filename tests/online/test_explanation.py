"""`Learner.explain_prediction`, against learners that observe the history without one answer."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.online import explanation

MODELS = {
    "irt": kt.IRT,
    "bkt": kt.BKT,
    "das3h": kt.DAS3H,
    "fm": lambda: kt.FM(["student", "question", "skills", "wins", "device"], rank=2, sweeps=5),
    "logistic": kt.LogisticKT,
    "graphkt": lambda: kt.GraphKT(max_epochs=1),
    "dkt": lambda: kt.DKT(dim=8, max_epochs=1),
    "saint-plus": lambda: kt.SAINTPlus(dim=8, heads=2, context=4, max_epochs=1),
    "rekt": lambda: kt.ReKT(dim=8, max_epochs=1),
}
START = 1.7e9


@pytest.fixture(scope="module")
def log():
    frame = kt.datasets.Simulated(students=20, questions=12, skills=3, answers=15).log.to_frame()
    rng = np.random.default_rng(0)
    hints = (1 - frame["correct"]) * rng.integers(3, size=len(frame))
    devices = rng.choice(["phone", "laptop"], len(frame))
    return kt.read_log(frame.assign(hint_count=hints, device=devices))


@pytest.fixture(scope="module")
def model(log):
    return kt.IRT().fit(log)


@pytest.fixture(scope="module")
def answers():
    """Steps of one to three answers, and a new question with two skills."""
    columns = {
        "student": "s1",
        "question": ["q1", "q2", "q4", "new", "q1", "q7", "q5", "q4"],
        "correct": [1, 0, 1, 1, 0, 0, 1, 0],
        "timestamp": START + np.array([0, 60, 60, 60, 4000, 90_000, 90_100, 90_100]),
        "response_time": [5.0, 40, 12, 9, 70, 3, 22, 15],
        "hint_count": [0, 2, 0, 0, 1, 2, 0, 1],
        "device": ["phone", "laptop"] * 4,
        "skills": [None, None, None, "skill0;skill1", None, None, None, None],
    }
    return pd.DataFrame(columns)


def observe_all(model, answers, student="s1"):
    learner = model.learner(student)
    for record in answers.drop(columns="student").to_dict("records"):
        learner.observe(**{name: cell for name, cell in record.items() if pd.notna(cell)})
    return learner


def assert_equals_refeeding(model, answers, queries):
    """Check the single pass and the batches from prefixes, each with the other disabled."""
    learner = observe_all(model, answers)
    others = [observe_all(model, answers.drop(index)) for index in answers.index]
    history = kt.read_log(answers)
    for question, keywords in queries:
        with patch.object(explanation._LeaveOneOut, "predict_from_prefixes", None):
            single_pass = learner.explain_prediction(question, history, **keywords)
        # Batches of three split a step.
        with patch.multiple(explanation, _MAX_SINGLE_PASS_ROWS=0, _MAX_BATCH_HISTORIES=3):
            from_prefixes = learner.explain_prediction(question, history, **keywords)
        (probability,) = learner.predict(question, **keywords)
        expected = np.concatenate([other.predict(question, **keywords) for other in others])
        assert np.abs(expected - probability).max() > 1e-4
        for table in (single_pass, from_prefixes):
            np.testing.assert_allclose(table["probability_without"], expected, atol=2e-6)
            np.testing.assert_allclose(table["effect"], expected - probability, atol=2e-6)
            assert table.attrs["probability"] == probability
            assert table["question"].tolist() == answers["question"].tolist()
            assert table["correct"].tolist() == answers["correct"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_effects_equal_refeeding_without_each_answer(name, log, answers):
    queries = [
        ("q1", {}),
        ("q4", {"timestamp": START + 500_000, "device": "phone"}),
        ("q1", {"timestamp": START + 90_100}),  # in the last step
        ("unseen", {"skills": ["skill1", "skill2"]}),
    ]
    assert_equals_refeeding(MODELS[name]().fit(log), answers, queries)


@pytest.mark.parametrize("steps", [None, [1, 2, 2, 3, 4, 5, 5, 5]])
def test_effects_equal_refeeding_without_timestamps(model, answers, steps):
    answers = answers.drop(columns="timestamp").assign(**({"step": steps} if steps else {}))
    assert_equals_refeeding(model, answers, [("q1", {}), ("q1", {"step": 5})])


def test_column_that_only_a_batch_requires_may_be_omitted(log, answers):
    model = MODELS["fm"]().fit(log)
    answers = answers.drop(columns="device")
    table = model.learner("s1", answers).explain_prediction("q1", answers)
    (expected,) = model.learner("s1", answers[1:]).predict("q1")
    assert table["probability_without"][0] == pytest.approx(expected)


def test_effect_is_negative_for_right_answers_and_zero_in_the_same_step(model, answers):
    learner = model.learner("s1", answers)
    table = learner.explain_prediction("q3", answers)
    assert ((table["effect"] < 0) == (table["correct"] == 1)).all()
    table = learner.explain_prediction("q3", answers, timestamp=START + 90_100)
    assert (table["effect"] == 0).tolist() == [False] * 6 + [True] * 2
    first = answers[:1]
    table = model.learner("s1", first).explain_prediction("q3", first, timestamp=START)
    assert table["effect"].tolist() == [0]


@pytest.mark.parametrize("max_answers", [1, 2, 6, 99, None])
@pytest.mark.parametrize("timestamp", [None, START + 90_100])
def test_max_answers_gives_the_last_rows(model, answers, max_answers, timestamp):
    history = kt.read_log(answers)
    learner = model.learner("s1", history)
    explain = partial(learner.explain_prediction, "q3", history, timestamp=timestamp)
    expected = explain().tail(max_answers or 8)
    for max_rows in (0, 1000):
        with patch.object(explanation, "_MAX_SINGLE_PASS_ROWS", max_rows):
            pd.testing.assert_frame_equal(explain(max_answers=max_answers), expected)


def test_history_may_be_any_source_of_the_learners_answers(model, log, tmp_path):
    expected = model.learner("s2", log).explain_prediction("q3", log.select("s2"))
    assert len(expected) == len(log.select("s2"))
    frame = log.to_frame().assign(answer_id=np.arange(len(log)))
    frame.to_csv(tmp_path / "answers.csv", index=False)
    learner = model.load_learner(model.learners(log)["s2"].to_bytes())
    with_history = log.split(by="time")[1]
    for history in (log, with_history, pd.concat([frame, frame]), tmp_path / "answers.csv"):
        pd.testing.assert_frame_equal(learner.explain_prediction("q3", history), expected)


def test_learner_without_id_is_explained_and_unchanged(model, answers):
    learner = observe_all(model, answers, student=None)
    before = learner.to_bytes()
    table = learner.explain_prediction("unseen", answers.drop(columns="skills"), skills="skill1")
    assert learner.to_bytes() == before
    expected = model.learner("s1", answers).explain_prediction("unseen", answers, skills="skill1")
    pd.testing.assert_frame_equal(table, expected)


def test_new_student_has_no_rows(model, log):
    learner = model.learner("nobody")
    table = learner.explain_prediction("q1", log)
    assert table.empty
    assert list(table) == ["question", "correct", "effect", "probability_without"]
    assert table.attrs["probability"] == learner.predict("q1")[0]


def test_history_of_another_learner_raises(model, log, answers):
    learner = model.learner("s1", answers)
    for history, message in (
        (answers[:-1], "has 7 answers of this student, but the learner has counted 8"),
        (answers.assign(student="s2"), "'s1'"),
        (answers.assign(correct=1), "differ in the last answer to question 'q2'"),
        (answers.assign(correct=[0, *answers["correct"][1:]]), "not what the learner observed"),
    ):
        with pytest.raises(kt.DataError, match=message):
            learner.explain_prediction("q3", history)
    with pytest.raises(kt.DataError, match="holds 20 students"):
        model.learner().explain_prediction("q3", log)


def test_invalid_query_raises(model, answers):
    learner = model.learner("s1", answers)
    for question, keywords, error, message in (
        (["q1", "q2"], {}, kt.ArgumentError, "question must be text or a number"),
        ("q99", {}, kt.DataError, "knows no question 'q99'"),
        ("q1", {"timestamp": START}, kt.DataError, "before this learner's last answer"),
        ("q1", {"max_answer": 3}, kt.ArgumentError, "did you mean 'max_answers'"),
        ("q1", {"max_answers": 0}, kt.SettingError, "max_answers must be"),
    ):
        with pytest.raises(error, match=message):
            learner.explain_prediction(question, answers, **keywords)
