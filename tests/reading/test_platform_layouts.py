import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphkt as kt

FILES = Path(__file__).parent / "files"
STEPS = FILES / "01_datashop_step_separator.tsv"
RIIID = FILES / "02_riiid_train.csv"
RETRIES = FILES / "07_datashop_tx_retries.tsv"
MINUTES = FILES / "11_datashop_step_minutes.tsv"
PROGSNAP2 = FILES / "12_progsnap2_MainTable.csv"
TRANSACTIONS = FILES / "14_datashop_tx.tsv"
STUDY = FILES / "15_datashop_tx_hint_study.tsv"
ANKI = FILES / "25_anki_revlog.csv"
XAPI = FILES / "26_xapi.json"
TABLES = [STEPS, RIIID, RETRIES, MINUTES, PROGSNAP2, TRANSACTIONS, STUDY, ANKI]


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="answers.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return kt.read_log(tmp_path / name, **options)

    return read_file


def read_frame(path):
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",")


def format_answers(log):
    """Return each student's answers as `question:correct`."""
    frame = log.to_frame()
    formatted = frame["question"].astype(str) + ":" + frame["correct"].astype(str)
    return {
        student: list(rows) for student, rows in formatted.groupby(frame["student"].astype(str))
    }


def get_skills(log):
    frame = log.to_frame()
    return {row.question: set(row.skills.split(";")) for row in frame.itertuples()}


def to_role_columns(log):
    frame = log.to_frame()
    roles = ["question", "correct", "skills", "timestamp", "step", "response_time"]
    return frame[frame.columns.intersection(roles)].astype(str).to_dict("list")


def has_note(log, text):
    return any(text in note for note in log.notes)


@pytest.mark.slow
@pytest.mark.parametrize("path", TABLES, ids=lambda path: path.stem)
def test_dataframe_workbook_and_to_frame_match_the_file(path, tmp_path):
    log = kt.read_log(path)
    read_frame(path).to_excel(tmp_path / "book.xlsx", index=False)
    for source in (read_frame(path), tmp_path / "book.xlsx", log.to_frame()):
        repeats = "attempts" if path == MINUTES and isinstance(source, pd.DataFrame) else None
        assert to_role_columns(kt.read_log(source, repeats=repeats)) == to_role_columns(log)


@pytest.mark.parametrize(
    "others", ["problem_name,outcome", "event_type,subject_id", "card_id,ease", "actor,verb"]
)
def test_plain_table_is_not_detected_as_a_platform_layout(read_file, others):
    log = read_file(f"user,item_id,is_correct,{others}\nann,q,1,1,1\n", "a.csv")
    assert format_answers(log) == {"ann": ["q:1"]}


# Riiid


def test_riiid_has_steps_and_milliseconds_but_no_lectures():
    log = kt.read_log(RIIID)
    assert format_answers(log) == {
        "801": ["41:1", "42:0", "43:1", "44:1", "45:0"],
        "802": ["42:1", "43:0", "44:1"],
    }
    assert log.columns["step"].tolist() == [0, 1, 2, 2, 3, 0, 1, 1]
    assert log.columns["timestamp"][4] == 2 * 24 * 3600
    assert has_note(log, "dropped 2 rows of lectures")
    assert format_answers(kt.read_log(RIIID, pass_mark=1)) == format_answers(log)
    assert format_answers(
        kt.read_log(read_frame(RIIID).drop(columns="content_type_id"))
    ) == format_answers(log)


@pytest.mark.parametrize("by", ["row_id", "timestamp", "content_id"])
def test_riiid_elapsed_time_belongs_to_the_previous_step(by):
    log = kt.read_log(read_frame(RIIID).sort_values(by))
    response_times = log.to_frame().sort_index()["response_time"]
    np.testing.assert_equal(response_times.to_numpy(), [21, 18, 26, 26, np.nan, 30, np.nan, np.nan])


def test_riiid_splits_only_its_tags_column_at_spaces():
    path = FILES / "03_riiid_answers_only.csv"
    log = kt.read_log(path, questions=FILES / "03_riiid_questions.csv")
    assert (len(log), log.num_skills) == (8, 4)
    assert get_skills(log)["43"] == {"301", "303", "304"}
    named = pd.DataFrame({"question": [41], "skills": ["past tense"]})
    assert list(kt.read_log(path, questions=named).catalog.skills) == ["past tense"]


# DataShop


@pytest.mark.parametrize("options", [{}, {"skill_separator": "~~"}, {"layout": "datashop-steps"}])
def test_datashop_reads_student_steps(options):
    log = kt.read_log(STEPS, **options)
    assert (len(log), log.num_students, log.num_questions, log.correct.sum()) == (6, 2, 4, 3)
    assert set(log.catalog.skills) == {"measure", "multiply", "add, with carry"}


def test_datashop_keeps_two_views_in_a_minute_but_merges_duplicates(read_file):
    expected = ["Unit K / tiles / width:0", "Unit K / tiles / width:1", "Unit K / fence / total:0"]
    log = kt.read_log(MINUTES)
    assert (len(log), log.correct.sum(), format_answers(log)["ash"]) == (5, 3, expected)
    text = MINUTES.read_text()
    assert format_answers(read_file(text + text.splitlines()[1])) == format_answers(log)


def test_datashop_steps_of_one_view_stay_separate_with_question_set():
    log = kt.read_log(STEPS, question="Problem Name")
    assert format_answers(log)["ash"] == ["tiles:1", "tiles:0", "tiles:1"]


def test_datashop_study_step_is_dropped():
    frame = read_frame(STEPS)
    frame["First Attempt"] = ["correct", "study", "correct", "hint", "correct", "incorrect"]
    log = kt.read_log(frame)
    assert log.correct.tolist() == [1, 1, 0, 1, 0]
    assert has_note(log, "dropped 1 row of study trials")


def test_datashop_keeps_first_attempts_and_separates_problems_by_unit():
    one, two = "one / tiles / width", "two / tiles / width"
    expected = {"ash": [f"{one}:0", f"{two}:1"], "elm": [f"{one}:1", f"{two}:0"]}
    log = kt.read_log(RETRIES)
    assert format_answers(log) == expected
    assert get_skills(log) == {one: {"measure"}, two: {"scale"}}
    assert has_note(log, "dropped 3 rows of later attempts")
    assert (
        format_answers(kt.read_log(read_frame(RETRIES).drop(columns="Attempt At Step")[::-1]))
        == expected
    )


def test_datashop_repeated_kc_columns_are_one_model():
    width, total = "one / tiles / width", "one / tiles / total"
    log = kt.read_log(TRANSACTIONS)
    assert format_answers(log) == {
        "ash": [f"{width}:1", f"{total}:0"],
        "elm": [f"{width}:0", f"{total}:1"],
    }
    assert get_skills(log) == {width: {"measure"}, total: {"multiply", "add"}}
    assert get_skills(
        kt.read_log(TRANSACTIONS, skills="KC (Default)", skill_separator="|")
    ) == get_skills(log)


def test_datashop_hint_is_wrong_and_study_trial_is_dropped(read_file):
    front, back = "one / cards / front", "one / cards / back"
    log = kt.read_log(STUDY)
    assert format_answers(log) == {
        "ash": [f"{front}:1", f"{back}:0"],
        "elm": [f"{front}:0", f"{back}:1"],
    }
    assert log.num_skills == 2
    text = STUDY.read_text().replace("\tINCORRECT", "\tBUG").replace("\tCORRECT", "\tOK")
    assert format_answers(
        read_file(text.replace("\tHINT\t", "\tINITIAL_HINT\t"))
    ) == format_answers(log)


def test_datashop_unknown_outcome_error_names_the_line(read_file):
    with pytest.raises(kt.DataError, match="line 5, column 'Outcome': 'MAYBE'"):
        read_file(STUDY.read_text().replace("INCORRECT", "MAYBE"))


def test_datashop_skills_option_selects_the_kc_model():
    frame = read_frame(STEPS).rename(columns={"KC (Default)": "KC (Fine)"})
    frame["KC (Single-KC)"] = "Single-KC"
    assert kt.read_log(frame).num_skills == 3
    frame["KC (Coarse)"] = "area"
    with pytest.raises(kt.DataError, match=r'several KC models.*skills="KC \(Fine\)"'):
        kt.read_log(frame)
    assert kt.read_log(frame, skills="KC (Fine)").num_skills == 3
    assert list(kt.read_log(frame, skills="KC (Coarse)").catalog.skills) == ["area"]
    log = kt.read_log(frame.rename(columns={"KC (Fine)": "KC (Default)"}))
    assert log.num_skills == 3
    assert has_note(log, "skills= chooses among ['KC (Coarse)']")


def convert_separator(text, separator):
    rows = pd.DataFrame(line.split("\t") for line in text.splitlines())
    return rows.to_csv(sep=separator, header=False, index=False)


CONVERTERS = {
    "commas": lambda text: convert_separator(text, ","),
    "semicolons": lambda text: convert_separator(text, ";"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "title": lambda text: "Export of unit one, March\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n\t\t\n"),
    "upper-case header": lambda text: text.split("\n")[0].upper() + text[text.index("\n") :],
    "day first": lambda text: text.replace("2031-03-14", "14.03.2031").replace("3/14/", "14/3/"),
    "month names": lambda text: text.replace("2031-03-14", "14 Mar 2031").replace(
        "3/14/31", "March 14, 2031"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("file_format", CONVERTERS)
@pytest.mark.parametrize("path", [STEPS, MINUTES, TRANSACTIONS], ids=lambda path: path.stem)
def test_datashop_file_format_does_not_change_the_answers(read_file, path, file_format):
    assert to_role_columns(read_file(CONVERTERS[file_format](path.read_text()))) == to_role_columns(
        kt.read_log(path)
    )


# ProgSnap2

SUBMITTED = {"P1": ["sumList:0", "sumList:1"], "P2": ["flipWord:1", "sumList:0"]}


def test_progsnap2_submissions_are_answers_and_hints_are_not():
    log = kt.read_log(PROGSNAP2)
    assert format_answers(log) == SUBMITTED
    assert has_note(log, "dropped 1 row of other events")
    assert has_note(log, "dropped 1 row without a value in 'Correct'")


def test_progsnap2_scored_runs_are_answers_without_submissions():
    frame = read_frame(PROGSNAP2).drop(columns="Correct").replace("Submit", "Run.Program")
    frame["Score"] = [0.5, None, 1, None, 1, 0]
    frame["ServerTimestamp"] = "2031-03-14T09:00:00"
    assert format_answers(kt.read_log(frame[::-1])) == SUBMITTED
    assert kt.read_log(frame, pass_mark=0.5).correct.tolist() == [1, 1, 1, 0]


def test_progsnap2_hints_for_other_events_and_labels_work():
    frame = read_frame(PROGSNAP2).drop(index=1).replace("Submit", "X-Check")
    with pytest.raises(kt.DataError, match='layout="table", student="SubjectID", drop_blank=True'):
        kt.read_log(frame)
    log = kt.read_log(frame, layout="table", student="SubjectID", drop_blank=True)
    assert format_answers(log) == SUBMITTED
    frame = read_frame(PROGSNAP2).rename(columns={"Correct": "X-Passed"})
    with pytest.raises(kt.DataError, match="Name it with correct="):
        kt.read_log(frame)
    assert format_answers(kt.read_log(frame, correct="X-Passed")) == SUBMITTED


# Anki


@pytest.mark.parametrize("options", [{}, {"pass_mark": 2}, {"student": False}])
def test_anki_review_is_wrong_only_if_rated_again(options):
    log = kt.read_log(ANKI, **options)
    assert [*format_answers(log).values()] == [["9001:0", "9002:1", "9001:1", "9002:1", "9001:1"]]


def test_anki_accepts_a_pass_mark_and_a_student_column():
    assert kt.read_log(ANKI, pass_mark=3).correct.tolist() == [0, 1, 1, 0, 1]
    frame = read_frame(ANKI).assign(user_id=list("aabbb"))
    assert format_answers(kt.read_log(frame))["a"] == ["9001:0", "9002:1"]


def test_anki_revlog_drops_manual_entries(read_file):
    text = "id|cid|usn|ease|ivl|lastIvl|factor|time|type\n"
    text += "1931245200000|7|-1|1|-60|0|0|8000|0\n1931245260000|7|-1|0|5|0|2500|0|4\n"
    text += "1931245320000|7|-1|0|9|5|2500|0|5\n1931245380500|7|-1|3|20|9|2500|3000|1\n"
    log = read_file(text)
    assert log.correct.tolist() == [0, 1]
    assert log.columns["timestamp"].tolist() == [1931245200, 1931245380.5]
    assert log.columns["response_time"].tolist() == [8, 3]
    assert has_note(log, "dropped 2 rows of manual changes")
    with pytest.raises(kt.DataError, match="line 5, column 'ease': '5' is not one of Anki's"):
        read_file(text.replace("|3|20|", "|5|20|"))


# xAPI


def build_statement(minute, question="q", verb="answered", **parts):
    return {
        "id": f"s{minute}",
        "actor": {"name": "Al", "mbox": "mailto:al@example.org"},
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": {"id": question},
        "result": {"success": True},
        "timestamp": f"2031-03-14T09:{minute:02}:00Z",
    } | parts


def test_xapi_container_does_not_change_the_answers(read_file):
    log = kt.read_log(XAPI)
    assert (len(log), log.num_students, log.num_questions, log.correct.sum()) == (4, 2, 2, 2)
    statements = json.loads(XAPI.read_text())
    response = read_file(json.dumps({"statements": statements[::-1], "more": "/page/2"}), "a.json")
    assert has_note(response, "more statements than these")
    for other in (
        response,
        read_file("\n".join(map(json.dumps, statements)), "a.jsonl"),
        read_file(json.dumps([{"statement": item} for item in statements]), "a.txt"),
        kt.read_log(pd.DataFrame(statements)),
        kt.read_log(pd.json_normalize(statements)),
    ):
        assert format_answers(other) == format_answers(log)


def test_xapi_notes_count_statements_that_are_not_answers(read_file):
    in_quiz = {"contextActivities": {"parent": [{"id": "quiz"}]}}
    statements = [
        build_statement(1, "kept", context=in_quiz),
        build_statement(1, "kept", context=in_quiz),
        build_statement(2),
        build_statement(3, "s2", "voided"),
        build_statement(4, actor={"objectType": "Group", "mbox": "mailto:team@example.org"}),
        build_statement(5, "quiz"),
        build_statement(6, "quiz", "passed"),
        build_statement(7, result={"completion": True}),
    ]
    log = read_file(json.dumps(statements), "a.json")
    assert format_answers(log) == {"al@example.org": ["kept:1"]}
    assert has_note(log, "dropped 2 rows with a verb other")
    for reason in ("of voided", "that repeat", "of groups", "about a whole quiz", "with neither"):
        assert has_note(log, f"dropped 1 row {reason}")
    with pytest.raises(kt.DataError, match=r"has no answers.*verb other than 'answered'"):
        read_file(json.dumps(statements[6:7]), "a.json")


def test_xapi_prefers_success_to_scores_without_a_pass_mark(read_file):
    results = [
        {"success": True, "score": {"scaled": 0.25}, "duration": "PT1M4.5S"},
        {"score": {"scaled": -1}, "duration": "P1DT1H"},
        {"score": {"scaled": 1}, "duration": "a while"},
        {"score": {"raw": 5, "min": 1, "max": 5}},
        {"score": {"raw": 3, "max": 4}},
    ]
    text = json.dumps([build_statement(i, f"q{i}", result=item) for i, item in enumerate(results)])
    log = read_file(text, "a.json")
    assert log.correct.tolist() == [1, 0, 1, 1, 0]
    np.testing.assert_equal(log.columns["response_time"], [64.5, 90000, np.nan, np.nan, np.nan])
    assert has_note(log, "left out 1 duration")
    assert read_file(text, "a.json", pass_mark=0.75).correct.tolist() == [0, 0, 1, 1, 1]


def test_xapi_reads_skills_from_a_path_and_keeps_question_text(read_file):
    context = {
        "contextActivities": {"category": [{"id": "add"}, {"id": "carry"}]},
        "extensions": {"http://example.org/skill": "sums"},
    }
    definition = {"interactionType": "numeric", "description": {"en-GB": "What is 7 + 5?"}}
    actor = {"account": {"homePage": "http://example.org", "name": "17"}}
    parts = {"context": context, "object": {"id": "q", "definition": definition}, "actor": actor}
    text = json.dumps([build_statement(1, **parts)])
    log = read_file(text, "a.json", skills="context.contextActivities.category")
    assert format_answers(log) == {"http://example.org / 17": ["q:1"]}
    assert get_skills(log) == {"q": {"add", "carry"}}
    assert log.to_frame()[["question_type", "text"]].values.tolist() == [
        ["numeric", "What is 7 + 5?"]
    ]
    path = "context.extensions.http://example.org/skill"
    with pytest.raises(kt.DataError, match=f"no statement has .*{path}'"):
        read_file(text, "a.json", skills=path + "s")
    assert get_skills(read_file(text, "a.json", skills=path)) == {"q": {"sums"}}


def test_xapi_error_names_the_statement(read_file):
    statements = [
        build_statement(1, verb="launched"),
        build_statement(2),
        build_statement(3, timestamp="soon"),
    ]
    with pytest.raises(kt.DataError, match="statement 3, column 'timestamp'"):
        read_file(json.dumps(statements), "a.json")


def test_integer_codes_may_be_written_as_floats(read_file):
    lectures = read_frame(RIIID).astype({"content_type_id": float, "answered_correctly": float})
    reviews = read_frame(ANKI).astype({"review_rating": float})
    for frame, path in ((lectures, RIIID), (reviews, ANKI)):
        assert to_role_columns(read_file(frame.to_csv(index=False))) == to_role_columns(
            kt.read_log(path)
        )


def test_anki_reads_each_file_as_one_student(tmp_path):
    reviews = read_frame(ANKI)
    reviews[:2].to_csv(tmp_path / "ann.csv", index=False)
    reviews[2:].to_csv(tmp_path / "bo.csv", index=False)
    log = kt.read_log(tmp_path)
    assert [len(item) for item in format_answers(log).values()] == [2, 3]
    assert has_note(log, "pass student=False")
    assert format_answers(kt.read_log(tmp_path, student=False)) == format_answers(kt.read_log(ANKI))


def test_riiid_skipped_columns_are_read_with_keep():
    assert has_note(kt.read_log(RIIID), "keep= names those to read")
    log = kt.read_log(RIIID, keep=["user_answer"])
    assert log.to_frame()["user_answer"].astype(int).tolist() == [2, 0, 1, 3, 2, 1, 0, 3]
    assert to_role_columns(log) == to_role_columns(kt.read_log(RIIID))
