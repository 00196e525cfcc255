"""Reading several files, or a directory, as one log."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import graphkt as kt
from graphkt.cli import app
from graphkt.errors import Option

FILES = Path(__file__).parent / "files"
HEADER = "student,question,correct"


@pytest.fixture
def write_directory(tmp_path):
    def write_files(**files):
        (tmp_path / "term").mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / "term" / f"{name}.csv").write_text(text.replace(" / ", "\n"), "utf-8")
        return tmp_path / "term"

    return write_files


def get_column(log, name="question"):
    return log.to_frame()[name].tolist()


def test_files_of_different_formats_are_merged_by_timestamp(write_directory):
    directory = write_directory(
        a=f"{HEADER},timestamp / Zoë,p,1,2024-03-01 09:00 / Zoë,r,1,2024-03-03 09:00"
    )
    other = "Term 2\nUser ID;Item;IsCorrect;Start Time;Topic\nZoë;q;no;2 Mar 2024 09:00;add\n"
    (directory / "b.txt").write_bytes(other.encode("cp1252"))
    for ignored_name in (".hidden.csv", "~$a.xlsx", ".~lock.a.csv#", "plan.pdf"):
        (directory / ignored_name).write_bytes(b"\0junk")
    for source in (directory, [directory / "a.csv", directory / "b.txt"]):
        log = kt.read_log(source)
        assert (list(log.students), get_column(log)) == (["Zoë"], ["p", "q", "r"])
        assert (get_column(log, "correct"), get_column(log, "skills")) == (
            [1, 0, 1],
            ["", "add", ""],
        )
        assert log.to_frame().index.tolist() == [0, 2, 1]
        assert "joined 2 files in the order of their timestamps" in log.notes
    assert "left out what is not a table: ['plan.pdf']" in kt.read_log(directory).notes


def test_files_without_timestamps_follow_list_or_name_order(write_directory):
    directory = write_directory(
        **{f"quiz{n}": f"{HEADER},order_id / a,q{n},1,1" for n in (10, 2, 1)}
    )
    log = kt.read_log(directory)
    assert get_column(log) == ["q1", "q2", "q10"]
    assert "joined 3 files in the order given: quiz1.csv, quiz2.csv, quiz10.csv" in log.notes
    assert get_column(kt.read_log([directory / "quiz2.csv", directory / "quiz1.csv"])) == [
        "q2",
        "q1",
    ]


def test_file_without_timestamps_requires_an_option(write_directory):
    directory = write_directory(a=f"{HEADER} / s,p,1", b=f"{HEADER},date / s,q,1,2024-03-01")
    with pytest.raises(kt.DataError, match=r"b\.csv has timestamps and a\.csv .*timestamp=False"):
        kt.read_log(directory)
    assert get_column(kt.read_log(directory, timestamp=False)) == ["p", "q"]


def test_epoch_and_relative_times_cannot_be_merged(write_directory):
    directory = write_directory(
        a=f"{HEADER},timestamp / s,p,1,2024-03-01", b=f"{HEADER},timestamp / s,q,1,5"
    )
    with pytest.raises(kt.DataError, match="timestamp=False"):
        kt.read_log(directory)
    assert get_column(kt.read_log(directory, timestamp=False)) == ["p", "q"]


@pytest.mark.parametrize("times", [("", ""), ("2024-03-01", "2024-03-01")])
def test_steps_of_different_files_never_collide(write_directory, times):
    a, b = (
        f"{HEADER},step,date / s,{q}1,1,1,{time} / s,{q}2,0,1,{time}"
        for q, time in zip("pq", times, strict=True)
    )
    assert get_column(kt.read_log(write_directory(a=a, b=b), step="step"), "step") == [0, 0, 1, 1]


def test_equal_timestamps_in_two_files_form_one_step(write_directory):
    a, b = (f"{HEADER},timestamp / s,{q},1,2024-03-01 09:00:07" for q in "pq")
    assert get_column(kt.read_log(write_directory(a=a, b=b)), "step") == [0, 0]


def test_answer_in_two_exports_counts_once(write_directory):
    first = f"{HEADER},timestamp / s,p,1,2024-03-01 09:00"
    log = kt.read_log(write_directory(a=first, b=f"{first} / s,p,0,2024-03-02 09:00"))
    assert get_column(log, "correct") == [1, 0]
    assert any(note.startswith("counted once 1 answer") for note in log.notes)


@pytest.mark.parametrize("date", ["", "2024-03-01"])
def test_overlap_without_precise_times_requires_repeats(write_directory, date):
    rows = " / ".join(f"s,q{n},{n % 2},{date}" for n in range(40))
    directory = write_directory(
        a=f"{HEADER},date / {rows}", b=f"{HEADER},date / {rows} / s,new,1,{date}"
    )
    with pytest.raises(kt.DataError, match=r"b\.csv.*repeats="):
        kt.read_log(directory)
    assert len(kt.read_log(directory, repeats="merge")) == 41
    assert len(kt.read_log(directory, repeats="attempts")) == 81


@pytest.mark.parametrize(("date", "month"), [("13/01/2024", 4), ("01/13/2024", 3)])
def test_date_in_one_file_determines_dayfirst_for_all(write_directory, date, month):
    log = kt.read_log(
        write_directory(a=f"{HEADER},date / s,p,1,03/04/2024", b=f"{HEADER},date / s,q,1,{date}")
    )
    assert [time.month for time in get_column(log, "timestamp")] == [1, month]


def test_ambiguous_dates_in_all_files_require_dayfirst(write_directory):
    directory = write_directory(
        a=f"{HEADER},date / s,p,1,03/04/2024", b=f"{HEADER},date / s,q,1,2024-03-20"
    )
    with pytest.raises(kt.DataError, match=r"a\.csv, line 2.*dayfirst=True"):
        kt.read_log(directory)
    assert get_column(kt.read_log(directory, dayfirst=True)) == ["q", "p"]


def test_errors_name_the_file(write_directory, tmp_path):
    directory = write_directory(a=f"{HEADER} / s,p,1", b=f"{HEADER} / s,q,maybe")
    (tmp_path / "empty").mkdir()
    for source, message in (
        (directory, r"b\.csv, line 2"),
        ([directory / "a.csv", directory], r"a\.csv is given twice"),
        ([pd.read_csv(directory / name) for name in ("a.csv", "b.csv")], "DataFrame 2"),
        (tmp_path / "empty", "holds no tables"),
        ([], "is empty"),
    ):
        with pytest.raises(kt.DataError, match=message):
            kt.read_log(source)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"order": "1,234"}, [("decimal", ","), ("decimal", "."), ("order", False)]),
        ({"duration": "1,234"}, [("decimal", ","), ("decimal", "."), ("response_time", False)]),
        ({"date": "03/04/2024"}, [("dayfirst", True), ("dayfirst", False)]),
    ],
)
def test_wrapped_errors_keep_their_hints(columns, expected):
    frame = pd.DataFrame({"student": ["s"], "question": "p", "correct": 1})
    with pytest.raises(kt.DataError, match=r"^DataFrame 2") as error:
        kt.read_log([frame, frame.assign(**columns)])
    fields = [field for hint in error.value.hints for field in hint.fields]
    assert fields == [Option(*option) for option in expected]
    assert "=" not in error.value.message


def test_question_table_in_the_directory_is_not_read_as_answers(write_directory):
    directory = write_directory(
        a=f"{HEADER} / s,p,1", b=f"{HEADER} / s,q,0", bank="question,skills / q,add"
    )
    assert get_column(kt.read_log(directory, questions=directory / "bank.csv"), "skills") == [
        "",
        "add",
    ]


@pytest.mark.parametrize(
    ("sample", "count_attribute"),
    [("21_three_line.csv", "num_students"), ("17_moodle_grades.csv", "num_questions")],
)
def test_positional_ids_are_distinct_across_files(tmp_path, sample, count_attribute):
    files = [tmp_path / week / "export.csv" for week in ("week1", "week2")]
    for file in files:
        file.parent.mkdir()
        shutil.copy(FILES / sample, file)
    merged, single = kt.read_log(files), kt.read_log(files[0])
    assert getattr(merged, count_attribute) == 2 * getattr(single, count_attribute)


def test_inspect_command_accepts_files_layout_and_time_unit(write_directory):
    directory = write_directory(a=f"{HEADER},ts / s,p,1,0 / s,r,0,2", b=f"{HEADER},ts / s,q,0,1")
    files = sorted(directory.iterdir())
    options = ("--layout", "table", "--time-unit", "d", "--json")
    result = CliRunner().invoke(app, ["inspect", *map(str, files), *options])
    assert result.exit_code == 0
    output = json.loads(result.stdout)
    assert output["notes"] == list(kt.read_log(files, time_unit="d").notes)
    assert output["answers"] == 3
