"""Tables, gradebooks, encodings and times that must be read correctly or rejected."""

import csv
from datetime import UTC, datetime

import pandas as pd
import pytest

import graphkt as kt
from graphkt.reading import read_questions
from graphkt.reading.values import timestamps

HEADER = "student,question,correct"


@pytest.fixture
def write_csv(tmp_path):
    def write(text, name="answers.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def get_answers(log):
    frame = log.to_frame()
    words = frame["question"].astype(str) + ":" + frame["correct"].astype(str)
    return words.groupby(frame["student"].astype(str).to_numpy()).agg(" ".join).to_dict()


def build_table(**columns):
    return pd.DataFrame({"question": list("abc"), "student": "s", "correct": 1} | columns)


def build_grid(**columns):
    """Three students who each answer the same four questions."""
    return pd.DataFrame({"user": sorted("rst" * 4), "item": list("abcd" * 3)} | columns)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Answer Time (%)", ["81.50%", "12.00%", "30.00%"]),
        ("Answer Time (%)", [0.815, 0.12, 0.3]),
        ("timestamp", ["81%", "12%", "30%"]),
    ],
)
def test_percentages_do_not_order_answers(name, values):
    log = kt.read_log(build_table(**{name: values}))
    assert get_answers(log) == {"s": "a:1 b:1 c:1"}
    assert log.times is None


@pytest.mark.parametrize("name", ["answer_time", "time_done", "end_time"])
def test_durations_under_a_timestamp_name_require_an_option(name):
    frame = build_table(**{name: [16.3, 2.4, 6.0]})
    with pytest.raises(kt.DataError, match=f'timestamp="{name}" or response_time="{name}"'):
        kt.read_log(frame)
    assert get_answers(kt.read_log(frame, response_time=name)) == {"s": "a:1 b:1 c:1"}
    assert get_answers(kt.read_log(frame, timestamp=name)) == {"s": "b:1 c:1 a:1"}


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("skill", [0.73125, -0.41871, 1.20034], "skills"),
        ("tag", [True, False, True], "skills"),
        ("answer_type", ["correct", "incorrect", "correct"], "question_type"),
        ("duration", [1_700_000_000, 1_700_000_060, 1_700_000_090], "response_time"),
        ("time_taken", ["80%", "10%", "35%"], "response_time"),
        ("order", ["80%", "10%", "35%"], "order"),
    ],
)
def test_optional_role_is_not_assigned_against_the_values(name, values, role):
    log = kt.read_log(build_table(**{name: values}))
    assert get_answers(log) == {"s": "a:1 b:1 c:1"}
    assert not any(f"{role} = " in note for note in log.notes)
    assert any(note.startswith(f"{name!r} is not read as {role}") for note in log.notes)


def test_answer_type_that_varies_within_questions_is_not_a_question_type():
    log = kt.read_log(build_grid(correct=1, answer_type=["typed", "hint", "timeout"] * 4))
    assert "question_type" not in log.catalog.attributes


def test_flag_is_not_a_question_id():
    frame = pd.DataFrame({"student": "s", "problem": ["yes", "no"], "correct": [1, 0]})
    with pytest.raises(kt.DataError, match=r'right/wrong values.*question="problem"'):
        kt.read_log(frame)
    assert get_answers(kt.read_log(frame, question="problem")) == {"s": "yes:1 no:0"}
    assert get_answers(kt.read_log(frame.assign(problem_name=["a", "b"]))) == {"s": "a:1 b:0"}


def test_row_id_is_not_a_student_id():
    frame = build_grid(correct=1, uid=range(12)).rename(columns={"user": "username"})
    with pytest.raises(kt.DataError, match='student="uid" or student="username"'):
        kt.read_log(frame)
    assert list(kt.read_log(frame, student="username").students) == ["r", "s", "t"]


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        ([3] * 4 + [1] * 4 + [2] * 4, "constant for each student"),
        ([1, 2, 5, 2] * 3, "constant for each question"),
        ([1, 2, 3, 4, 0, 1, 2, 3, 1, 1, 2, 3], "running total"),
    ],
)
def test_totals_and_weights_are_not_scores(scores, cause):
    frame = build_grid(points=scores, solved=[1, 0, 0] * 4)
    with pytest.raises(kt.DataError, match=f"{cause}.*correct="):
        kt.read_log(frame, pass_mark=1)
    assert kt.read_log(frame, correct="solved").correct.tolist() == [1, 0, 0] * 4


def test_maximum_below_most_scores_requires_an_option():
    frame = build_table(score=[80, 40, 90], max_points=5).drop(columns="correct")
    with pytest.raises(kt.DataError, match="max_score=False"):
        kt.read_log(frame)
    assert kt.read_log(frame, max_score=False, pass_mark=50).correct.tolist() == [1, 0, 1]


SCANNED_EXAM = (
    "{},Name,Total Marks,Q 1 Options,Q 1 Key,Q 1 Marks,Q 2 Options,Q 2 Key,Q 2 Marks\n"
    "A,Wren,1,A,A,1,C,B,0\nB,Rook,1,C,D,0,A,A,1\n"
)
SEPARATE_VERSIONS = {"Wren": "A/Q 1:1 A/Q 2:0", "Rook": "B/Q 1:0 B/Q 2:1"}


@pytest.mark.parametrize("name", ["Exam Set", "Version", "test_form", "Booklet No", "Variante"])
def test_wide_versions_have_separate_question_ids(write_csv, name):
    path = write_csv(SCANNED_EXAM.format(name))
    assert get_answers(kt.read_log(path)) == SEPARATE_VERSIONS
    assert list(kt.read_log(path, version=False).catalog.questions) == ["Q 1", "Q 2"]


@pytest.mark.parametrize("name", ["Form", "Colour"])
def test_uncertain_version_column_requires_an_option(write_csv, name):
    path = write_csv(SCANNED_EXAM.format(name))
    with pytest.raises(kt.DataError, match=r"shuffled versions.*version="):
        kt.read_log(path)
    assert get_answers(kt.read_log(path, version=name)) == SEPARATE_VERSIONS


def test_school_form_is_not_a_version(write_csv):
    log = kt.read_log(write_csv("Name,Form,Q1,Q2\nAna,7A,1,0\nBo,7B,0,1"))
    assert get_answers(log) == {"Ana": "Q1:1 Q2:0", "Bo": "Q1:0 Q2:1"}


@pytest.mark.parametrize("options", [{}, {"keep": []}])
def test_long_versions_require_an_option(write_csv, options):
    path = write_csv(f"{HEADER},Key Version\nash,1,1,A\nash,2,0,A\nelm,1,0,B\nelm,2,1,B")
    with pytest.raises(kt.DataError, match=r'version="Key Version".*version=False'):
        kt.read_log(path, **options)
    log = kt.read_log(path, version="Key Version", **options)
    assert get_answers(log) == {"ash": "A/1:1 A/2:0", "elm": "B/1:0 B/2:1"}
    assert get_answers(kt.read_log(log.to_frame())) == get_answers(log)
    assert kt.read_log(path, version=False, **options).num_questions == 2


def test_differing_answer_keys_reveal_versions(write_csv):
    with pytest.raises(kt.DataError, match="'key' has several values"):
        kt.read_log(write_csv(f"{HEADER},key\nash,Q1,1,A\nelm,Q1,0,D"))


def test_version_does_not_split_named_questions():
    frame = build_grid(correct=1, version=[1, 2, 3] * 4)
    assert kt.read_log(frame).num_questions == 4


def test_versions_in_separate_files_require_an_option(write_csv):
    paths = [write_csv(f"{HEADER},version\n{v}1,Q1,1,{v}", f"{v}.csv") for v in "AB"]
    with pytest.raises(kt.DataError, match='version="version"'):
        kt.read_log(paths)
    assert list(kt.read_log(paths, version="version").catalog.questions) == ["A/Q1", "B/Q1"]


# The export, the row of maxima that the error asks for, and the answers with that row.
GROUPED_EXPORTS = {
    "prefixed fields": (
        "ID,Total points,Half?,Points - Half?,Twice?,Points - Twice?,Score - Half?,Esito\n"
        "1,1,5,1,9,0,1,0.75\n",
        "Max points,,,1,,1,,",
        {"1": "Points - Half?:1 Points - Twice?:0"},
    ),
    "translated fields": (
        "Name,Half?,Punkte – Half?,Twice?,Punkte – Twice?\nAda,1,0,0,1\n",
        "Max points,,1,,1",
        {"Ada": "Punkte – Half?:0 Punkte – Twice?:1"},
    ),
    "responses under slots": (
        "Name,Q1,Points - Q1,Q2,Points - Q2\nAda,4,0,2,1\n",
        "Max points,,1,,1",
        {"Ada": "Points - Q1:0 Points - Q2:1"},
    ),
    "numbered fields": (
        "QuizName,StudentID,Earned Points,Key Version,Stu1,PriKey1,Points1,Stu2,PriKey2,Points2\n"
        "Sums,301,1,1,A,A,1,A,B,0\nSums,302,1,2,C,D,0,A,A,1\n",
        ",Max points,,,,,1,,,1",
        {"301": "Sums/1/Points1:1 Sums/1/Points2:0", "302": "Sums/2/Points1:0 Sums/2/Points2:1"},
    ),
    "numbered maxima": (
        "LastName,ZipGradeID,EarnedPts,Key1,EarnedPt1,PossPt1,Key2,EarnedPt2,PossPt2\n"
        "Bird,301,1,A,1,1,,0,0\n",
        "Max points,,,,1,,,,",
        {"Bird": "EarnedPt1:1"},
    ),
    "suffixed maxima": (
        "SID,Sums,Sums - Max Points,Shapes,Shapes - Max Points\nB11,10,10,15,20\n",
        "Max points,10,,20,",
        {"B11": "Sums:1 Shapes:0"},
    ),
    "one question": (
        "SID,Sums,Sums - Max Points\nB11,6,10\n",
        "Max points,10,",
        {"B11": "Sums:0"},
    ),
}


@pytest.mark.parametrize("case", GROUPED_EXPORTS)
def test_column_groups_require_a_row_of_maxima(write_csv, case):
    export, maxima, expected = GROUPED_EXPORTS[case]
    for options in ({}, {"pass_mark": 1}):
        with pytest.raises(kt.DataError, match=r"several columns for one question.*'Max points'"):
            kt.read_log(write_csv(export), layout="gradebook", **options)
    assert get_answers(kt.read_log(write_csv(export + maxima), layout="gradebook")) == expected


def test_totals_ids_and_versions_are_not_questions(write_csv):
    path = write_csv(
        "Name,CustomID,Version,Earned Points,PossiblePts,Area,Volume\n"
        "Ana,7,1,9,10,5,3\nBo,8,2,6,10,1,4"
    )
    log = kt.read_log(path, layout="gradebook", pass_mark=4)
    assert get_answers(log) == {"Ana": "Area:1 Volume:0", "Bo": "Area:0 Volume:1"}


@pytest.mark.parametrize("values", [(40117, 40152, 40188), (5, 5, 5)])
def test_unrecognised_id_or_maximum_is_rejected(write_csv, values):
    text = "Name,Zahl,Area,Volume\nAna,{},5,3\nBo,{},1,4\nCy,{},2,2\n".format(*values)
    for options in ({}, {"pass_mark": 4}):
        with pytest.raises(kt.DataError, match=r"'Zahl'.*may not be a question") as error:
            kt.read_log(write_csv(text), layout="gradebook", **options)
        assert "pass_mark" not in str(error.value)
    log = kt.read_log(write_csv(text + "Max points,,5,4"))
    assert log.correct.tolist() == [1, 0, 0, 1, 0, 0]


def build_roster(names):
    return HEADER + "".join(f"\n{name},q,1" for name in names)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1250", ["Łukasz", "Małgorzata"]),
        ("cp1250", ["Jiří", "Dvořák"]),
        ("cp1250", ["Szűcs", "Erdős"]),
        ("cp1254", ["Yılmaz", "Şahin", "Doğan"]),
        ("mac-roman", ["Müller", "Jörg"]),
        ("mac-roman", ["José"]),
    ],
)
def test_other_latin_encodings_require_an_option(write_csv, encoding, names):
    path = write_csv(build_roster(names), encoding=encoding)
    with pytest.raises(kt.DataError, match=f'encoding="{encoding}"'):
        kt.read_log(path)
    assert list(kt.read_log(path, encoding=encoding).students) == names


@pytest.mark.parametrize(
    "names",
    [
        ["Hélène", "Anaïs", "Françoise"],
        ["Müller", "Weiß"],
        ["Muñoz", "María"],
        ["João", "Simões"],
        ["Søren", "Kjær"],
        ["Niccolò", "O’Brien", "cm³"],
    ],
)
def test_western_text_needs_no_option(write_csv, names):
    assert list(kt.read_log(write_csv(build_roster(names), encoding="cp1252")).students) == names


@pytest.mark.parametrize(
    "summary",
    ["Total,,2", ",TOTAL:,2", "Average,,0.5", "ash Total,,1", "Total,q1,1", "elm,Total,1"],
)
def test_summary_row_is_dropped_and_counted(write_csv, summary):
    log = kt.read_log(write_csv(f"{HEADER}\nash,q1,1\nash,q2,0\nelm,q1,0\nelm,q2,1\n{summary}"))
    assert get_answers(log) == {"ash": "q1:1 q2:0", "elm": "q1:0 q2:1"}
    assert "dropped 1 row of totals or averages" in log.notes


def test_ids_that_resemble_summaries_are_not_dropped(write_csv):
    log = kt.read_log(write_csv(f"{HEADER}\nMean,sum,1\nMean,total,0"))
    assert get_answers(log) == {"Mean": "sum:1 total:0"}


def test_skills_that_differ_in_letter_case_are_merged(write_csv):
    first = write_csv(f"{HEADER},skills\nash,q1,1,FRACTIONS\nash,q1,1,fractions\nash,q2,0,area")
    log = kt.read_log(first)
    assert log.to_frame()["skills"].tolist() == ["FRACTIONS", "FRACTIONS", "area"]
    question_table = pd.DataFrame({"question": ["q2", "q3"], "skills": ["Area", "AREA"]})
    assert list(kt.read_log(first, questions=question_table).catalog.skills) == [
        "FRACTIONS",
        "area",
    ]
    assert list(read_questions(question_table).skills) == ["Area"]
    second = write_csv(f"{HEADER},skills\nelm,q3,1,Fractions", "second.csv")
    assert list(kt.read_log([first, second]).catalog.skills) == ["FRACTIONS", "area"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1700000000000, 1700000100, 1700000200000], "row 1.*mixed time units"),
        ([1700000000, 1700000100000, 1700000200], "row 1.*units are mixed"),
        ([1700000000, 0, 1700000200], "row 1.*placeholder"),
        (["2024-03-01", "1900-01-01", "2024-03-03"], "row 1.*wrong year"),
        (["2024-03-01", "2206-03-02", "2024-03-03"], "row 1.*year 2206"),
        (
            ["2024-03-01T09:00+02:00", "2024-03-01T08:00", "2024-03-02T09:00Z"],
            "row 1.*no time zone",
        ),
        (
            ["3/14/2024 9:00 AM EST", "3/14/2024 9:05 AM", "3/15/2024 9:00 AM"],
            "row 1.*no time zone",
        ),
        (
            [datetime(2024, 3, 1, 9, tzinfo=UTC), datetime(2024, 3, 1, 8), datetime(2024, 3, 2, 9)],
            "row 1.*no time zone",
        ),
    ],
)
def test_inconsistent_timestamps_are_rejected(values, cause):
    frame = build_table(timestamp=values)
    with pytest.raises(kt.DataError, match=f"{cause}.*timestamp=False"):
        kt.read_log(frame)
    assert get_answers(kt.read_log(frame, timestamp=False)) == {"s": "a:1 b:1 c:1"}


def test_long_offsets_require_their_unit():
    frame = build_table(timestamp=[0, 5_000, 8_000_000_000])
    with pytest.raises(kt.DataError, match="time_unit="):
        kt.read_log(frame)
    assert kt.read_log(frame, time_unit="ms").times.tolist() == [0, 5, 8_000_000]


def test_files_with_and_without_a_zone_are_rejected_if_the_order_depends_on_it(write_csv):
    aware, same_day, next_week = (
        write_csv(f"{HEADER},timestamp\ns,{question},1,2024-03-{time}", f"{question}.csv")
        for question, time in (("p", "01 09:00+02:00"), ("q", "01 08:00"), ("r", "08 08:00"))
    )
    with pytest.raises(kt.DataError, match=r"p\.csv have a time zone and those of q\.csv"):
        kt.read_log([aware, same_day])
    assert get_answers(kt.read_log([next_week, aware])) == {"s": "p:1 r:1"}


def test_far_future_is_parsed_but_invalid_as_answer_timestamp():
    seconds = timestamps.parse_timestamp("2099-01-01")
    assert seconds == 4_070_908_800
    with pytest.raises(kt.DataError, match="year 2099"):
        timestamps.validate_answer_timestamp(seconds)


def test_dropped_timestamp_column_is_reported():
    log = kt.read_log(build_table(timestamp=0))
    assert "dropped the timestamps in 'timestamp': all are 0 or blank" in log.notes
    assert not any("timestamp = " in note for note in log.notes)


@pytest.mark.parametrize("text", ["Which are even?\n12, 35, 88, 67, 50", "Sort:\n4,1,9,7\n8,2,5,3"])
def test_multiline_cell_with_many_separators_is_read(tmp_path, text):
    with (tmp_path / "questions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "text", "skills"], ["a", text, "parity"]])
    log = kt.read_log(build_table(), questions=tmp_path / "questions.csv")
    assert log.to_frame()["text"].iloc[0] == text


@pytest.mark.parametrize("rows", ['s,a,1,"\ns,b,0,x\ns,c,1,"', 's,a,1,"x\ns,b,0,y\ns,c,1,"z"'])
def test_stray_quotes_that_enclose_rows_are_rejected(write_csv, rows):
    with pytest.raises(kt.DataError, match=r"line 2.*encloses the next 2 lines"):
        kt.read_log(write_csv(f"{HEADER},skills\n{rows}\n"))


@pytest.mark.real_data
def test_xes3g5m_questions_are_read(real_data):
    catalog = read_questions(real_data / "xes3g5m/questions.csv.gz")
    assert len(catalog.skills) == 865


def test_compact_date_with_minutes_is_not_read_as_epoch_milliseconds(write_csv):
    log = kt.read_log(write_csv(f"{HEADER},timestamp\nash,q1,1,202403140905"))
    assert log.to_frame()["timestamp"].tolist() == [pd.Timestamp("2024-03-14 09:05")]
