"""Valid platform exports that a naive parser would misread."""

import json

import numpy as np
import pandas as pd
import pytest

import graphkt as kt


@pytest.fixture
def read_text(tmp_path):
    def read_text(content, name="quiz.csv", **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return kt.read_log(tmp_path / name, **options)

    return read_text


def format_answers(log):
    """Return each student's answers in order, as `question:correct`."""
    frame = log.to_frame()
    words = frame["question"].astype(str).str.removeprefix("quiz/") + ":"
    words += frame["correct"].astype(str)
    return words.groupby(frame["student"].astype(str).to_numpy()).agg(" ".join).to_dict()


def format_times(log):
    return log.to_frame()["timestamp"].dt.strftime("%H:%M").tolist()


def has_note(log, text):
    return any(text in note for note in log.notes)


# Moodle

ENGLISH = "Last name,First name,Email address,Status,Started,Completed,Duration,Grade/4.00"
GERMAN = "Nachname,Vorname,E-Mail-Adresse,Status,Begonnen,Beendet,Dauer,Bewertung/4.00"


def build_attempt(student, marks, day=3):
    start, end = f"{day} March 2026 2:05 PM", f"{day} March 2026 2:15 PM"
    return f"Lee,Al,{student}@x,ok,{start},{end},10 mins,{marks}\n"


@pytest.mark.parametrize(("header", "prefix"), [(ENGLISH, "Q."), (GERMAN, "F")])
def test_moodle_slots_may_have_any_label(read_text, tmp_path, header, prefix):
    labels = ["2a", "3.1", "Bonus", "2a", "B 1/2"]
    slots = ",".join(f"{prefix} {label} /1.00" for label in labels)
    log = read_text(f"{header},{slots}\n" + build_attempt("a", "3,1,0,1,0,1"))
    expected = {"a@x": "Q2a:1 Q3.1:0 QBonus:1 Q2a (2):0 QB 1/2:1"}
    assert format_answers(log) == expected
    assert format_answers(kt.read_log(pd.read_csv(tmp_path / "quiz.csv"))) == expected


def test_moodle_subtotals_are_not_questions(read_text):
    header = f"{ENGLISH},Part 1/1.00,Part 2/1.00"
    log = read_text(f"{header},Q. 1 /1.00,Q. 2 /1.00\n" + build_attempt("a", "1,0,1,1,0"))
    assert format_answers(log) == {"a@x": "Q1:1 Q2:0"}
    assert has_note(log, "subtotals ['Part 1/1.00', 'Part 2/1.00']")
    with pytest.raises(kt.DataError, match="show the marks for each question"):
        read_text(f"{header}\n" + build_attempt("a", "1,0,1"))


@pytest.mark.parametrize(
    ("header", "names", "expected"),
    [
        (GERMAN, ["C1-Sums-Bewertungen", "C1-Sums-Bewertungen (1)"], (4, 2)),
        (GERMAN, ["C1-Sums-Bewertungen(1)", "C1-Sums-Bewertungen(2)"], (4, 2)),
        (ENGLISH, ["C1-Sums-grades", "C1-Sums-grades-2"], (4, 2)),
        (ENGLISH, ["Maths-7b-Quiz (1)", "Maths-7b-Quiz (2)"], (6, 4)),
    ],
)
def test_moodle_downloads_of_one_quiz_share_question_ids(tmp_path, header, names, expected):
    first = f"{header},Q. 1 /1.00,Q. 2 /1.00\n" + build_attempt("a", "1,1,0")
    (tmp_path / f"{names[0]}.csv").write_text(first)
    (tmp_path / f"{names[1]}.csv").write_text(first + build_attempt("b", "1,0,1", day=4))
    log = kt.read_log(tmp_path)
    assert (len(log), log.num_questions) == expected


@pytest.mark.parametrize("header", [ENGLISH, GERMAN])
def test_moodle_skipped_question_is_wrong_only_in_a_finished_attempt(read_text, header):
    log = read_text(
        f"{header},Q. 1 /1.00,Q. 2 /1.00,Q. 3 /0.00\n"
        + build_attempt("a", "1.00,1.00,-,-")
        + build_attempt("b", "0.00,-,-,-")
        + build_attempt("c", "Not yet graded,Requires grading,-,-")
        + "Lee,Al,d@x,In progress,3 March 2026 2:05 PM,-,-,-,1.00,-,-\n"
    )
    expected = {"a@x": "Q1:1 Q2:0", "b@x": "Q1:0 Q2:0", "c@x": "Q2:0", "d@x": "Q1:1"}
    assert format_answers(log) == expected
    assert has_note(log, "counted 4 skipped questions")


def test_moodle_notes_that_random_questions_share_a_slot(read_text):
    log = read_text(f"{ENGLISH},Q. 1 /1.00\n" + build_attempt("a", "1,1"))
    assert has_note(log, "does not identify random questions")


# Canvas


def build_analysis(questions, *rows, summary="n correct,n incorrect,score"):
    """Each row is one student's attempt, a day after the previous row's."""
    lines = [f"S,{day},2026-03-0{day} 14:05:00 UTC,{row}" for day, row in enumerate(rows, 1)]
    return "\n".join([f"name,id,submitted,{questions},{summary}", *reversed(lines)])


@pytest.mark.parametrize("summary", ["n correct,n incorrect,score", "n richtig,n falsch,Punkte"])
def test_canvas_ungraded_essay_has_no_mark(read_text, summary):
    rows = ["4,1.0,Carry,0.0,2,0,1.0", "5,0.0,Because,0.0,1,1,0.0", "4,1.0,,0.0,2,0,1.0"]
    log = read_text(build_analysis("1: 2+2,1.0,2: Why?,5.0", *rows, summary=summary))
    assert format_answers(log) == {"1": "1:1", "2": "1:0", "3": "1:1 2:0"}
    assert has_note(log, "['2'] await grading")


def test_canvas_question_that_everyone_missed_stays_wrong(read_text):
    questions = "1: Read this,0.0,2: Consent?,0.0,3: 2+2,1.0"
    log = read_text(build_analysis(questions, ",0,yes,0.0,5,0.0,2,1,0", ",0,yes,0.0,3,0.0,2,1,0"))
    assert format_answers(log) == {"1": "3:0", "2": "3:0"}


def test_canvas_ambiguous_ungraded_question_is_rejected(read_text):
    questions = "1: 1+1,1.0,2: 2+2,1.0,3: Why?,5.0"
    content = build_analysis(questions, "2,1.0,5,0.0,Carry,0.0,2,1,1.0")
    with pytest.raises(kt.DataError, match=r"\['2', '3'\].*await grading.*drop_blank=True"):
        read_text(content)
    assert format_answers(read_text(content, drop_blank=True)) == {"1": "1:1"}


def test_canvas_zero_beside_graded_essays_is_wrong_with_a_note(read_text):
    log = read_text(build_analysis("1: Why?,5.0", "Carry,5.0,1,0,5.0", "No idea,0.0,1,0,0.0"))
    assert format_answers(log) == {"1": "1:1", "2": "1:0"}
    assert has_note(log, "1 manually graded answer with 0 points")


@pytest.mark.parametrize(
    ("points", "cells", "expected"),
    [
        ("2.0", ["4,1.0", "4,2.0"], [1, 1]),
        ("2.0", ["a,0.5", "ab,1.0", "a,1.0", "ab,2.0"], [0, 1, 0, 1]),
        ("1.0", ["a,1.0", "ab,2.0", "a,0.5", "ab,1.0"], [0, 1, 0, 1]),
        ("2.0", ["essay.pdf,1.0", "essay.pdf,2.0"], [0, 1]),
    ],
    ids=["raised", "raised with partial credit", "lowered", "uploads with one name"],
)
def test_canvas_mark_is_out_of_the_points_of_its_version(read_text, points, cells, expected):
    log = read_text(build_analysis(f"1: Which?,{points}", *(f"{cell},1,0,1" for cell in cells)))
    assert format_answers(log) == {str(n): f"1:{label}" for n, label in enumerate(expected, 1)}


# xAPI


def build_statement(minute, activity, verb="answered", mailbox="ann@example.org", parents=()):
    return {
        "id": f"s{minute}",
        "actor": {"mbox": f"mailto:{mailbox}"},
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": {"id": activity},
        "result": {"success": True},
        "context": {"contextActivities": {"parent": [{"id": parent} for parent in parents]}},
        "timestamp": f"2026-03-03T14:{minute:02}:00Z",
    }


def test_xapi_total_of_any_parent_is_not_an_answer(read_text):
    question = build_statement(1, "q1", parents=["course", "quiz;v=2"])
    log = read_text(json.dumps([question, build_statement(2, "quiz;v=2")]), "a.json")
    assert format_answers(log) == {"ann@example.org": "q1:1"}


def test_xapi_statements_refer_to_those_of_other_files(tmp_path):
    exports = {
        "day1": [build_statement(1, "q1"), build_statement(2, "q2", parents=["quiz"])],
        "day2": [build_statement(3, "quiz"), build_statement(4, "q3")],
        "day3": [build_statement(5, "s1", "voided")],
    }
    for name, statements in exports.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"statements": statements}))
    (tmp_path / "paper.csv").write_text("student,question,correct,date\nbo,q1,0,2026-03-13\n")
    assert format_answers(kt.read_log(tmp_path)) == {"ann@example.org": "q2:1 q3:1", "bo": "q1:0"}
    invalid = build_statement(7, "q4") | {"timestamp": "soon"}
    (tmp_path / "day4.json").write_text(json.dumps([build_statement(6, "q4"), invalid]))
    with pytest.raises(kt.DataError, match=r"day4\.json, statement 2, column 'timestamp'"):
        kt.read_log(tmp_path)


def test_xapi_mailbox_is_case_insensitive(read_text):
    statements = [build_statement(1, "q1", mailbox="Ann@Example.ORG"), build_statement(2, "q2")]
    log = read_text(json.dumps(statements), "a.json")
    assert format_answers(log) == {"ann@example.org": "q1:1 q2:1"}


def test_xapi_text_has_no_html(read_text):
    statement = build_statement(1, "q1")
    description = {"en-US": "<h2>Sums</h2><p>Is 2&nbsp;+&nbsp;2 < 5?</p>\n"}
    statement["object"]["definition"] = {"description": description}
    log = read_text(json.dumps([statement]), "a.json")
    assert log.to_frame()["text"].tolist() == ["Sums Is 2 + 2 < 5?"]


# ProgSnap2


def build_events(**columns):
    events = {"EventID": [1, 2, 3, 4], "SubjectID": "s", "EventType": "Submit", "CodeStateID": 1}
    events |= {"ProblemID": ["p1", "p1", "p2", "p2"], "Score": [0, 1, 0, 1]}
    return pd.DataFrame(events | columns).to_csv(index=False)


def test_progsnap2_unknown_subject_is_not_a_student(read_text):
    log = read_text(build_events(SubjectID=["s", "UNKNOWN", "UNKNOWN", "unknown"]))
    assert format_answers(log) == {"s": "p1:0", "unknown": "p2:1"}
    assert has_note(log, "dropped 2 rows whose 'SubjectID' is UNKNOWN")


@pytest.mark.parametrize("dates", [{}, {"ServerTimestamp": "2026-03-03"}])
def test_progsnap2_order_that_repeats_for_a_student_is_rejected(read_text, dates):
    content = build_events(Order=[1, 2, 1, 2], **dates)
    with pytest.raises(kt.DataError, match=r"same value twice.*order=False"):
        read_text(content)
    assert format_answers(read_text(content, order=False)) == {"s": "p1:0 p1:1 p2:0 p2:1"}
    timestamps = [f"2026-03-03T14:0{minute}:00" for minute in (3, 4, 1, 2)]
    log = read_text(build_events(Order=[1, 2, 1, 2], ServerTimestamp=timestamps))
    assert format_answers(log) == {"s": "p2:0 p2:1 p1:0 p1:1"}


def test_progsnap2_metadata_sets_the_scope_of_order(read_text, tmp_path):
    def read_with_scope(scope, columns, order):
        properties = f"Property,Value\nEventOrderScope,{scope}\nEventOrderScopeColumns,{columns}\n"
        (tmp_path / "DatasetMetadata.csv").write_text(properties)
        return format_answers(read_text(build_events(Order=order), "MainTable.csv"))["s"]

    with pytest.raises(kt.DataError, match=r"restricts it.*ProblemID"):
        read_with_scope("Restricted", "SubjectID;ProblemID", [1, 3, 2, 4])
    with pytest.raises(kt.DataError, match="EventOrderScope None"):
        read_with_scope("None", "", [1, 3, 2, 4])
    assert read_with_scope("Restricted", "SubjectID", [1, 3, 2, 4]) == "p1:0 p2:0 p1:1 p2:1"
    assert read_with_scope("Global", "", [2, 2, 1, 3]) == "p2:0 p1:0 p1:1 p2:1"


def test_progsnap2_applies_time_zones(read_text):
    zones = ["-0500", "0", "+0530", "+0200"]
    log = read_text(build_events(ServerTimestamp="2026-03-03T14:00:00", ServerTimezone=zones))
    assert format_times(log) == ["08:30", "12:00", "14:00", "19:00"]
    log = read_text(build_events(ServerTimestamp="2026-03-03T14:00:00+02:00", ServerTimezone=zones))
    assert format_times(log) == ["12:00"] * 4


# DataShop


def build_transactions(zones, date="2026-03-03"):
    rows = {"Anon Student Id": "s", "Time": [f"{date} 14:05:00", f"{date} 17:00:00"]}
    rows |= {"Time Zone": zones, "Problem Name": "p", "Step Name": ["a", "b"]}
    return pd.DataFrame(rows | {"Attempt At Step": 1, "Outcome": ["CORRECT", "INCORRECT"]})


@pytest.mark.parametrize(
    ("zone", "date", "expected"),
    [
        ("US/Eastern", "2026-03-03", "19:05"),
        ("America/New_York", "2026-07-03", "18:05"),
        ("PDT", "2026-07-03", "21:05"),
        ("GMT-4", "2026-07-03", "18:05"),
    ],
)
def test_datashop_applies_time_zones(zone, date, expected):
    log = kt.read_log(build_transactions([zone, "UTC"], date))
    assert format_answers(log) == {"s": "p / b:0 p / a:1"}
    assert format_times(log) == ["17:00", expected]


def test_datashop_unknown_zone_is_rejected_only_among_other_zones():
    with pytest.raises(kt.DataError, match=r"'Mars' is not a zone.*timestamp=False"):
        kt.read_log(build_transactions(["Mars", "UTC"]))
    assert len(kt.read_log(build_transactions(["Mars", "UTC"]), timestamp=False)) == 2
    log = kt.read_log(build_transactions("Mars"))
    assert format_times(log) == ["14:05", "17:00"]
    assert has_note(log, "'Time Zone' is unknown")


def test_datashop_totals_of_interleaved_steps_are_cleared():
    def build_times(*minutes):
        return [f"2026-03-03 14:{minute:02}:30" for minute in minutes]

    steps = {"Anon Student Id": list("sssst"), "Problem Name": "p", "Step Name": list("cabda")}
    steps["First Transaction Time"] = build_times(4, 0, 2, 4, 5)
    steps["Step End Time"] = build_times(9, 3, 4, 6, 8)
    steps |= {"Correct First Attempt": 0, "Hints": [1, 2, 3, 4, 5], "Incorrects": [6, 7, 8, 9, 10]}
    frame = pd.DataFrame(steps | {"Step Duration (sec)": [10, 20, 30, 40, 50]})
    log = kt.read_log(frame)
    totals = log.to_frame().sort_index()[["Hints", "Incorrects", "response_time"]].astype(float)
    expected = [[1, 6, 10], [np.nan] * 3, [3, 8, 30], [4, 9, 40], [5, 10, 50]]
    np.testing.assert_array_equal(totals, expected)
    assert has_note(log, "in 1 row whose step ended after")
    sequential = kt.read_log(frame, step=False).to_frame().sort_index()
    assert sequential["Hints"].isna().tolist() == [True, True, False, False, False]
    assert has_note(kt.read_log(frame.drop(columns="Step End Time")), "cannot be detected")


# Anki and Riiid


def test_anki_previews_are_not_reviews(read_text):
    log = read_text(
        "id,cid,ease,ivl,factor,time,type\n"
        "1739786400000,1,3,1,0,900,0\n1739872800000,2,1,-60,0,900,3\n"
        "1739959200000,3,4,0,0,900,3\n1740045600000,4,1,7,2500,900,3\n"
    )
    assert format_answers(log) == {"learner": "1:1 4:0"}
    assert has_note(log, "dropped 2 rows of previews")


def build_reviews(**columns):
    index = np.arange(40)
    reviews = {"user_id": index // 10, "card_id": index % 4, "review_rating": 1 + index % 3}
    reviews |= {
        "review_time": 1739786400000 + 90_500 * index,
        "review_duration": 5500 + 500 * index,
    }
    return pd.DataFrame(reviews | columns)


def test_layouts_convert_milliseconds_to_seconds():
    for options in ({}, {"response_time": "Review duration"}):
        log = kt.read_log(build_reviews(), **options)
        assert log.columns["response_time"][:2].tolist() == [5.5, 6]
    log = kt.read_log(build_reviews(thinking=7), response_time="thinking")
    assert set(log.columns["response_time"]) == {7}
    riiid = {
        "user_id": 1,
        "content_id": [5, 3],
        "task_container_id": [0, 1],
        "timestamp": [0, 60137],
    }
    riiid |= {"answered_correctly": 1, "prior_question_elapsed_time": [None, 21001]}
    log = kt.read_log(pd.DataFrame(riiid))
    np.testing.assert_array_equal(log.columns["response_time"], [21.001, np.nan])


def scale_times(log, factor):
    return kt.read_log(log.to_frame().eval(f"response_time = response_time * {factor}"))


def fit_saint_plus(log):
    return kt.SAINTPlus(dim=8, heads=2, max_epochs=1, validation=0).fit(log)


def test_saint_plus_predicts_the_same_from_milliseconds_and_seconds():
    seconds = kt.read_log(build_reviews(thinking=np.arange(40) + 5), response_time="thinking")
    milliseconds = scale_times(seconds, 1000)
    model = fit_saint_plus(milliseconds)
    expected = fit_saint_plus(seconds).probabilities(seconds)
    np.testing.assert_array_equal(model.probabilities(milliseconds), expected)
    with pytest.raises(kt.DataError, match=r"median response_time is 24\.5 .* was 24,500"):
        model.predict(seconds)


def test_model_fitted_on_milliseconds_rejects_seconds():
    seconds = kt.read_log(build_reviews())
    milliseconds = scale_times(seconds, 1000)
    model = kt.LogisticKT().fit(milliseconds)
    for log in (seconds.select(["0"]).head(2), scale_times(seconds, 1)):
        with pytest.raises(kt.DataError, match=r"units differ.*response_time \* 1000"):
            model.predict(log)
    with pytest.raises(kt.DataError, match="units differ"):
        model.partial_fit(kt.read_log(build_reviews(user_id=9)))
    assert len(model.predict(milliseconds)) == 40
    with pytest.raises(kt.DataError, match=r"units differ.*response_time / 1000"):
        kt.LogisticKT().fit(seconds).predict(milliseconds)


def test_pykt_files_hold_milliseconds(tmp_path):
    log = kt.read_log(build_reviews())
    kt.write_pykt(tmp_path / "out", *log.split(["0"]), folds=2)
    assert pd.read_csv(tmp_path / "out/test_quelevel.csv")["usetimes"][0].startswith("5500,6000,")
    assert kt.read_log(tmp_path / "out/test.csv").columns["response_time"][0] == 5.5


def test_saint_plus_logs_that_it_clips_response_times(capsys):
    fit_saint_plus(kt.read_log(build_reviews(thinking=400), response_time="thinking"))
    assert "clips most response times" in capsys.readouterr().err


def test_saint_plus_from_an_older_file_rejects_converted_times(tmp_path):
    log = kt.read_log(build_reviews())
    model = fit_saint_plus(log)
    # Every time exceeds 300 seconds, as milliseconds did.
    expected = model.probabilities(scale_times(log, 60))
    del model.median_time_
    model.save(tmp_path / "model.safetensors")
    loaded = kt.load(tmp_path / "model.safetensors")
    train, test = log.split(by="time")
    for converted in (log, test, train.extended(kt.read_log(build_reviews(user_id=9)))):
        for call in (loaded.predict, loaded.learners):
            with pytest.raises(kt.DataError, match=r"Fit it again.*response_time \* 1000"):
                call(converted)
    np.testing.assert_array_equal(loaded.probabilities(scale_times(log, 1000)), expected)
