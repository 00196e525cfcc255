import shutil

import pandas as pd
import pytest

import graphkt as kt
from graphkt.datasets import ednet

HEADER = "timestamp,solving_id,question_id,user_answer,elapsed_time\n"


@pytest.fixture
def data_directory(tmp_path):
    for name in ("KT1", "contents"):
        (tmp_path / "plain" / name).mkdir(parents=True)
    (tmp_path / "plain/contents/questions.csv").write_text(
        "question_id,bundle_id,explanation_id,correct_answer,part,tags,deployed_at\nq1,b1,e1,a,1,1;2,0\nq2,b2,e2,b,3,-1,0\nq3,b2,e2,c,3,2,0\n"
    )
    rows = "1500000009000,2,q2,b,4000\n1500000001000,1,q1,d,1000\n1500000009000,2,q3,c,4000\n"
    rows += "1500000009000,2,q3,c,4000\n1500000020000,3,q1,,9"
    for number in range(1, 13):
        (tmp_path / f"plain/KT1/u{number}.csv").write_text(HEADER + rows)
    return tmp_path / "plain"


def test_ednet_sorts_by_time_groups_bundles_and_drops_repeats_and_blanks(data_directory):
    log = kt.datasets.EdNet(path=data_directory).log
    actual = log.select("u3").to_frame()[["question", "correct", "skills", "step", "response_time"]]
    assert actual.to_numpy().tolist() == [
        ["q1", 0, "1;2", 0, 1],
        ["q2", 1, "", 1, 4],
        ["q3", 1, "2", 1, 4],
    ]
    assert log.notes[1:] == (
        "dropped 12 rows with a blank answer",
        "merged 12 repeated rows with the same question and timestamp",
    )


def test_ednet_zips_and_directories_give_the_same_sample(data_directory, tmp_path, monkeypatch):
    expected = kt.datasets.EdNet(path=data_directory, students=5, seed=1).log
    shutil.make_archive(tmp_path / "zips/EdNet-KT1", "zip", data_directory, "KT1")
    shutil.make_archive(tmp_path / "zips/EdNet-Contents", "zip", data_directory, "contents")
    monkeypatch.setattr(ednet, "_BLOCK_BYTES", 200)
    pd.testing.assert_frame_equal(
        kt.datasets.EdNet(path=tmp_path / "zips", students=5, seed=1).log.to_frame(),
        expected.to_frame(),
    )
    assert expected.num_students == 5
    assert list(kt.datasets.EdNet(path=data_directory, students=5, seed=2).log.students) != list(
        expected.students
    )
    assert (
        kt.datasets.EdNet(path=tmp_path / "zips/EdNet-KT1.zip", students=None).log.num_students
        == 12
    )


def test_ednet_keeps_the_selected_option_of_each_answer(data_directory, monkeypatch):
    monkeypatch.setattr(ednet, "_BLOCK_BYTES", 200)
    (data_directory / "KT1/u9.csv").write_text(HEADER + "1500000001000,1,q1,a,1000\n")
    log = kt.datasets.EdNet(path=data_directory).log
    assert log.select(["u3", "u9"]).to_frame()["user_answer"].tolist() == ["d", "b", "c", "a"]
    assert "user_answer" not in log.catalog.attributes
