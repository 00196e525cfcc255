import csv
import gzip
import io
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import graphkt as kt

FILES = Path(__file__).parent / "files"
GRADEBOOK = FILES / "16_gradebook_wide.tsv"
MOODLE = FILES / "17_moodle_grades.csv"
CANVAS = FILES / "18_canvas_student_analysis.csv"
FORMS = FILES / "19_google_forms.csv"


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="quiz.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return kt.read_log(tmp_path / name, **options)

    return read_file


def count_log(log):
    return len(log), log.num_students, log.num_questions, log.correct.sum()


def format_steps(log):
    """Return each student's answers as `q1:1 q2:0`, with `|` between steps."""
    frame = log.to_frame()
    frame["word"] = frame["question"].astype(str) + ":" + frame["correct"].astype(str)
    by_step = frame.groupby(["student", "step"], observed=True)["word"].agg(" ".join)
    return by_step.groupby("student", observed=True).agg(" | ".join).to_dict()


def format_times(log):
    return [str(time) for time in log.to_frame()["timestamp"].unique()]


def get_question_texts(log):
    return dict(
        zip(log.catalog.questions, log.catalog.attributes["text"].to_strings(), strict=True)
    )


def test_gradebook_skips_blank_cells_and_totals():
    log = kt.read_log(GRADEBOOK)
    assert count_log(log) == (13, 5, 3, 8)
    assert format_steps(log)["502"] == "Q1:1 Q3:0"
    assert "left out 2 cells without a mark" in log.notes
    assert "Total Score" not in log.to_frame()


EXPECTED_STEPS = {"Ana": "Q1:1 Q2:0", "Bo": "Q1:0 Q2:1"}
GRADEBOOKS = {
    "totals": "No.,Name,Class,Q1,Q2,Total (2),%,Grade\n1,Ana,7b,1,0,1,50%,C\n2,Bo,7b,0,1,1,50%,C",
    "a total in German": "Name,Q1,Q2,Summe\nMax points,2,5,7\nAna,2,1,3\nBo,1,5,6",
    "a row of maxima": "Name,Q1,Q2,Total\nMax points,2,5,7\nAna,2,1,3\nBo,1,5,6",
    "maxima below": "Name,Q1,Q2\nAna,2,1\nBo,1,5\n\nClass average,1.5,3\n  Points Possible,2,5",
    "bare max": "Name,Q1,Q2\nMax,2,5\nAna,2,1\nBo,1,5\nAverage:,#DIV/0!,3",
    "maxima in the header": "Name,Q1 (2 pts),Q2 /5\nAna,2,1\nBo,1,5",
    "maxima in brackets": "Name,Q1 (2),Q2 [out of 5]\nAna,2,1\nBo,1,5",
    "statistics": "Name,Q1,Q2\nAna,1,0\nBo,0,1\nMax,1,1\nMin,0,0\n% of class correct,50%,50%",
    "fractions": "Name,Q1,Q2\nAna,2/2,1/5\nBo,1 / 2,5/5",
    "percentages": "Name,Q1,Q2\nOut of,2,5\nAna,100%,20%\nBo,50%,100%",
    "words": "Name,Q1,Q2\nAna,yes,✗\nBo,Wrong,✓",
    "absences": "Name,Q1,Q2\nAna,1,0\nCy,abs,Absent\nDi,,N/A\nEd,EX,-\nBo,0,1",
    "other columns": "Name,Q1,Q2,Shoe size,Remark\nAna,1,0,38,good\nBo,0,1,41,",
    "an empty corner": ",Q1,Q2\nAna,1,0\nBo,0,1",
    "a bonus question": "Name,Q1,Q2,Q3\nMax marks,1,1,0\nAna,1,0,1\nBo,0,1,0",
}


@pytest.mark.parametrize("content", GRADEBOOKS.values(), ids=GRADEBOOKS)
def test_gradebook_variants_give_the_same_answers(read_file, content):
    assert format_steps(read_file(content)) == EXPECTED_STEPS


def test_gradebook_students_may_be_named_max_or_mark(read_file):
    log = read_file("Name,Q1,Q2\nMax,1,0\nMark,0,1\nMin,1,1")
    assert format_steps(log) == {"Max": "Q1:1 Q2:0", "Mark": "Q1:0 Q2:1", "Min": "Q1:1 Q2:1"}


def test_gradebook_titles_become_text_and_a_row_gives_skills(read_file):
    log = read_file(
        "Pupil,1/2 + 1/4,Half of 8,Area\nSkills,add;halve,halve,area\nAna,1,0,1\nBo,0,0,1"
    )
    assert count_log(log) == (6, 2, 3, 3)
    assert get_question_texts(log)["1/2 + 1/4"] == "1/2 + 1/4"
    assert log.to_frame()["skills"].tolist()[:3] == ["add;halve", "halve", "area"]


def test_gradebook_points_require_a_maximum_or_pass_mark(read_file):
    content = "Name,Q1,Q2\nAna,3,1\nBo,0,2\n"
    with pytest.raises(kt.DataError, match=r"line 2, column 'Q1'.*Max points.*pass_mark="):
        read_file(content)
    assert format_steps(read_file(content, pass_mark=2)) == EXPECTED_STEPS
    assert format_steps(read_file(content + "Max points,3,2")) == EXPECTED_STEPS


@pytest.mark.parametrize(("mark", "problem"), [("99", "more than"), ("B", "is not")])
def test_gradebook_error_locates_an_invalid_mark(read_file, mark, problem):
    with pytest.raises(kt.DataError, match=f"line 4, column 'Q2': '{mark}'.*{problem}"):
        read_file(f"Name,Q1,Q2\nMax points,2,2\nAna,2,1\nBo,1,{mark}")


def test_gradebook_highest_mark_row_is_not_the_maximum(read_file):
    with pytest.raises(kt.DataError, match="Max points"):
        read_file("Name,Q1,Q2\nAna,3,1\nBo,0,2\nMinimum,0,1\nMaximum,3,2")


def test_gradebook_reads_students_from_the_index():
    marks = pd.DataFrame({"Q1": [True, False], "Q2": [0, 1]}, index=["Ana", "Bo"])
    assert format_steps(kt.read_log(marks, layout="gradebook")) == EXPECTED_STEPS


def test_gradebook_duplicate_names_require_ids_or_attempts(read_file):
    content = "Name,Q1,Q2\nAna,1,0\nAna,0,1"
    with pytest.raises(kt.DataError, match=r'line 3.*column of ids.*repeats="attempts"'):
        read_file(content)
    assert format_steps(read_file(content, repeats="attempts")) == {"Ana": "Q1:1 Q2:0 | Q1:0 Q2:1"}
    assert list(read_file("Name,ID,Q1,Q2\nAna,7,1,0\nAna,8,0,1\nBo,,1,1").students) == [
        "7",
        "8",
        "Bo",
    ]


def test_gradebook_is_sorted_by_date(read_file):
    log = read_file("Name,Date,Q1,Q2\nAna,21/03/2031,1,1\nAna,14/03/2031,0,1")
    assert format_steps(log) == {"Ana": "Q1:0 Q2:1 | Q1:1 Q2:1"}
    assert format_times(read_file("Name,Date,Q1,Q2\nAna,47928,1,1\nAna,47921,0,1")) == format_times(
        log
    )


def test_gradebook_with_unknown_headings_requires_options(read_file):
    content = "Kind,Brüche,Flächen\nAna,1,0\nBo,0,1"
    with pytest.raises(kt.DataError, match="layout="):
        read_file(content)
    with pytest.raises(kt.DataError, match="student="):
        read_file(content, layout="gradebook")
    assert (
        format_steps(read_file(content, layout="gradebook", student="Kind"))["Bo"]
        == "Brüche:0 Flächen:1"
    )


def test_gradebook_is_detected_despite_options():
    question_table = pd.DataFrame({"question": ["Q1", "Q2", "Q3"], "skills": ["a|b", "b", "c"]})
    log = kt.read_log(
        GRADEBOOK, student="user_id", step=False, questions=question_table, skill_separator="|"
    )
    assert (*count_log(log), log.num_skills) == (13, 5, 3, 8, 3)
    assert "step" not in log.to_frame()


@pytest.mark.parametrize(
    "content",
    [
        "student,question,correct,q1,q2\na,x,1,0,0\nb,y,0,1,1",
        "student,question,correct,time [s],mark [raw]\na,x,1,3,1\nb,y,0,4,0",
        "timestamp,score,student,item\n2031-03-14,1,a,x\n2031-03-14,0,b,y",
        "student,question,correct\na,Q. 1 /1.00,1\nb,y,0",
        "student,question,correct\na,1: Half of 2?,1\nb,2: Double 2?,0",
    ],
)
def test_plain_table_is_not_detected_as_a_classroom_layout(read_file, content):
    assert count_log(read_file(content)) == (2, 2, 2, 1)


def test_moodle_reads_attempts_as_steps(read_file):
    log = read_file(MOODLE.read_text(), "M1-Sums-grades.csv")
    assert count_log(log) == (9, 2, 3, 5)
    assert {
        student: student_steps.replace("M1-Sums/", "")
        for student, student_steps in format_steps(log).items()
    } == {
        "ana@example.org": "Q1:1 Q2:1 Q3:0 | Q1:1 Q2:1 Q3:1",
        "bo@example.org": "Q1:0 Q2:0 Q3:0",
    }
    assert next(iter(log.catalog.questions)) == "M1-Sums/Q1"
    assert format_times(log) == [
        "2031-03-14 09:00:00",
        "2031-03-15 14:00:00",
        "2031-03-14 09:01:00",
    ]
    assert log.to_frame()["attempt_seconds"].unique().tolist() == [600, 300, 420]
    assert "dropped 1 row of averages" in log.notes
    assert count_log(kt.read_log(MOODLE, pass_mark=0.5))[-1] == 6


MOODLE_VERSIONS = {
    "new": (
        "Last name,First name,Email address,Status,Started,Completed,Duration,Grade/3.00,"
        "Q. 1 /1.00,Q. 2 /2.00",
        "{day} March 2031 9:00 AM",
        "1 hour 3 secs",
        "Overall average",
    ),
    "German": (
        "Nachname,Vorname,E-Mail-Adresse,Status,Begonnen am,Beendet,Verbrauchte Zeit,"
        '"Bewertung/3,00","F 1 /1,00","F 2 /2,00"',
        "{day}. März 2031  09:00",
        "1 Stunde 3 Sekunden",
        "Gesamtdurchschnitt",
    ),
    "Spanish": (
        "Apellido(s),Nombre,Dirección de correo,Estado,Comenzado el,Finalizado,Tiempo requerido,"
        '"Calificación/3,00","P. 1 /1,00","P. 2 /2,00"',
        "{day} de marzo de 2031  09:00",
        "1 hora 3 segundos",
        "Promedio general",
    ),
}


@pytest.mark.parametrize(
    ("header", "date", "duration", "average"), MOODLE_VERSIONS.values(), ids=MOODLE_VERSIONS
)
def test_moodle_reads_other_versions_and_languages(read_file, header, date, duration, average):
    late, early = date.format(day=15), date.format(day=2)
    log = read_file(
        f'{header}\nLee,Al,a@x.org,ok,{late},{late},{duration},3,"1,00","2,00"\n'
        f'Lee,Al,a@x.org,ok,{early},{early},{duration},0,"-0,33",Requires grading\n'
        f"Lee,Al,b@x.org,ok,{early},{early},{duration},2,1,1\n"
        f"Roy,Bo,c@x.org,-,-,-,-,-,-,-\n{average},,,,,,,2,1,1"
    )
    assert format_steps(log) == {
        "a@x.org": "quiz/Q1:0 | quiz/Q1:1 quiz/Q2:1",
        "b@x.org": "quiz/Q1:1 quiz/Q2:0",
    }
    assert format_times(log) == ["2031-03-02 09:00:00", "2031-03-15 09:00:00"]
    assert set(log.to_frame()["attempt_seconds"]) == {3603}


def test_moodle_keeps_two_attempts_within_a_minute(read_file):
    header, first, *_ = MOODLE.read_text().splitlines()
    log = read_file("\n".join([header, first, first.replace("10 mins", "9 secs"), first]))
    assert count_log(log) == (6, 1, 3, 4)


def test_moodle_responses_report_is_rejected(read_file):
    header = MOODLE.read_text().partition("Q. 1")[0]
    with pytest.raises(kt.DataError, match="Results, then Grades"):
        read_file(f"{header}Response 1\nLee,Al,a@x.org,Finished,14 March 2031,-,-,1.00,9")


def test_canvas_reads_attempts_and_question_texts():
    log = kt.read_log(CANVAS, questions=pd.DataFrame({"question": [7002], "text": ["Twice 7?"]}))
    assert count_log(log) == (10, 4, 2, 6)
    assert format_steps(log)["64"] == "7001:0 7002:0 | 7001:1 7002:1"
    assert get_question_texts(log) == {"7001": "Half of 18?", "7002": "Twice 7?"}
    assert {"score", "n correct"}.isdisjoint(log.to_frame())


def test_canvas_reads_a_translated_report_sorted_newest_first(read_file):
    log = read_file(
        'nombre,id,enviado,"1: <p>Is a < b,\nor b > a?</p>",2.5,2: Consent?,0.0,3: Sum,1.0,total\n'
        "Al Lee,7,2031-03-15 09:00:00 UTC,yes,2.5,yes,0.0,,,2.5\n"
        "Al Lee,8,2031-03-14 09:30:00 UTC,no,1.0,yes,0.0,4,1.0,2.0\n"
        "Al Lee,7,2031-03-14 09:00:00 UTC,no,1.0,yes,0.0,,0.0,1.0\n"
    )
    assert format_steps(log) == {"7": "1:0 3:0 | 1:1", "8": "1:0 3:1"}
    assert get_question_texts(log)["1"] == "Is a < b, or b > a?"
    assert "left out 3 cells worth 0 points" in log.notes


def test_canvas_damaged_header_is_rejected(read_file):
    with pytest.raises(kt.DataError, match="column '7001: Half of 18"):
        read_file(CANVAS.read_text().replace("18?,1.0", "18?,one"))


NEW_QUIZ = (
    "Name,ID,SISID,SectionNames,Submitted,ElapsedTime,Attempt,"
    "ItemID,ItemType,Half of 18?,EarnedPoints,Status,ItemID,ItemType,Why?,EarnedPoints,Status,"
    "NumberOfCorrect,NumberOfIncorrect,NoResponse,PointsPossible,OverallScore\n"
    "Al,7,x7,East,2031-03-14 09:00:00 UTC,0:01:00,1,"
    "31,choice,9,1.0,Graded,32,essay,So,2.0,Graded,1,1,0,{possible},3\n"
    "Al,8,x8,East,2031-03-14 09:01:00 UTC,0:01:00,1,"
    "31,choice,8,0.0,Graded,32,essay,As,3.0,Graded,1,1,0,{possible},3\n"
)


def test_canvas_new_quizzes_infer_maxima_from_best_marks(read_file):
    log = read_file(NEW_QUIZ.format(possible=4))
    assert format_steps(log) == {"7": "31:1 32:0", "8": "31:0 32:1"}
    assert get_question_texts(log) == {"31": "Half of 18?", "32": "Why?"}
    with pytest.raises(kt.DataError, match="pass_mark=1"):
        read_file(NEW_QUIZ.format(possible=6))
    assert format_steps(read_file(NEW_QUIZ.format(possible=6), pass_mark=1)) == format_steps(log)


def test_google_forms_reads_scores_texts_and_times():
    log = kt.read_log(FORMS)
    assert count_log(log) == (10, 5, 2, 6)
    assert format_steps(log)["p1@example.org"] == "Half of 18?:0 Double 7?:1"
    assert get_question_texts(log)["Double 7?"] == "Double 7?"
    assert format_times(log)[0] == "2031-03-14 14:00:00"


@pytest.mark.parametrize(
    ("zone", "utc"),
    [
        ("AM GMT+1", "08:00"),
        ("AM UTC-3", "12:00"),
        ("PM GMT+5:30", "15:30"),
        ("p. m. CET", "20:00"),
    ],
)
def test_google_forms_times_are_converted_to_utc(read_file, zone, utc):
    assert (
        format_times(read_file(FORMS.read_text().replace("AM EST", zone)))[0]
        == f"2031-03-14 {utc}:00"
    )


FORM = (
    "Horodateur,Score total,{who},{who} [Score],{who} [Commentaires],"
    "Sum,Sum [Score],Sum [Commentaires],Sum,Sum [Score],Sum [Commentaires]\n"
    "2031/03/14 9:00:00 AM UTC+1,1.00 / 3,Al,-- / 0,,4,1.00 / 1,,x,-- / 2,\n"
    "2031/03/14 9:00:00 AM UTC+1,2.00 / 3,Bo,-- / 0,,5,0.00 / 1,,y,2.00 / 2,\n"
)


def test_google_forms_identifies_students_by_a_name_question(read_file):
    expected = {"Al": "Sum:1", "Bo": "Sum:0 Sum (2):1"}
    assert format_steps(read_file(FORM.format(who="Your name"))) == expected
    with pytest.raises(kt.DataError, match=r'student=.*student="step"'):
        read_file(FORM.format(who="Qui"))
    assert format_steps(read_file(FORM.format(who="Qui"), student="Qui")) == expected
    anonymous = read_file(FORM.format(who="Qui"), student="step")
    assert list(format_steps(anonymous).values()) == list(expected.values())


def test_google_forms_linked_sheet_is_rejected(read_file):
    with pytest.raises(kt.DataError, match="Download responses"):
        read_file("Timestamp,Email Address,Score,Half of 18?\n3/14/2031 9:00:00,a@x.org,1 / 1,9")


@pytest.mark.parametrize("path", [GRADEBOOK, MOODLE, CANVAS, FORMS], ids=lambda path: path.stem)
def test_dataframe_gives_the_same_counts_as_its_file(path):
    log = kt.read_log(pd.read_csv(path, sep=None, engine="python"))
    assert count_log(log) == count_log(kt.read_log(path))


@pytest.mark.parametrize(("path", "students"), [(GRADEBOOK, 5), (MOODLE, 2)])
def test_slots_of_two_quizzes_are_different_questions(tmp_path, path, students):
    for week, month in (("week1", "March"), ("week2", "April")):
        (tmp_path / f"{week}.csv").write_text(path.read_text().replace("March", month))
    log = kt.read_log(tmp_path)
    assert (len(log), log.num_students) == (2 * len(kt.read_log(path)), students)
    assert list(log.catalog.questions) == [f"week{w}/Q{q}" for w in (1, 2) for q in (1, 2, 3)]
    all_steps = [
        step for student_steps in format_steps(log).values() for step in student_steps.split("|")
    ]
    assert not any("week1" in step and "week2" in step for step in all_steps)


def test_moodle_duplicate_download_counts_once(tmp_path):
    for name in ("Sums-grades.csv", "Sums-grades (1).csv"):
        (tmp_path / name).write_text(MOODLE.read_text())
    assert count_log(kt.read_log(tmp_path)) == (9, 2, 3, 5)


def format_csv(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def build_workbook(rows):
    def parse_cell(cell):
        if "March" in cell:
            return pd.Timestamp(cell).to_pydatetime()
        return float(cell) if cell.replace(".", "").isdigit() else cell

    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in [["Term 1"], [], *rows]:
        book.active.append(list(map(parse_cell, row)))
    book.save(data)
    return data.getvalue()


def map_cells(rows, transform):
    return [list(map(transform, row)) for row in rows]


def create_date_writer(date_format):
    def format_cell(cell):
        return pd.Timestamp(cell).strftime(date_format) if "March" in cell else cell

    return lambda rows: format_csv(map_cells(rows, format_cell))


def replace_decimal_points(rows):
    return map_cells(rows, lambda cell: cell.replace(".00", ",00").replace(".5", ",5"))


WRITERS = {
    "tabs.tsv": lambda rows: format_csv(rows, "\t"),
    "semicolons.csv": lambda rows: format_csv(replace_decimal_points(rows), ";"),
    "quoted commas.csv": lambda rows: format_csv(
        replace_decimal_points(rows), quoting=csv.QUOTE_ALL
    ),
    "spaces.csv": lambda rows: format_csv(map_cells(rows, " {} ".format)),
    "bom.csv": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "utf16.txt": lambda rows: format_csv(rows, "\t").encode("utf-16"),
    "cp1252.csv": lambda rows: format_csv(rows).encode("cp1252"),
    "titles.csv": lambda rows: format_csv([["Quiz 3, Class 7b"], ["Name", "Sums"], [], *rows]),
    "empty rows.csv": lambda rows: format_csv([*rows[:2], [], [""] * len(rows[0]), *rows[2:], []]),
    "day first.csv": create_date_writer("%d/%m/%Y %H:%M"),
    "month first.csv": create_date_writer("%m/%d/%y %I:%M %p"),
    "iso.csv": create_date_writer("%Y-%m-%dT%H:%M:%S"),
    "columns.csv": lambda rows: format_csv([[*row[1:3], row[0], *row[3:]] for row in rows]),
    "packed.csv.gz": lambda rows: gzip.compress(format_csv(rows).encode()),
    "book.xlsx": build_workbook,
}
REFERENCE_FILES = {
    "gradebook": "Name,Date,Q1,Q2,Total\nMax points,,1,2.5,3.5\n"
    "Zoë,15 March 2031 2:00 PM,1,2.5,3.5\nZoë,2 March 2031 9:00 AM,0,1.5,1.5\n"
    "René,14 March 2031 9:00 AM,1,abs,1\nAverage,,0.67,2,2\n",
    "moodle": MOODLE.read_text().replace("Ana", "Zoë"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("layout", REFERENCE_FILES)
def test_file_format_does_not_change_the_answers(read_file, layout, name):
    expected = read_file(REFERENCE_FILES[layout])
    rows = list(csv.reader(io.StringIO(REFERENCE_FILES[layout])))
    log = read_file(WRITERS[name](rows), f"quiz.{name.partition('.')[2]}")
    assert count_log(expected) == {"gradebook": (5, 2, 2, 3), "moodle": (9, 2, 3, 5)}[layout]
    assert (format_steps(log), format_times(log)) == (
        format_steps(expected),
        format_times(expected),
    )


WEEKLY_QUIZ = "Name,Q1,Q2,Q3,Q4\nAna,1,0,1,1\nBo,0,0,1,0\nCy,1,1,0,0\n"


def write_files(tmp_path, **files):
    for name, content in files.items():
        (tmp_path / f"{name}.csv").write_text(content)
    return tmp_path


def test_gradebook_saved_twice_requires_repeats(tmp_path):
    directory = write_files(tmp_path, week=WEEKLY_QUIZ, **{"week (1)": WEEKLY_QUIZ})
    with pytest.raises(kt.DataError, match="same marks"):
        kt.read_log(directory)
    assert count_log(kt.read_log(directory, repeats="merge")) == (12, 3, 4, 6)
    assert count_log(kt.read_log(directory, repeats="attempts")) == (24, 3, 8, 12)


def test_quiz_option_gives_one_file_the_ids_of_its_directory(tmp_path):
    directory = write_files(tmp_path, w1=WEEKLY_QUIZ, w2=WEEKLY_QUIZ.replace("Ana,1", "Ana,0"))
    slots = pd.DataFrame({"question": ["Q1", "Q2", "Q3", "Q4"], "skills": "add"})
    with pytest.raises(kt.DataError, match="as 'w1/Q1' does"):
        kt.read_log(directory, questions=slots)
    question_table = pd.concat(slots.assign(question=f"w{n}/" + slots["question"]) for n in (1, 2))
    with pytest.raises(kt.DataError, match='quiz="w1"'):
        kt.read_log(directory / "w1.csv", questions=question_table)
    model = kt.PFA().fit(kt.read_log(directory, questions=question_table))
    with pytest.raises(kt.DataError, match='quiz="w1"'):
        model.skills(kt.read_log(directory / "w1.csv"))
    assert model.skills(kt.read_log(directory / "w1.csv", quiz="w1"))["answers"].tolist() == [4] * 3


def test_files_with_different_student_columns_require_student(tmp_path):
    directory = write_files(
        tmp_path, w1="ID,Name,Q1,Q2\n1,Ana,1,1\n2,Bo,0,0", w2="Name,Q1,Q2\nAna,1,0\nBo,0,1"
    )
    with pytest.raises(kt.DataError, match="student="):
        kt.read_log(directory)
    assert count_log(kt.read_log(directory, student="Name")) == (8, 2, 4, 4)


def test_directory_error_names_a_question_table(tmp_path):
    directory = write_files(tmp_path, week=WEEKLY_QUIZ, bank="question,skills\nQ1,add")
    with pytest.raises(kt.DataError, match=r"(?s)bank\.csv.*questions="):
        kt.read_log(directory)
    assert kt.read_log(directory, questions=directory / "bank.csv").num_skills == 1


def test_q_matrix_in_a_directory_is_not_read_as_answers(tmp_path):
    for name in ("20_matrix.txt", "20_matrix_q.txt"):
        (tmp_path / name).write_bytes((FILES / name).read_bytes())
    with pytest.raises(kt.DataError, match="Q-matrix"):
        kt.read_log(tmp_path)
    assert count_log(kt.read_log(tmp_path, questions=tmp_path / "20_matrix_q.txt")) == (
        20,
        5,
        4,
        11,
    )


@pytest.mark.parametrize(
    "content",
    [
        "Name,Q1 score,Q1 max,Q2 score,Q2 max\nAna,2,2,1,3\nBo,0,2,3,3",
        "Name,Q1,Q1 time,Q2,Q2 time\nAna,1,30,0,1\nBo,0,12,1,1",
        "Name,Q1,Q1_correct,Q2,Q2_correct\nAna,B,1,7,0\nBo,C,0,1,1",
        "Name,Q1,Q2\nAnswer key,1,1\nAna,1,0\nBo,0,1",
    ],
)
def test_gradebook_auxiliary_columns_and_rows_are_not_answers(read_file, content):
    assert format_steps(read_file(content)) == {"Ana": "Q1:1 Q2:0", "Bo": "Q1:0 Q2:1"}


def test_gradebook_column_group_without_a_score_is_rejected(read_file):
    with pytest.raises(kt.DataError, match="'Q1 score'"):
        read_file("Name,Q1 pre,Q1 post,Q2 pre,Q2 post\nAna,0,1,0,1\nBo,0,0,1,1")


def test_gradebook_ambiguous_max_row_is_rejected(read_file):
    with pytest.raises(kt.DataError, match="Add a surname"):
        read_file("Name,Q1,Q2\nAna,1,0\nBo,0,1\nMax,1,1")
    assert read_file("Name,Q1,Q2\nAna,1,0\nBo,0,1\nMax Birch,1,1").num_students == 3


def test_gradebook_quiz_column_prefixes_the_slots(read_file):
    log = read_file("Name,Quiz,Q1,Q2\nAna,Sums,1,0\nAna,Halves,0,1")
    assert format_steps(log) == {"Ana": "Sums/Q1:1 Sums/Q2:0 | Halves/Q1:0 Halves/Q2:1"}


def test_plain_table_with_layout_column_names_is_read_as_a_table(read_file):
    cards = "student,card_id,correct,review_rating,review_time\na,c1,0,2,100\na,c2,1,3,200"
    assert read_file(cards, question="card_id").correct.tolist() == [0, 1]
    names = {"student": "uid", "question": "questions", "correct": "responses"}
    assert count_log(read_file("fold,uid,questions,responses\n0,a,q1,1\n0,a,q2,0", **names)) == (
        2,
        1,
        2,
        1,
    )
