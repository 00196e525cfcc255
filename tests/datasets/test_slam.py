import tarfile

import numpy as np
import pandas as pd
import pytest

import graphkt as kt


def test_slam_reads_all_parts_and_columns(slam_directory):
    slam = kt.datasets.SLAM(path=slam_directory)
    frame = slam.train.to_frame()
    assert (slam.track, slam.log) == ("es_en", slam.train)
    assert len(frame) == sum(
        line[:2] == "tr"
        for line in (slam_directory / "es_en.slam.20190204.train").read_text().splitlines()
    )
    assert not frame.query("question == 'gato'")["correct"].any()
    assert frame.groupby(["student", "step"]).ngroups == 15 * 12
    assert set(frame["time"].dropna()) == {7, 21}
    assert frame.iloc[0][["countries", "country", "prompt"]].tolist() == [
        "NA;CO",
        "NA",
        'He said: "go"',
    ]
    repeated_word = frame.query("question == 'la'")
    assert set(repeated_word["part_of_speech"]) == {"DET", "NOUN"}  # each token keeps its own tags
    assert {"DET", "NOUN", "Number=Sing"} <= set(
        repeated_word["skills"].iloc[0].split(";")
    )  # the graph has their union
    assert slam.dev.blind and slam.test.blind
    assert (slam.dev.history.sum(), slam.test.history.sum()) == (
        len(slam.train),
        len(slam.train) + len(slam.dev),
    )
    assert kt.evaluate(kt.BKT().fit(slam.train), slam.test).count == len(slam.test)


def test_slam_reads_an_archive_of_another_release_with_macos_metadata(slam_directory, tmp_path):
    (tmp_path / "resource_fork").write_bytes(b"\x00\x05\x16\x07\xff")
    with tarfile.open(tmp_path / "data_fr_en.tar.gz", "w:gz") as archive:
        for file in sorted(slam_directory.iterdir(), reverse=True):
            name = file.name.replace("es_en.slam.20190204", "fr_en.slam.20171218")
            archive.add(tmp_path / "resource_fork", f"data/._{name}")
            archive.add(file, f"data/{name}")
    archived = kt.datasets.SLAM(path=tmp_path, track="fr_en")
    pd.testing.assert_frame_equal(
        archived.test.to_frame(), kt.datasets.SLAM(path=slam_directory).test.to_frame()
    )
    with pytest.raises(kt.DataError, match="no train file for en_es"):
        kt.datasets.SLAM(path=tmp_path / "data_fr_en.tar.gz", track="en_es")


def test_prediction_file_holds_the_probability_of_a_mistake(slam_directory, tmp_path):
    slam, key = (
        kt.datasets.SLAM(path=slam_directory),
        slam_directory / "es_en.slam.20190204.test.key",
    )
    model = kt.IRT().fit(slam.train)
    kt.slam.write_predictions(model, slam.test, tmp_path / "p")
    written = pd.read_csv(tmp_path / "p", sep=" ", header=None)
    assert written[0].tolist() == key.read_text().split()[::2]
    np.testing.assert_array_equal(written[1] > 0.5, slam.test.to_frame()["question"] == "gato")
    scores, result = kt.slam.score(tmp_path / "p", key), kt.evaluate(model, slam.test)
    assert [scores[name] for name in ("auc", "accuracy", "log_loss")] == pytest.approx(
        [result.auc, result.accuracy, result.log_loss]
    )
    assert scores["f1"] > 0.5

    key.write_text("".join(key.read_text().splitlines(keepends=True)[1:]))
    for invalid_call in (
        lambda: kt.slam.score(tmp_path / "p", key),
        lambda: kt.datasets.SLAM(path=slam_directory),
    ):
        with pytest.raises(kt.DataError, match="lacks 1 id"):
            invalid_call()

    key.unlink()
    unlabelled = kt.datasets.SLAM(path=slam_directory).test
    np.testing.assert_allclose(model.predict(unlabelled)["probability"], 1 - written[1], atol=1e-7)
    with pytest.raises(kt.DataError, match="no labels"):
        kt.evaluate(model, unlabelled)


def test_slam_error_names_the_malformed_line(slam_directory):
    file = slam_directory / "es_en.slam.20190204.train"
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines[:3], "half a line", *lines[3:]]))
    with pytest.raises(kt.DataError, match="line 4: 'half a line'"):
        kt.datasets.SLAM(path=slam_directory)


def test_slam_part_without_its_key_stays_unlabeled_when_joined(slam_directory):
    (slam_directory / "es_en.slam.20190204.test.key").unlink()
    slam = kt.datasets.SLAM(path=slam_directory)
    joined = slam.train.extended(slam.test)
    assert joined.to_frame()["correct"].isna().sum() == len(slam.test)
    with pytest.raises(kt.DataError, match="without labels"):
        kt.BKT().fit(joined)
