import datetime
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.evaluation import protocol as protocols
from graphkt.evaluation import windows
from graphkt.evaluation.protocol import EvaluationProtocol
from graphkt.simulation.config import QuestionConfig, SequencingConfig
from graphkt.simulation.course import SimulatedCourse


class VisibleRowCounter(kt.Model):
    """Its "probability" is the number of rows that it may see, in thousandths."""

    fits: ClassVar = []

    def __init__(self, seed=0):
        self.seed = seed

    def learn(self, fit):
        self.fits.append(fit)

    def trace(self, log, items, state):
        return (log.horizon - log.offsets[log.student]) / 1000, {}


class PreviousLabelModel(VisibleRowCounter):
    """It copies the row before, whatever the horizon allows."""

    def trace(self, log, items, state):
        return np.where(np.roll(log.correct, 1) == 1, 0.9, 0.1), {}


def create_log(*students, **columns):
    """Create a log from a string for each student, in which each character is a question."""
    rows = [
        (f"s{index}", question)
        for index, questions in enumerate(students)
        for question in questions
    ]
    frame = pd.DataFrame(rows, columns=["student", "question"])
    return kt.read_log(frame.assign(correct=np.arange(len(rows)) % 2).assign(**columns))


def count_visible_rows(log, *protocol_arguments):
    scored = log.scored(skip_first=False)
    model = VisibleRowCounter().fit(log)
    return (
        np.rint(EvaluationProtocol(*protocol_arguments).predict_scored(model, log, scored) * 1000)
        .astype(int)
        .tolist()
    )


@pytest.fixture(scope="module")
def long_log():
    return kt.datasets.Simulated(students=12, questions=150, skills=3, answers=260).log


def test_pykt_window_holds_180_to_199_answers(monkeypatch):
    log = create_log("ab" * 125, "abc")
    expected = [*range(200), *range(180, 200), *range(180, 200), *range(190, 200), 0, 1, 2]
    assert count_visible_rows(log, "pykt") == expected
    monkeypatch.setattr(windows, "BLOCK_ROWS", 100)
    assert count_visible_rows(log, "pykt") == expected


def test_pykt_window_keeps_steps_whole():
    log = create_log("abcdefg" * 40, step=np.arange(280) // 7)
    visible_counts = np.array(count_visible_rows(log, "pykt"))
    assert visible_counts.max() == 196
    assert (visible_counts % 7 == 0).all()
    assert visible_counts[203:].min() >= 175


@pytest.mark.parametrize("name", ["bkt", "pfa", "irt", "logistic"])
def test_pykt_window_equals_truncated_history(long_log, name):
    train, test = long_log.split(0.5)
    model = kt.models.create(name).fit(train)
    longest = test.take(np.argmax(np.diff(test.offsets), keepdims=True))
    actual = EvaluationProtocol("pykt").predict_scored(model, longest, longest.is_target)[-1]
    last = longest.to_frame().tail(200)
    assert len(longest) > 200
    assert actual == pytest.approx(model.probabilities(kt.read_log(last))[-1], abs=1e-6)


@pytest.mark.slow
def test_pykt_protocol_trains_on_four_folds_and_validates_on_fifth():
    log = create_log(*["abcd"] * 7, fold=np.repeat([4, 3, 2, 1, 0, -1, -1], 4))
    VisibleRowCounter.fits.clear()
    comparison = kt.compare({"counter": VisibleRowCounter()}, log, protocol="pykt")
    assert [list(fit.given[1].students) for fit in VisibleRowCounter.fits] == [
        [f"s{n}"] for n in "43210"
    ]
    assert list(VisibleRowCounter.fits[0].log.students) == ["s0", "s1", "s2", "s3"]
    assert comparison.runs["count"].tolist() == [6] * 5
    assert "as in pyKT" in repr(comparison) and "5 runs" in repr(comparison)
    assert len(kt.compare({"counter": VisibleRowCounter()}, log, 2, protocol="pykt").runs) == 2
    for invalid_options in ({"folds": 6}, {"by": "time"}):
        with pytest.raises(kt.SettingError):
            kt.compare({"counter": VisibleRowCounter()}, log, protocol="pykt", **invalid_options)


@pytest.mark.slow
def test_pykt_folds_are_seeded_without_fold_column_and_disable_refit(log):
    VisibleRowCounter.fits.clear()
    kt.compare({"counter": VisibleRowCounter()}, log, protocol="pykt")
    validation_students = [
        student for fit in VisibleRowCounter.fits for student in fit.given[1].students
    ]
    assert sorted(validation_students) == sorted(log.split(0.2)[0].students)
    runs = kt.compare({"g": kt.GraphKT(max_epochs=1)}, log, 1, protocol="pykt").runs
    assert runs["parameters"][0]["refit"] is False


def test_steps_ahead_limit_visible_rows():
    assert count_visible_rows(create_log("abcdefg", "ab"), None, 3) == [0, 0, 0, 3, 3, 3, 6, 0, 0]
    stepped = create_log("abcdefg", step=[0, 0, 1, 2, 2, 3, 4])
    assert count_visible_rows(stepped, None, 2) == [0, 0, 0, 3, 3, 3, 6]
    later = create_log("abcdefgh").split(0.5, "time")[1]
    assert count_visible_rows(later, None, 3) == [4, 4, 4, 7]
    assert (
        count_visible_rows(create_log("ab" * 150), "pykt", 100)
        == [0] * 100 + [100] * 100 + [199] * 100
    )


def test_steps_ahead_hide_labels_from_model_that_ignores_horizon():
    streaks = create_log(*["abcdefgh"] * 4, correct=np.arange(32) // 4 % 2)
    train, test = streaks.split(0.5)
    model = PreviousLabelModel().fit(train)
    # The label-flip check detects this model, so scoring it needs `allow_seen`.
    assert kt.evaluate(model, test, allow_seen=True).auc > 0.8
    result = kt.evaluate(model, test, ahead=4, allow_seen=True)
    assert (result.auc, result.count) == (0.5, 14)
    assert "1 to 4 steps ahead, blind" in str(result)


@pytest.mark.slow
@pytest.mark.parametrize("model", [kt.GraphKT(max_epochs=1), kt.BKT()], ids=type)
@pytest.mark.parametrize("by", ["student", "time"])
def test_steps_ahead_from_states_equal_those_from_whole_histories(model, by, monkeypatch):
    course = SimulatedCourse(
        QuestionConfig(30, 4, template_size=2),
        answers=40,
        sequencing_config=SequencingConfig(bundle=3),
    )
    train, test = course.run(student_count=10, seed=0).log.split(0.5, by)
    model.fit(train)
    monkeypatch.setattr(windows, "BLOCK_ROWS", 100)
    actual = []
    for longest in (np.inf, 5):
        monkeypatch.setattr(protocols, "get_max_replay_length", lambda model, rows=longest: rows)
        actual.append(EvaluationProtocol(ahead=3).predict_scored(model, test, test.scored()))
    np.testing.assert_allclose(*actual, atol=1e-5, equal_nan=False)


def test_steps_ahead_trace_a_long_history_once(monkeypatch):
    model = kt.LogisticKT().fit(create_log("abcd", "abcd"))
    traced, trace = [], kt.LogisticKT._trace_batch

    def record_trace(self, log, *arguments):
        traced.append(len(log.question))
        return trace(self, log, *arguments)

    monkeypatch.setattr(kt.LogisticKT, "_trace_batch", record_trace)
    log = create_log("abcd" * 500)
    EvaluationProtocol(ahead=100).predict_scored(model, log, log.scored())
    assert len(log) < sum(traced) <= 2 * len(log)


def test_first_attempts_are_scored_and_repeats_stay_as_history():
    log = create_log("aabacb", "bb")
    protocol = EvaluationProtocol(first_attempts=True)
    scored = protocol.get_scored_mask(log)
    assert np.flatnonzero(scored).tolist() == [2, 4]
    assert protocol.predict_scored(VisibleRowCounter().fit(log), log, scored).tolist() == [
        0.002,
        0.004,
    ]
    train, test = create_log("abab").split(0.5, "time")
    with pytest.raises(kt.DataError, match="first attempts only"):
        kt.evaluate(VisibleRowCounter().fit(train), test, first_attempts=True)


@pytest.fixture
def dated_log():
    days = [1, 2, 5, 6, 1, 3, 4, 7]
    return create_log("abcd", "ab", "ab", timestamp=[f"2026-03-0{day} 09:00" for day in days])


@pytest.mark.parametrize(
    "cutoff",
    [
        "2026-03-04",
        "2026-3-4",
        "2026/03/04 08:00",
        "20260304",
        "2026-03-04T10:00+01:00",
        datetime.date(2026, 3, 4),
        0.5,
    ],
)
def test_date_split_accepts_date_formats(dated_log, cutoff):
    train, test = dated_log.split(cutoff, by="date")
    assert (list(train.students), len(train)) == (["s0", "s1"], 4)
    assert (list(test.students), test.history.tolist()) == (["s0", "s2"], [2, 0])
    result = kt.evaluate(VisibleRowCounter().fit(train), test)
    assert (result.count, result.in_sample) == (3, False)
    assert "after a date" in result.protocol


def test_date_split_assigns_spanning_step_to_test():
    times = [f"2026-03-0{day} 09:00" for day in (1, 2, 4)]
    train, test = create_log("abc", timestamp=times, step=[0, 1, 1]).split("2026-03-03", by="date")
    assert (len(train), len(test)) == (1, 2)


def test_validation_split_follows_date_split(log):
    train, test = log.split(0.3, by="date")
    VisibleRowCounter().fit(train)
    inner, valid = VisibleRowCounter.fits[-1].parts(0.1, 0)
    assert inner.times.max() < valid.times[valid.is_target].min()
    assert train.times.max() < test.times[test.is_target].min()
    assert len(test) / len(log) == pytest.approx(0.3, abs=0.01)


def test_date_split_rejects_invalid_input(dated_log):
    for log, cutoff, by, message in [
        (create_log("abc"), 0.5, "date", "no timestamps"),
        (create_log("abc", timestamp=[1, 2, 3]), "2026-03-04", "date", "not dates"),
        (dated_log, "03/04/2026", "date", "such as 2026-03-31"),
        (dated_log, "2026-13-4", "date", "such as 2026-03-31"),
        (dated_log, "2030-01-01", "date", "test part empty: .* from 2026-03-01 to 2026-03-07"),
        (dated_log, "2020-01-01", "date", "training part empty: .* from 2026-03-01 to 2026-03-07"),
        (dated_log, "2026-03-04", "student", 'needs by="date"'),
    ]:
        with pytest.raises(kt.GraphKTError, match=message):
            log.split(cutoff, by)


def test_question_split_holds_out_listed_questions():
    log = create_log(*["abcb"] * 5, skills=list("xyxy") * 5)
    train, test = log.split(["b"], by="question")
    assert train.to_frame()["question"].tolist() == list("ac") * 4
    assert train.catalog.describe_question(1) == log.catalog.describe_question(1)
    assert not set(train.students) & set(test.students)
    assert test.scored().tolist() == [False, True, False, True]
    with pytest.raises(kt.DataError, match="lacks 1 question"):
        log.split(["z"], by="question")


def test_evaluate_rejects_model_fitted_on_held_out_questions(log):
    train, test = log.split(0.25, by="question")
    result = kt.evaluate(kt.IRT().fit(train), test)
    assert (len(test.held_questions), result.by_frequency.index.tolist()) == (10, ["never"])
    leaky = kt.IRT().fit(log.split(0.25)[0])  # the same students, with all their answers
    with pytest.raises(kt.LeakError, match="10 of the questions"):
        kt.evaluate(leaky, test)
    assert kt.evaluate(leaky, test, allow_seen=True).in_sample


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"protocol": "pykt", "folds": 1},
        {"by": "date"},
        {"by": "question"},
        {"by": "time", "ahead": 5},
        {"test": 0.2, "first_attempts": True},
    ],
    ids=str,
)
def test_protocols_detect_leak_without_false_positive(long_log, options):
    table = kt.compare({"causal": kt.IRT()}, long_log, **options).table
    assert not table[["leaked", "unverified"]].any(axis=None)
    assert table["protocol"].item() != "next step"
    with pytest.raises(kt.LeakError):
        kt.compare({"leaky": lambda train, run: kt.IRT().fit(long_log)}, long_log, **options)


def test_pykt_windows_of_training_students_are_not_in_sample(long_log):
    undated = kt.read_log(long_log.to_frame(["student", "question", "correct"]))
    train, test = undated.split(0.1, by="time")
    assert kt.evaluate(kt.IRT().fit(train), test, protocol="pykt").in_sample is False


def test_run_cache_is_keyed_by_protocol(log, tmp_path):
    def is_resumed(**options):
        runs = kt.compare({"irt": kt.IRT()}, log, test=0.2, cache=tmp_path, **options).runs
        return runs["resumed"].item()

    assert [is_resumed(), is_resumed(ahead=3), is_resumed(ahead=3)] == [False, False, True]
