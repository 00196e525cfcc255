"""Roles, values and order of plain tables."""

import ast
import re
from datetime import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.reading import log_builder

FILES = Path(__file__).parent / "files"
NOON = 1_900_000_000
DATES = ["2024-03-01", "2024-03-02", "2024-03-03"]


def make_table(questions="abc", **columns):
    """Return one student's answers, in another column order than that of `to_frame`."""
    return pd.DataFrame({"question": list(questions), "student": "s", "correct": 1} | columns)


def format_answers(log):
    """Return each student's answers as in `a1+b0 c1`, where `+` joins those of a step."""
    frame = log.to_frame().reset_index(drop=True)
    answers = frame["question"] + frame["correct"].astype(str)
    steps = answers.groupby([log.student, log.step_start]).agg("+".join)
    return " | ".join(steps.groupby(level=0).agg(" ".join))


def get_skills(log):
    return sorted(log.catalog.skills)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "answers", "expected_skills"),
    [
        ("04_underscore_skills", {}, "711 720 731 | 710 741 751", ["901", "902", "903"]),
        ("05_log_id_unsorted", {}, "a0 b1 c1 | a1 b0 c1", ["1", "2"]),
        ("05_log_id_unsorted", {"layout": "table"}, "a0 b1 c1 | a1 b0 c1", []),
        (
            "06_junyi_problemlog",
            {},
            "kite_angles0 reed_ratios1 owl_sums1 | owl_sums0 kite_angles1",
            [],
        ),
        ("08_same_time_bundle", {}, "r11+r21+r31 g10 | r10+r20+r30 g11", ["read", "verbs"]),
        ("09_doubled_rows", {"repeats": "merge"}, "a1 b0 c1 | a0 c0", []),
        ("13_na_answers", {"drop_blank": True}, "q11 q30 | q21", []),
        ("24_assist15", {}, "4010 4011 4020 | 4021 4021 4010", ["401", "402"]),
        (
            "28_eedi_answers",
            {"questions": FILES / "28_eedi_questions.csv"},
            "20011 20020 20031 | 20010 20031",
            ["900", "910", "911", "912", "920"],
        ),
        ("29_duolingo_hlr", {}, "w11+w20 w21 | w10+w31", []),
        (
            "30_assist17_actions",
            {},
            "30010 30010 30011 30021 | 30031 30010",
            ["kite-angles", "owl-sums"],
        ),
    ],
)
def test_read_log_parses_samples_of_public_data_sets(name, options, answers, expected_skills):
    path = FILES / f"{name}.csv"
    for source in (path, pd.read_csv(path)):
        log = kt.read_log(source, **options)
        assert format_answers(log) == answers
        assert get_skills(log) == expected_skills
        assert format_answers(kt.read_log(log.to_frame())) == answers


def test_drop_blank_counts_rows_and_keeps_na_as_an_id():
    log = kt.read_log(FILES / "13_na_answers.csv", drop_blank=True)
    assert "dropped 3 rows without a value in 'correct'" in log.notes
    assert format_answers(kt.read_log(make_table(["NA", "-"]), drop_blank=True)) == "NA1 -1"


def test_skills_are_split_at_spaces_only_if_numeric():
    questions = FILES / "03_riiid_questions.csv"
    log = kt.read_log(FILES / "03_riiid_answers_only.csv", layout="table", questions=questions)
    assert (len(log), get_skills(log)) == (8, ["301", "302", "303", "304"])
    assert log.to_frame().set_index("question")["skills"]["43"].iloc[0] == "301;303;304"
    for names in (["add", "add fractions", "fractions"], ["1_1", "1_2", "2_1"], ["1", "1 a", "2"]):
        assert get_skills(kt.read_log(make_table(skills=names))) == names
    assert get_skills(kt.read_log(make_table(skills="a b"), skill_separator=" ")) == ["a", "b"]
    assert get_skills(kt.read_log(make_table(skills="1 2"), skill_separator=";")) == ["1 2"]


@pytest.mark.real_data
def test_forget_se_needs_no_options(real_data):
    log = kt.read_log(real_data / "forget_se/forget_se.csv")
    assert (log.num_students, log.num_questions, log.num_skills, len(log)) == (186, 56, 10, 10_873)


def test_id_columns_take_precedence_over_names_and_texts():
    texts = make_table(["Solve for x"] * 3, question_id=[7, 8, 9])
    assert format_answers(kt.read_log(texts)) == "71 81 91"
    for name in ("student_id", "user_id"):
        assert list(kt.read_log(make_table(student="Ana", **{name: [1, 2, 2]})).students) == [
            "1",
            "2",
        ]
    log = kt.read_log(make_table(skill="x", problem_id=[1, 2, 3]), question="skill")
    assert format_answers(kt.read_log(log.to_frame())) == "x1 x1 x1"


@pytest.mark.parametrize(("ids", "other"), [("question", "question_id"), ("id", "question")])
def test_question_table_is_joined_on_the_matching_column(ids, other):
    question_table = pd.DataFrame({other: list("xyz"), ids: list("abc"), "skills": "add"})
    assert (
        kt.read_log(make_table(), questions=question_table).to_frame()["skills"].tolist()
        == ["add"] * 3
    )


@pytest.mark.parametrize("name", ["start_time", "time"])
@pytest.mark.parametrize(
    "times_of_day",
    [
        ["09:00:00", "15:00:00", "11:30:00"],
        ["9:00 AM", "3:00 pm", "11:30"],
        [time(9), time(15), time(11, 30)],
    ],
)
def test_time_of_day_is_combined_with_the_date_column(name, times_of_day):
    log = kt.read_log(make_table(date=[DATES[1], DATES[0], DATES[0]], **{name: times_of_day}))
    assert format_answers(log) == "c1 b1 a1"
    assert log.to_frame()["timestamp"].iloc[1] == pd.Timestamp("2024-03-01 15:00")


@pytest.mark.parametrize(
    ("columns", "answers", "order_pattern"),
    [
        ({}, "a1 b1 c1", "the file's rows, taken to be oldest first"),
        ({"attempted_at": [DATES[1], DATES[0], DATES[2]]}, "b1 a1 c1", "'attempted_at'"),
        ({"order": [2, 1, 3]}, "b1 a1 c1", "'order'"),
        ({"log_id": [2, 1, 3]}, "b1 a1 c1", "'log_id'"),
        ({"order": [1, 2, 1]}, "a1 b1 c1", "the file's rows"),
        ({"order_id": [9, 9, 2]}, "a1 b1 c1", "the file's rows"),
        ({"date": [DATES[1], DATES[0], DATES[0]]}, "c1 b1 a1", "'date', .* newest first"),
        ({"created_at": DATES[0], "date": DATES}, "a1 b1 c1", "'date'"),
    ],
)
def test_read_log_logs_roles_and_sort_keys(columns, answers, order_pattern, capsys):
    kt.set_verbose(True)
    assert format_answers(kt.read_log(make_table(**columns))) == answers
    assert re.search(f"student = 'student'.*; ordered by {order_pattern}", capsys.readouterr().err)


def test_order_false_disables_newest_first_detection():
    log = kt.read_log(make_table(date=[DATES[1], DATES[0], DATES[0]]), order=False)
    assert format_answers(log) == "b1 c1 a1"


@pytest.mark.parametrize("name", ["order_id", "log_id", "created_at"])
@pytest.mark.parametrize(
    ("options", "expected"), [({}, "a1 a1 b1"), ({"answer_id": "purchase"}, "a1+a1+b1")]
)
def test_rows_with_different_timestamps_are_never_merged(name, options, expected):
    frame = make_table("aab", timestamp=NOON + np.arange(3), purchase=5, **{name: NOON})
    assert format_answers(kt.read_log(frame, **options)) == expected


def test_session_id_is_not_an_answer_id():
    assert format_answers(kt.read_log(make_table("aba", log_id=5))) == "a1 b1 a1"


def test_steps_with_equal_timestamps_stay_separate():
    frame = make_table("abab", step=[1, 2, 2, 1], timestamp=NOON)
    assert format_answers(kt.read_log(frame)) == "a1+b1 b1+a1"


def test_time_unit_scales_numeric_timestamps():
    frame = make_table(timestamp=[0, 1500, 3000])
    assert kt.read_log(frame, time_unit="ms").times.tolist() == [0, 1.5, 3]
    assert kt.read_log(frame, time_unit="min").times.tolist() == [0, 90_000, 180_000]


@pytest.mark.parametrize(
    ("scores", "maximum", "pass_mark", "expected"),
    [
        (["75%", "59%", "60%"], None, 60, "101"),
        (["75%", "59%", "60%"], None, 0.6, "101"),
        (["75%", "59%", "60%"], None, "60%", "101"),
        ([0.75, 0.59, 0.6], None, "60 %", "101"),
        (["yes", "no", "3"], None, 4, "100"),
        ([2, 2, -1], [2, 3, 1], None, "100"),
        ([1, 2.1, 2], [2, 3, 3], "70%", "010"),
        ([1, 2.1, 2], [2, 3, 3], 70, "010"),
        ([1, 2.1, 2], [2, 3, 3], 2, "011"),
        (["100%", "50%", "0"], [2, 3, 3], None, "100"),
    ],
)
def test_pass_mark_applies_to_scores_on_any_scale(scores, maximum, pass_mark, expected):
    frame = make_table(score=scores, **({"max_score": maximum} if maximum else {}))
    log = kt.read_log(frame.drop(columns="correct"), pass_mark=pass_mark)
    assert "".join(map(str, log.correct)) == expected


def test_binary_labels_are_not_divided_by_max_score():
    assert format_answers(kt.read_log(make_table(max_score=5, score=[5, 4, 5]))) == "a1 b1 c1"


def test_pass_mark_must_be_numeric():
    with pytest.raises(kt.SettingError, match="percentage such as"):
        kt.read_log(make_table(), pass_mark="half")


def test_spreadsheet_error_is_parsed_as_nan():
    log = kt.read_log(make_table(response_time=["3", "#DIV/0!", "#WERT!"]))
    np.testing.assert_equal(log.columns["response_time"], [3, np.nan, np.nan])


def test_answers_with_equal_timestamps_form_one_step():
    frame = make_table(timestamp=[NOON, NOON, NOON + 1])
    log = kt.read_log(frame)
    assert log.horizon.tolist() == [0, 0, 2]
    first, rest = kt.read_log(frame[:1]), kt.read_log(frame[1:])
    for joined in (first.extended(rest), rest.after(first), first.extended(log)):
        assert joined.horizon.tolist() == [0, 0, 2]
    sequential = kt.read_log(frame, step=False)
    assert (
        format_answers(sequential)
        == format_answers(kt.read_log(sequential.to_frame()))
        == "a1 b1 c1"
    )


def test_equal_minutes_form_a_step_and_equal_dates_do_not():
    log = kt.read_log(make_table(timestamp=["2024-03-01 09:15"] * 2 + ["2024-03-01 09:16"]))
    assert format_answers(log) == "a1+b1 c1"
    assert any("2 answers share a whole minute" in note for note in log.notes)
    assert format_answers(kt.read_log(make_table(timestamp=DATES[0]))) == "a1 b1 c1"


def test_doubled_rows_are_rejected_with_their_count():
    with pytest.raises(kt.DataError, match="line 3: 5 of 10 rows repeat the row before"):
        kt.read_log(FILES / "09_doubled_rows.csv")


def test_merging_copies_keeps_second_attempts():
    frame = make_table("aabcab" * 2, correct=[1, 1, 0, 0, 0, 1] * 2)
    copies = frame.loc[frame.index.repeat(frame["question"].map({"a": 2, "b": 3, "c": 2}))]
    assert format_answers(kt.read_log(copies, repeats="merge")) == format_answers(
        kt.read_log(frame)
    )


def test_drilling_is_not_doubling_and_partial_doubling_is_rejected():
    rng = np.random.default_rng(0)
    drill = kt.read_log(make_table("a" * 2000, correct=rng.random(2000) < 0.97))
    assert not any("repeat" in note for note in drill.notes)
    frame = make_table(range(600), correct=rng.random(600) < 0.6)
    with pytest.raises(kt.DataError, match="200 of 800 rows repeat the row before"):
        kt.read_log(pd.concat([frame, frame[::3]]).sort_index())


def test_block_size_does_not_change_the_log(monkeypatch):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(1, 9, 300) for name in ("student", "question", "timestamp")}
    frame = pd.DataFrame(columns).assign(correct=rng.integers(0, 2, 300))
    for source in (frame, frame.assign(step=frame["timestamp"])):
        expected = kt.read_log(source)
        with monkeypatch.context() as patch:
            patch.setattr(log_builder, "_BLOCK_ROWS", 20)
            in_blocks = kt.read_log(source)
        assert (format_answers(in_blocks), in_blocks.notes) == (
            format_answers(expected),
            expected.notes,
        )


def make_score_table(**columns):
    return make_table(**columns).drop(columns="correct")


SHUFFLED = [DATES[1], DATES[0], DATES[2]]
DOUBLED = make_table("aabbccdd", correct=[1, 1, 0, 0] * 2)
# A table, the options passed, and the expected answers under each option that its error suggests.
HINT_CASES = {
    "a key called correct": (
        make_table(response=True, correct=[True, False, True], is_correct=[1, 0, 0]),
        {},
        {'correct="is_correct"': "a1 b0 c0", 'correct="correct"': "a1 b0 c1"},
    ),
    "names and ids that cross": (
        make_table(student=["Ana", "Ana", "Bo"], student_id=[1, 2, 2]),
        {},
        {'student="student_id"': "a1 | b1 c1", 'student="student"': "a1 b1 | c1"},
    ),
    "two ids": (
        make_table(user_id=[1, 2, 2], learner_id=1).drop(columns="student"),
        {},
        {'student="user_id"': "a1 | b1 c1", 'student="learner_id"': "a1 b1 c1"},
    ),
    "a misspelt name": (
        make_table().rename(columns={"student": "studnet"}),
        {},
        {'student="studnet"': "a1 b1 c1"},
    ),
    "a phase called step": (
        make_table(step="practice"),
        {},
        {"step=False": "a1 b1 c1", 'step="step"': "a1+b1+c1"},
    ),
    "parts of a problem called step": (
        make_table("aab", step=["x=1", "y=2", "x=1"], timestamp=[NOON, NOON, NOON + 1]),
        {},
        {"step=False": "a1+a1 b1"},
    ),
    "a step that comes back": (make_table(step=[1, 2, 1]), {}, {"step=False": "a1 b1 c1"}),
    "the account's date": (
        make_table("aba", created_at=NOON),
        {},
        {"timestamp=False": "a1 b1 a1", 'timestamp="created_at"': "a1+b1"},
    ),
    "times of day": (
        make_table(start_time=["15:00", "09:00", "16:00"]),
        {},
        {"timestamp=False": "a1 b1 c1", 'timestamp="start_time"': "b1 a1 c1"},
    ),
    "dates under another name": (
        make_table(solvedOn=SHUFFLED),
        {},
        {'timestamp="solvedOn"': "b1 a1 c1", "timestamp=False": "a1 b1 c1"},
    ),
    "two timestamp columns": (
        make_table(start_time=DATES, answered_at=SHUFFLED),
        {},
        {'timestamp="start_time"': "a1 b1 c1", 'timestamp="answered_at"': "b1 a1 c1"},
    ),
    "newest first": (
        make_table(id=[9, 8, 7]),
        {},
        {'order="id"': "c1 b1 a1", "order=False": "a1 b1 c1"},
    ),
    "a timestamp or a duration": (
        make_table(time=[30, 10, 40]),
        {},
        {'timestamp="time"': "b1 a1 c1", 'response_time="time"': "a1 b1 c1"},
    ),
    "a blank time": (make_table(timestamp=[9, None, 5]), {}, {"timestamp=False": "a1 b1 c1"}),
    "a blank order": (make_table(order=[9, None, 5]), {}, {"order=False": "a1 b1 c1"}),
    "an order in words": (make_table(order=list("zyx")), {}, {"order=False": "a1 b1 c1"}),
    "a duration in words": (make_table(duration="long"), {}, {"response_time=False": "a1 b1 c1"}),
    "day or month": (
        make_table("ab", date=["03/04/2024", "04/03/2024"]),
        {},
        {"dayfirst=True": "b1 a1", "dayfirst=False": "a1 b1"},
    ),
    "a short year": (
        make_table("ab", date=["03-04-24", "04-03-24"]),
        {},
        {"dayfirst=True": "b1 a1", "dayfirst=False": "a1 b1"},
    ),
    "a comma": (
        make_table("ab", order=["1,234", "2"]),
        {},
        {'decimal=","': "a1 b1", 'decimal="."': "b1 a1"},
    ),
    "an infinite score": (make_table(correct=[1, np.inf, 0]), {}, {"drop_blank=True": "a1 c0"}),
    "no answer": (make_table(correct=["1", "NA", "-"]), {}, {"drop_blank=True": "a1"}),
    "points and a fraction": (
        make_score_table(score=[75, 59, 60]),
        {"pass_mark": 0.6},
        {"pass_mark=60": "a1 b0 c1"},
    ),
    "points and a percentage": (
        make_score_table(score=[75, 59, 60]),
        {"pass_mark": "60%"},
        {"pass_mark=60": "a1 b0 c1"},
    ),
    "fractions and points": (
        make_score_table(score=[0.75, 0.59, 0.6]),
        {"pass_mark": 60},
        {"pass_mark=0.6": "a1 b0 c1"},
    ),
    "fractions or points": (
        make_score_table(score=[1, 1, 0], max_score=[1, 2, 2]),
        {},
        {"max_score=False": "a1 b1 c0", "max_score='max_score'": "a1 b0 c0"},
    ),
    "no maximum": (
        make_score_table(score=[1, 1, 0], max_score=[1, None, 1]),
        {},
        {"max_score=False": "a1 b1 c0"},
    ),
    "doubled": (
        DOUBLED,
        {},
        {'repeats="merge"': "a1 b0 c1 d0", 'repeats="attempts"': "a1 a1 b0 b0 c1 c1 d0 d0"},
    ),
    "a row for each skill": (
        make_table("aa", skills=list("xy")),
        {},
        {'repeats="merge"': "a1", 'repeats="attempts"': "a1 a1"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", HINT_CASES)
def test_hinted_option_gives_the_expected_log(case):
    frame, options, results = HINT_CASES[case]
    with pytest.raises(kt.DataError) as error:
        kt.read_log(frame, **options)
    for keyword, answers in results.items():
        assert keyword in str(error.value)
        option, value = keyword.split("=")
        assert (
            format_answers(kt.read_log(frame, **options | {option: ast.literal_eval(value)}))
            == answers
        )
