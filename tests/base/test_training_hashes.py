"""A score is verified only where the answers are known to be new."""

import numpy as np
import pandas as pd
import pytest

import graphkt as kt

UNDATED = ["student", "question", "correct", "skills"]


def create_quiz(seed, students=100, questions=5, probability=0.9, **columns):
    student, question = np.divmod(np.arange(students * questions), questions)
    correct = np.random.default_rng(seed).random(len(student)) < probability
    return pd.DataFrame(
        {"student": student + 1, "question": question, "correct": correct, **columns}
    )


@pytest.mark.parametrize("dated", [False, True], ids=["fitted without dates", "fitted with dates"])
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame[frame["question"].str[1:].astype(int) % 5 > 0],
        lambda frame: frame[frame["skills"] == "skill1"],
        lambda frame: frame.sort_values(["student", "question"]),
        lambda frame: frame.sample(30, random_state=0),
    ],
    ids=["fewer questions", "one skill", "sorted", "scattered"],
)
def test_training_answers_are_rejected_in_any_order(log, change, dated):
    model = kt.BKT().fit(kt.read_log(log.to_frame(None if dated else UNDATED)))
    with pytest.raises(kt.LeakError):
        kt.evaluate(model, kt.read_log(change(log.to_frame(UNDATED))), skip_first=False)


@pytest.mark.slow
def test_few_training_answers_among_new_ones_leave_the_score_unverified(parts, tmp_path):
    train, test = (part.to_frame(UNDATED) for part in parts)
    model = kt.BKT().fit(kt.read_log(train))
    mixed = kt.read_log(pd.concat([test, train.iloc[[5, 40, 900]]]))
    result = kt.evaluate(model, mixed)
    assert (result.in_sample, result.unverified) == (None, 3)
    assert "(unverified)" in str(result)
    assert "(unverified)" in repr(kt.compare({"bkt": kt.BKT()}, kt.read_log(train), test=mixed))
    kt.plot.write_report(model, mixed, tmp_path / "r.html")
    assert "Accuracy (unverified)" in (tmp_path / "r.html").read_text("utf-8")
    assert kt.evaluate(model, kt.read_log(test)).in_sample is False


@pytest.mark.parametrize("dated", [False, True])
def test_later_answers_are_verified_by_timestamps_or_history(log, dated):
    columns = None if dated else UNDATED
    earlier, later = (kt.read_log(part.to_frame(columns)) for part in log.split(0.3, "time"))
    model = kt.BKT().fit(earlier)
    assert kt.evaluate(model, later).in_sample is (False if dated else None)
    assert kt.evaluate(model, later.after(earlier)).in_sample is False


def test_training_answers_with_shifted_timestamps_are_not_called_new(log):
    frame = log.to_frame()
    frame = frame.assign(timestamp=frame["timestamp"] + pd.Timedelta(hours=1))
    shifted = kt.read_log(frame[frame["skills"] == "skill1"])
    assert kt.evaluate(kt.BKT().fit(log), shifted, allow_seen=True).in_sample is not False


@pytest.mark.parametrize(
    "columns", [{}, {"timestamp": "2026-03-02"}], ids=["easy quiz", "one date"]
)
def test_overlap_error_advises_cohort_for_equal_ids(columns):
    model, other = kt.BKT().fit(kt.read_log(create_quiz(0, **columns))), create_quiz(1, **columns)
    for call in (lambda log: kt.evaluate(model, log), model.partial_fit):
        with pytest.raises(kt.GraphKTError, match=r"two cohorts.*cohort="):
            call(kt.read_log(other))
    assert kt.evaluate(model, kt.read_log(other, cohort=2026)).in_sample is False


@pytest.mark.parametrize("grow", [False, True])
def test_partial_fit_accepts_daily_repeats_of_a_question(log, grow):
    model = kt.BKT().fit(log)
    today = kt.read_log(
        pd.DataFrame({"student": "s1", "question": ["q3", "q4"], "correct": [1, 0]})
    )
    for _ in range(3):
        model.partial_fit(today.after(log))
        log = log.extended(today) if grow else log
    assert model.counts_.sum() == 3006


def test_partial_fit_accepts_a_retake_and_rejects_a_copy():
    first, second, third = (kt.read_log(create_quiz(seed, probability=0.8)) for seed in range(3))
    model = kt.BKT().fit(first).partial_fit(second.after(first)).partial_fit(third.after(first))
    with pytest.raises(kt.DataError, match="count twice"):
        model.partial_fit(third.after(first))


def test_copy_of_the_history_is_unverified(log):
    frame = log.to_frame(UNDATED)
    train, reordered = kt.read_log(frame), kt.read_log(frame.sort_values("question"))
    result = kt.evaluate(kt.BKT().fit(train), reordered.after(train, repeats="attempts"))
    assert (result.in_sample, result.unverified) == (None, len(log))
