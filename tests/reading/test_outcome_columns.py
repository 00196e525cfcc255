import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.base.training_hashes import TrainingHashes
from graphkt.data.column_names import OUTCOME_NAMES
from graphkt.data.post_answer_columns import find_post_answer_columns
from graphkt.features.sparse.encoder import FeatureEncoder
from graphkt.reading.outcome_columns import find_outcome_columns, parse_outcome_values


def make_table(day=0, **columns):
    row_count = len(next(iter(columns.values())))
    times = 1_700_000_001 + 86_400 * day + 7 * np.arange(row_count)
    questions = [f"q{index}" for index in range(row_count)]
    return pd.DataFrame({"student": "ana", "question": questions, "timestamp": times, **columns})


def read_columns(**columns):
    return kt.read_log(make_table(**columns))


def get_credit(log):
    return parse_outcome_values(log, "score").tolist()


def test_outcomes_are_detected_by_their_names_in_a_csv(tmp_path):
    columns = {"Hints Used": [2, None], "TRIES": [3, 1], "userAnswer": ["b", "a"], "Score": [2, 5]}
    make_table(correct=[0, 1], **columns).to_csv(tmp_path / "log.csv", index=False)
    log = kt.read_log(tmp_path / "log.csv")
    outcomes = ("hints", "attempts", "option", "credit")
    assert find_outcome_columns(log) == dict(zip(outcomes, columns, strict=True))
    np.testing.assert_array_equal(parse_outcome_values(log, "Hints Used"), [2, np.nan])
    assert parse_outcome_values(log, "TRIES").tolist() == [3, 1]


def test_question_and_history_columns_are_not_outcomes():
    names = ("hint_total", "max_attempts", "correct_answer", "prior_hints", "prior_score")
    assert (
        find_outcome_columns(read_columns(correct=[0, 1], **{name: [1, 2] for name in names})) == {}
    )


def test_hints_are_numbers_or_yes_and_no():
    log = read_columns(correct=[0, 1], hints=["Carry the one", ""], hint_used=[True, False])
    assert find_outcome_columns(log) == {"hints": "hint_used"}
    assert parse_outcome_values(log, "hint_used").tolist() == [1, 0]


def test_final_score_of_a_student_is_not_credit():
    frame = make_table(correct=[0, 1] * 20, score=[61] * 20 + [85] * 20, hints=[0] * 40)
    frame["student"] = ["ana"] * 20 + ["bo"] * 20
    assert find_outcome_columns(kt.read_log(frame)) == {"hints": "hints"}


def test_outcome_names_are_all_post_answer_columns():
    names = " ".join(OUTCOME_NAMES.values()).split()
    log = read_columns(correct=[0, 1], **{name: [1, 2] for name in names})
    assert find_post_answer_columns(names, log) == names


@pytest.mark.parametrize(
    ("columns", "pass_mark", "correct", "expected"),
    [
        ({"correct": [0, 0.25, 1]}, None, [0, 0, 1], [0, 0.25, 1]),
        ({"Score": [0, 0.75, 1]}, 0.5, [0, 1, 1], [0, 0.75, 1]),
        ({"correct": ["no", "0.5", "yes"]}, None, [0, 0, 1], [0, 0.5, 1]),
        ({"score": ["10%", "70%", "110%"]}, 60, [0, 1, 1], [0.1, 0.7, 1]),
        ({"points": [-1, 3, 5], "max_score": [4, 4, 4]}, None, [0, 0, 1], [0, 0.75, 1]),
        ({"points": [1, 3, 2], "max_score": [4, 4, 2]}, 3, [0, 1, 0], [0.25, 0.75, 1]),
        ({"points": [0, 3, 7]}, 3, [0, 1, 1], [0, 3, 7]),
        ({"points": [0, 1, 1]}, 3, [0, 0, 0], [0, 1, 1]),
        ({"correct": [0, 0.5, 1], "score": [2.0, 6.0, 9.0]}, None, [0, 0, 1], [2, 6, 9]),
    ],
)
def test_partial_credit_is_stored_and_read_back(columns, pass_mark, correct, expected):
    log = kt.read_log(make_table(**columns), pass_mark=pass_mark)
    assert log.correct.tolist() == correct
    assert log.columns["score"].tolist() == expected
    assert find_outcome_columns(log) == {"credit": "score"}
    pd.testing.assert_frame_equal(kt.read_log(log.to_frame()).to_frame(), log.to_frame())


@pytest.mark.parametrize(
    "columns",
    [{"score": [0, 1]}, {"correct": ["no", "yes"]}, {"points": [0, 4], "max_score": [2, 4]}],
)
def test_binary_scores_add_no_credit_column(columns):
    log = read_columns(**columns)
    assert list(log.columns) == ["timestamp"]
    assert get_credit(log) == [0, 1]


def test_gradebook_credit_is_a_fraction_of_the_maximum():
    gradebook = pd.DataFrame([["Max points", 1, 4], ["Ana", 1, 3]], columns=["Name", "Q1", "Q2"])
    assert get_credit(kt.read_log(gradebook)) == [1, 0.75]


def test_logs_with_and_without_credit_can_be_joined():
    days = [make_table(0, correct=[1, 0]), make_table(1, correct=[0.5, 1])]
    binary, partial = map(kt.read_log, days)
    for joined in (binary.extended(partial), partial.after(binary), kt.read_log(days)):
        assert get_credit(joined) == [1, 0, 0.5, 1]
    assert get_credit(partial.extended(kt.read_log(make_table(2, correct=[1])))) == [0.5, 1, 1]


def test_answer_identity_ignores_credit():
    binary, partial = read_columns(correct=[0, 1]), read_columns(correct=[0.5, 1])
    assert len(binary.extended(partial)) == 2
    assert kt.storage.compute_digest(TrainingHashes.from_log(binary)) == kt.storage.compute_digest(
        TrainingHashes.from_log(partial)
    )


def test_default_features_read_no_outcome():
    log = read_columns(correct=[0.5, 1], attempts=[2, 1], hints=[1, 0], option=["a", "b"])
    encoder = FeatureEncoder.fit(None, log)
    assert encoder.post_answer_columns == []
    assert (
        encoder.build_matrix(log) != encoder.build_matrix(read_columns(correct=[0, 1]))
    ).nnz == 0


def test_credit_does_not_shadow_a_score_attribute():
    question_table = pd.DataFrame({"question": ["q0", "q1"], "score": [5.0, 2.0]})
    log = kt.read_log(make_table(correct=[0.5, 1]), questions=question_table)
    assert log.to_frame()["score"].tolist() == [5, 2]
    assert find_outcome_columns(log) == {"credit": "partial_credit"}


def test_chosen_option_is_not_a_question_attribute():
    frame = make_table(correct=[0, 1], user_answer=["a", "b"], attempts=[3, 3]).assign(question="q")
    log = kt.read_log(frame, questions=frame)
    assert list(log.catalog.attributes) == ["attempts"]
    assert log.to_frame()["user_answer"].tolist() == ["a", "b"]


def test_datashop_steps_keep_hints_and_incorrects():
    row = {"Anon Student Id": "ana", "Problem Name": "p", "Step Name": "s"}
    row |= {"Correct First Attempt": 0, "Incorrects": 2, "Hints": 1}
    log = kt.read_log(pd.DataFrame([row]))
    assert find_outcome_columns(log) == {"hints": "Hints", "attempts": "Incorrects"}


def test_xapi_keeps_the_score_beside_success_and_only_chosen_responses():
    def make_statement(interaction_type, success, scaled, response):
        return {
            "actor": {"mbox": "mailto:ana@example.org"},
            "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
            "object": {"id": interaction_type, "definition": {"interactionType": interaction_type}},
            "result": {"success": success, "score": {"scaled": scaled}, "response": response},
        }

    statements = [
        make_statement("choice", False, 0.25, "b"),
        make_statement("fill-in", True, 0.75, "Ana"),
    ]
    log = kt.read_log(pd.DataFrame(statements))
    assert log.correct.tolist() == [0, 1]
    assert get_credit(log) == [0.25, 0.75]
    assert log.columns["choice"].to_strings().tolist() == ["b", None]
