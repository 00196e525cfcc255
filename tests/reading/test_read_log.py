import bz2
import gzip
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkt as kt

HEADER = ["student", "question", "correct", "skills", "timestamp", "response_time"]
ROWS = [
    ["Zoë", "q2", "0", "sub", "2024-03-15 09:01:00", "1234.25"],
    ["007", "NA", "1", "a (10^n)+;x_1,[2]", "2024-03-02 10:00:00", "3.5"],
    ["Zoë", "q1", "1", "add;sub", "2024-03-14 09:00:00", "12.5"],
    ["007", "null", "0", "", "2024-03-04 10:00:00", ""],
]
FRAME = pd.DataFrame(ROWS, columns=HEADER)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
DATES = pd.to_datetime(FRAME["timestamp"])
SECONDS = (DATES - pd.Timestamp(0)).dt.total_seconds().astype(int)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="answers.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return kt.read_log(tmp_path / name, **options)

    return read_content


def assert_expected_log(log):
    frame = log.to_frame()
    assert frame["student"].tolist() == ["Zoë", "Zoë", "007", "007"]
    assert frame["question"].tolist() == ["q1", "q2", "NA", "null"]
    assert frame["correct"].tolist() == [1, 0, 1, 0]
    assert [set(cell.split(";")) for cell in frame["skills"]] == [
        {"add", "sub"},
        {"sub"},
        {"a (10^n)+", "x_1,[2]"},
        {""},
    ]
    assert frame["timestamp"].tolist() == DATES[[2, 0, 1, 3]].tolist()
    np.testing.assert_equal(frame["response_time"].to_numpy(), [12.5, 1234.25, 3.5, np.nan])


def format_csv(sep=",", **columns):
    return FRAME.assign(**columns).to_csv(index=False, sep=sep)


VARIANTS = {
    "clean": CSV,
    "tabs": format_csv("\t"),
    "semicolons and decimal commas": format_csv(";", response_time=["1.234,25", "3,5", "12,5", ""]),
    "thousands commas": format_csv(response_time=["1,234.25", "3.5", "12.5", "n/a"]),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": format_csv("\t").encode("utf-16"),
    "decomposed accent": CSV.replace("ë", "e\u0308", 1),
    "title rows": "Class 7b, spring\nexported by: student office\n\n" + CSV,
    "separator hint": "sep=;\n" + format_csv(";"),
    "blank rows": CSV.replace("3.5\n", "3.5\n\n   \n,,,,,\n") + "\n\n",
    "two files joined": CSV + ",".join(HEADER) + "\n",
    "short row": CSV.replace("10:00:00,\n", "10:00:00\n"),
    "spare separators": CSV.replace("3.5\n", "3.5,,\n"),
    "spaces": CSV.replace("Zoë,q1,1,add;sub", " Zoë , q1, 1, add; sub ").replace(
        "question,", " question ,"
    ),
    "spaces before quotes": CSV.replace(',"', ', "').replace(",q1,", ', "q1",'),
    "common names": CSV.replace(
        ",".join(HEADER), "User ID,PROBLEM_ID,IsCorrect,skill-id,Start Time,elapsed_time"
    ),
    "words": format_csv(correct=["No", "TRUE", "correct", "Incorrect"]),
    "partial credit": format_csv(correct=["0.5", "1.0", "100%", "0"]),
    "written lists": format_csv(
        skills=[repr(list(filter(None, cell.split(";")))) for cell in FRAME["skills"]]
    ),
    "epoch seconds": format_csv(timestamp=SECONDS),
    "epoch milliseconds": format_csv(timestamp=SECONDS * 1000),
    "spreadsheet days": format_csv(timestamp=SECONDS / 86_400 + 25_569),
    **{
        layout: format_csv(timestamp=DATES.dt.strftime(layout))
        for layout in (
            "%d/%m/%Y %H:%M",
            "%H:%M %d/%m/%Y",
            "%a, %d %m %Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M:%S",
            "%Y/%m/%d %H:%M",
            "%d %b %Y %H:%M",
            "%B %d, %Y %H:%M",
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y%m%d%H%M%S",
        )
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_the_same_log(read_content, variant):
    assert_expected_log(read_content(VARIANTS[variant]))


def test_file_formats_give_the_same_log(read_content, tmp_path):
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        assert_expected_log(read_content(module.compress(CSV.encode()), f"a.CSV.{suffix}"))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CSV)
        archive.writestr("__MACOSX/._a.csv", "")
    typed = FRAME.assign(
        correct=FRAME["correct"] == "1",
        timestamp=DATES,
        response_time=pd.to_numeric(FRAME["response_time"]),
    )
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(workbook, sheet_name="About")
        typed.to_excel(workbook, sheet_name="Answers", startrow=2, startcol=1, index=False)
    typed["skills"] = typed["skills"].str.split(";")
    typed.to_parquet(tmp_path / "a.parquet")
    for source in (
        *(tmp_path / f"a.{suffix}" for suffix in ("zip", "xlsx", "parquet")),
        typed,
        FRAME.astype("category"),
        FRAME.set_index("student"),
    ):
        assert_expected_log(kt.read_log(source))
    records = typed.assign(timestamp=FRAME["timestamp"]).to_dict("records")
    assert_expected_log(read_content("\n\n".join(map(json.dumps, records)), "a.jsonl"))


def test_keywords_select_columns_of_answer_and_question_tables():
    answers = FRAME.drop(columns="skills").rename(columns={"student": "Pupil No"})
    question_table = pd.DataFrame(
        {
            "id": ["q1", "q1", "q2", "NA", "spare"],
            "area": ["add", "sub", "sub", "a (10^n)+;x_1,[2]", "new"],
            "book": "b",
        }
    )
    log = kt.read_log(answers, student="pupil no", questions=question_table, skills="area")
    assert_expected_log(log)
    assert (log.num_questions, log.num_skills) == (5, 5)
    assert log.to_frame()["book"].tolist()[:3] == ["b"] * 3


def test_ids_that_differ_only_in_case_stay_separate_with_a_note():
    log = kt.read_log(pd.DataFrame({"student": ["Ana", "ana"], "question": "q", "correct": 1}))
    assert "'Ana' and 'ana' differ only in case, and are two students" in log.notes


def test_numeric_ids_are_equal_across_types():
    log = kt.read_log(
        pd.DataFrame(
            {"student": [7, "7", 7.0, "07"], "question": [1.0, 2.0, 3.0, 4.0], "correct": 1}
        )
    )
    assert list(log.students) == ["7", "07"]
    assert list(log.catalog.questions) == ["1", "2", "3", "4"]
    assert any("no skills" in note for note in log.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("q1,1", "q1,maybe"), r"answers.csv, line 4, column 'correct': 'maybe' is not"),
        (
            "title\n\n"
            + CSV.replace("sub,2024-03-15", '"s\nub",2024-03-15').replace("q1,1", "q1,"),
            "line 7, column 'correct'.*drop_blank",
        ),
        (CSV.replace("q1,1", "q1,7"), "line 4.*pass_mark"),
        (CSV.replace("007,NA", ",NA"), "line 3, column 'student': an empty cell"),
        (CSV.replace("2024-03-02 10:00:00", "soon"), "line 3, column 'timestamp': 'soon'"),
        (CSV.replace("2024-03-02 10:00:00", ""), "line 3.*order unknown"),
        (CSV.replace("3.5", "3,5"), "line 3.*7 cells"),
        (
            format_csv(timestamp="03/04/2024"),
            "line 2.*'03/04/2024' could be day/month or month/day",
        ),
        (format_csv(timestamp=["13/04/2024", "04/13/2024"] * 2), "line 3.*is not day/month"),
        (format_csv(response_time="1,234"), "decimal or a thousands comma"),
        (
            "user_id,learner_id,item,correct\n1,2,3,1\n",
            r"\['user_id', 'learner_id'\] could each be student",
        ),
        ("student,question,correct,time\n1,2,1,30\n", "a timestamp or a duration"),
        ("who,question,correct\n1,2,1\n", "no column for student.*'who'"),
        ("student,question,correct,correct\n1,2,1,0\n", "two columns named 'correct'"),
        (
            "student,question,correct,step\n1,a,1,1\n1,b,1,2\n1,c,1,1\n",
            "line 4: this step comes back",
        ),
        ("student,question,correct\n", "no answers"),
        ("", "is empty"),
        (CSV.replace("1234.25", '"1234').replace('"a (10^n)+;x_1,[2]"', "a"), "line 2.*encloses"),
        (format_csv(timestamp="24-03-30"), "short year"),
        (format_csv(timestamp="10:30 03/04/2024"), "could be day/month"),
    ],
)
def test_invalid_input_error_names_its_cause(read_content, content, message):
    with pytest.raises(kt.DataError, match=message):
        read_content(content)


def test_corrupt_files_raise_data_error(read_content):
    for name in ("a.csv.gz", "a.zip", "a.parquet", "a.xlsx", "a.jsonl"):
        with pytest.raises(kt.DataError, match=name):
            read_content(gzip.compress(CSV.encode())[:40], name)


def test_options_resolve_ambiguous_input(read_content):
    assert read_content(format_csv(timestamp="03/04/2024"), dayfirst=True).to_frame()["timestamp"][
        0
    ] == pd.Timestamp("2024-04-03")
    assert (
        read_content(format_csv(response_time="1,234"), decimal=",").to_frame()["response_time"][0]
        == 1.234
    )
    assert read_content(format_csv(correct=[59, 60, 100, 0]), pass_mark=60).to_frame()[
        "correct"
    ].tolist() == [
        1,
        0,
        1,
        0,
    ]
    log = read_content(CSV.replace("q1,1", "q1,"), drop_blank=True)
    assert len(log) == 3
    assert "dropped 1 row without a value in 'correct'" in log.notes
    assert list(
        read_content(
            "student,question,correct\nИван,q,1\n".encode("cp1251"), encoding="cp1251"
        ).students
    ) == ["Иван"]


def make_student_frame(**columns):
    return pd.DataFrame({"student": "a", "question": "q", "correct": 1, **columns})


@pytest.mark.parametrize("key", [{"order_id": [5, 5, 5, 6]}, {"timestamp": [100, 100, 100, 101]}])
def test_rows_of_one_answer_merge_and_are_counted(key):
    log = kt.read_log(make_student_frame(skills=["x", "y", "y", "x"], **key))
    assert (len(log), log.num_skills) == (2, 2)
    assert any(note.startswith("merged 2 repeated rows") for note in log.notes)


def test_repeated_row_without_id_or_precise_time_is_a_second_attempt():
    assert len(kt.read_log(make_student_frame(skills=["x", "x"]))) == 2
    assert len(kt.read_log(make_student_frame(skills=list("xyxy"), timestamp="2024-03-01"))) == 2
    assert len(kt.read_log(make_student_frame(timestamp=[100, 100]), repeats="attempts")) == 2


@pytest.mark.parametrize("ids", [{}, {"log_id": [1, 2, 3, 4]}, {"log_id": ""}])
def test_rows_that_differ_only_in_skill_require_repeats(ids):
    frame = make_student_frame(skills=list("xyxy"), **ids)
    with pytest.raises(kt.DataError, match=r"row 1: .*only in its skill"):
        kt.read_log(frame)
    assert len(kt.read_log(frame, repeats="merge")) == 2
    assert len(kt.read_log(frame, repeats="attempts")) == 4


def test_file_order_breaks_timestamp_ties():
    questions = [f"q{n}" for n in np.random.default_rng(0).permutation(300)]
    log = kt.read_log(make_student_frame(question=questions, timestamp=[9] * 150 + [5] * 150))
    assert log.to_frame()["question"].tolist() == questions[150:] + questions[:150]


def test_datashop_layout_builds_question_ids_and_splits_skills(read_content):
    header = "Anon Student Id\tProblem Hierarchy\tProblem Name\tStep Name\tFirst Transaction Time"
    header += "\tStep Duration (sec)\tCorrect First Attempt\tKC(SubSkills)\n"
    rows = "s\tU1\tP\tx=2\t2005-09-09 12:24:49.0\t43\t0\ta;1~~b\n"
    rows += "s\tU1\tP\tx=1\t2005-09-09 12:24:35.0\t.\t1\t\n"
    log = read_content(header + rows, "a.txt")
    assert log.to_frame()["question"].tolist() == ["U1 / P / x=1", "U1 / P / x=2"]
    assert list(log.catalog.skills) == ["a;1", "b"]


ID_STRATEGY = st.text("abZ07 ,;\"'|\té=", min_size=1, max_size=5).map(str.strip).filter(bool)


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(ID_STRATEGY, ID_STRATEGY, st.integers(0, 1), st.integers(1, 6)),
        min_size=1,
        max_size=25,
    ),
    st.sampled_from(",;\t|"),
)
def test_read_log_matches_a_reference_sort_and_merge(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("any") / "a.csv"
    pd.DataFrame(rows, columns=["student", "question", "correct", "timestamp"]).to_csv(
        path, index=False, sep=separator
    )
    students, first_rows = list(dict.fromkeys(row[0] for row in rows)), {}
    for student, question, correct, time in rows:
        first_rows.setdefault((student, question, time), (student, question, correct, time))
    expected = sorted(first_rows.values(), key=lambda row: (students.index(row[0]), row[3]))
    frame = kt.read_log(path, encoding="utf-8").to_frame().drop(columns="step", errors="ignore")
    assert list(frame.itertuples(index=False, name=None)) == expected
