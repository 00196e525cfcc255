import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import graphkt as kt
from graphkt.cli import app

SKILLS = {"q_1": "add", "q,2": "add;carry_over", "NA": "carry_over"}


def build_log(students, questions, **options):
    rows = pd.DataFrame({"student": students, "question": questions})
    rows["correct"] = np.arange(len(rows)) % 3 % 2
    rows["skills"] = rows["question"].map(SKILLS)
    rows["timestamp"] = 1_600_000_000 + np.arange(len(rows)) * 1.5
    rows["response_time"] = np.arange(len(rows)) + 100
    return kt.read_log(rows, **options)


@pytest.fixture(scope="module")
def split():
    train = build_log(np.repeat(list("abcde"), 6), [*SKILLS] * 10)
    return train, build_log("t", ["q_1", "q,2", "NA", "q_1", "q_1"])


@pytest.fixture
def output_directory(split, tmp_path):
    kt.write_pykt(tmp_path / "ours", *split, length=4)
    return tmp_path / "ours"


def assert_same_answers(actual_log, expected_log):
    expected = expected_log.to_frame().reset_index(drop=True)
    pd.testing.assert_frame_equal(
        actual_log.to_frame()[list(expected)].reset_index(drop=True), expected
    )


def test_write_pykt_round_trips(output_directory, split):
    log = kt.read_log(output_directory)
    for actual, expected in zip(log.split(log.students_with(fold=-1)), split, strict=True):
        assert_same_answers(actual, expected)
    assert [len(log.students_with(fold=fold)) for fold in range(5)] == [1] * 5


def test_skill_and_question_level_files_hold_the_same_answers(output_directory):
    expected = kt.read_log(output_directory)
    for path in output_directory.glob("*quelevel.csv"):
        path.unlink()
    assert_same_answers(kt.read_log(output_directory), expected)
    (output_directory / "train_valid.csv").unlink()
    assert_same_answers(kt.read_log(output_directory), expected)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("test_sequences", [("0,1,2,3", "1,1,1,1")]),
        (
            "test_window_sequences",
            [("0,1,2,3", "1,1,1,1"), ("1,2,3,4", "-1,-1,-1,1"), ("2,3,4,5", "-1,-1,-1,1")],
        ),
        (
            "test_question_window_sequences",
            [
                ("0,1,-1,-1", "-1,1,-1,-1"),
                ("0,1,-1,-1", "-1,1,-1,-1"),
                ("0,1,1,2", "-1,-1,-1,1"),
                ("1,1,2,3", "-1,-1,-1,1"),
                ("1,2,3,4", "-1,-1,-1,1"),
            ],
        ),
    ],
)
def test_chunks_match_pykt_preprocessing(output_directory, name, lines):
    table = pd.read_csv(output_directory / f"{name}.csv")
    indices = table["qidxs" if "question" in name else "cidxs"]
    assert list(zip(indices, table["selectmasks"], strict=True)) == lines


def test_window_files_are_rejected_and_the_advice_works(output_directory):
    windows = [*output_directory.glob("*window*"), output_directory / "test_question_sequences.csv"]
    assert len(windows) == 4
    for path in windows:
        with pytest.raises(kt.DataError, match=r"window files.*test_quelevel\.csv or test\.csv"):
            kt.read_log(path)
    assert [len(kt.read_log(output_directory / n)) for n in ("test_quelevel.csv", "test.csv")] == [
        5,
        5,
    ]


def test_config_names_every_file(output_directory):
    config = json.loads((output_directory / "data_config.json").read_text())["ours"]
    file_names = {value for key, value in config.items() if "_file" in key}
    assert file_names == {path.name for path in output_directory.glob("*.csv")}
    assert (config["num_q"], config["num_c"], config["max_concepts"]) == (3, 2, 2)


def test_keys_file_of_another_export_is_rejected(output_directory):
    (output_directory / "keyid2idx.json").write_text('{"uid": {"a": 0}}')
    with pytest.raises(kt.DataError, match="move it out of the directory"):
        kt.read_log(output_directory)
    (output_directory / "keyid2idx.json").unlink()
    assert list(kt.read_log(output_directory).students) == list("012345")


def test_write_pykt_preserves_existing_folds(output_directory, tmp_path):
    log = kt.read_log(output_directory)
    kt.write_pykt(tmp_path / "again", *log.split(log.students_with(fold=-1)), seed=7)
    assert_same_answers(kt.read_log(tmp_path / "again"), log)


@pytest.mark.parametrize(("options", "concept"), [({}, "untagged"), ({"skills": False}, "new")])
def test_write_pykt_gives_every_question_a_concept(tmp_path, options, concept):
    log = build_log(np.repeat(list("abc"), 3), ["q_1", "new", "NA"] * 3, **options)
    kt.write_pykt(tmp_path / "out", *log.split(["c"]), folds=2)
    frame = kt.read_log(tmp_path / "out").to_frame()
    assert set(frame["skills"][frame["question"] == "new"]) == {concept}


def test_write_pykt_rejects_invalid_arguments(output_directory, split, tmp_path):
    with pytest.raises(kt.SettingError, match="not an empty directory"):
        kt.write_pykt(output_directory, *split)
    with pytest.raises(kt.DataError, match='by="student"'):
        kt.write_pykt(tmp_path / "out", *split[0].split(by="time"))
    with pytest.raises(kt.SettingError, match="folds must be from 2 to 5"):
        kt.write_pykt(tmp_path / "out", *split, folds=6)
    assert not (tmp_path / "out").exists()


def test_export_pykt_command_writes_the_same_split_as_fit(split, tmp_path):
    split[0].to_frame().to_csv(tmp_path / "a.csv", index=False)
    command = ["export-pykt", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(app, [*command, "--folds", "2", "--seed", "3"]).exit_code == 0
    test_students = kt.read_log(tmp_path / "out").students_with(fold=-1)
    assert test_students == list(split[0].split(0.2, seed=3)[1].students)
