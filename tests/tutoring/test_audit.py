import numpy as np
import pandas as pd
import pytest

import graphkt as kt


def test_audit_flags_exactly_the_planted_faults(planted):
    truth = planted(students=800, questions=24)
    frame, rng = truth.frame, np.random.default_rng(1)
    uniform, question_ids = rng.random(len(frame)), frame["question"]
    faults = {
        "q10": 1 - frame["correct"],
        "q2": (1 - frame["correct"]) * (uniform < 1 / 3),  # one of three wrong options is keyed
        "q5": uniform < 0.5,
        "q7": uniform < 0.995,
    }
    for question, labels in faults.items():
        frame.loc[question_ids == question, "correct"] = labels.astype(int)[
            question_ids == question
        ]
    table = kt.audit(kt.read_log(frame))
    assert table.loc[table["flag"] != "", "flag"].to_dict() == {
        "q2": "possibly miskeyed",
        "q5": "tells nothing: strong and weak students do alike",
        "q7": "tells nothing: nearly everyone is right",
        "q10": "possibly miskeyed",
    }
    valid_questions = table.index.difference(list(faults))
    errors = (table[truth.questions.columns] - truth.questions).loc[valid_questions]
    assert (errors.abs().mean() < 0.15).all()


@pytest.mark.parametrize("students", [1, 2, 8, 25, 40])
def test_audit_flags_nothing_in_a_small_valid_class(planted, students):
    table = kt.audit(kt.read_log(planted(students=students, questions=20).frame))
    assert (table["flag"] == "").all()
    assert np.isfinite(table[["difficulty", "discrimination"]]).all().all()


def test_audit_counts_only_first_attempts(planted):
    frame = planted(students=60, questions=10).frame
    repeated = pd.concat([frame, frame.assign(correct=1)])
    pd.testing.assert_frame_equal(kt.audit(kt.read_log(repeated)), kt.audit(kt.read_log(frame)))


def test_audit_gives_no_parameters_to_history_and_unanswered_questions(planted):
    _, later = kt.read_log(planted(students=30, questions=10).frame).split(0.2, by="time")
    table = kt.audit(later)
    assert table["answers"].tolist() == [0] * 8 + [30] * 2
    assert table["difficulty"].isna().tolist() == [True] * 8 + [False] * 2


def test_audit_rejects_a_table_and_a_log_without_first_attempts():
    repeats = pd.DataFrame({"student": "a", "question": "q", "correct": [0, 1, 1, 0]})
    with pytest.raises(kt.ArgumentError, match="read_log"):
        kt.audit(repeats)
    with pytest.raises(kt.DataError, match="no first attempt"):
        kt.audit(kt.read_log(repeats).split(0.5, by="time")[1])


@pytest.mark.slow
@pytest.mark.parametrize(("students", "questions"), [(5, 15_000), (25, 3000)])
def test_audit_keeps_the_scale_for_few_students_with_long_histories(students, questions):
    dataset = kt.datasets.Simulated(students=students, questions=questions, answers=3 * questions)
    table = kt.audit(dataset.log)
    assert 0.2 < table["discrimination"].median() < 2
    assert table["difficulty"].corr(dataset.difficulty, method="spearman") > 0.4
    assert (table["flag"] == "possibly miskeyed").mean() < 0.01
