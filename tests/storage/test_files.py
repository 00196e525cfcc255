import collections
import csv
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import graphkt as kt
from graphkt import export, storage


@pytest.fixture(scope="module")
def log():
    return kt.datasets.Simulated(students=5, questions=8, skills=3, answers=5).log


def test_stored_values_round_trip(tmp_path):
    value = {
        "a": (1, None, "é"),
        ("question", "tests", ("skill", 1)): {},
        2: [np.arange(6).reshape(2, 3).T, np.zeros(0), np.array(1.5), float("inf")],
    }
    storage.write_object(tmp_path / "f", "thing", value)
    np.testing.assert_equal(storage.read_object(tmp_path / "f", "thing"), value)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: b"", "damaged"),
        (lambda data: pickle.dumps({"a": 1}), "not a graphkt model"),
        (lambda data: safetensors.numpy.save({"w": np.zeros(2)}), "another program"),
        (
            lambda data: data.replace(
                f'"format_version":"{storage.FORMAT_VERSION}"'.encode(), b'"format_version":"9"'
            ),
            "upgrade graphkt",
        ),
    ],
)
def test_load_rejects_a_corrupt_or_foreign_file(tmp_path, log, corrupt, message):
    kt.BKT().fit(log).save(tmp_path / "m")
    (tmp_path / "m").write_bytes(corrupt((tmp_path / "m").read_bytes()))
    with pytest.raises(kt.StoredFileError, match=message):
        kt.load(tmp_path / "m")


def test_load_rejects_a_learner_file(tmp_path, log):
    kt.BKT().fit(log).learner().save(tmp_path / "state")
    with pytest.raises(kt.StoredFileError, match="learner, not a model"):
        kt.load(tmp_path / "state")


@pytest.mark.slow
@pytest.mark.parametrize("signal_action", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_failed_save_preserves_the_previous_file(python, tmp_path, signal_action):
    pytest.importorskip("resource")
    storage.write_object(tmp_path / "f", "thing", "earlier")
    script = f"""
import resource, signal, numpy
from graphkt import storage
signal.signal(signal.SIGXFSZ, signal.{signal_action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
storage.write_object("f", "thing", numpy.ones(100_000))
"""
    process = python("-c", script, ok=False)
    assert storage.read_object(tmp_path / "f", "thing") == "earlier"
    if signal_action == "SIG_IGN":
        assert "could not write f" in process.stderr
    else:
        assert len(list(tmp_path.iterdir())) == 2
        storage.write_object(tmp_path / "f", "thing", "later")
    assert [file.name for file in tmp_path.iterdir()] == ["f"]


def test_save_does_not_disturb_a_concurrent_save(tmp_path):
    with storage.write_atomically(tmp_path / "f") as temporary_path:
        temporary_path.write_text("slow")
        storage.write_object(tmp_path / "f", "thing", "quick")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["slow"]


class BKTWithAttribute(kt.BKT):
    attribute = ("extra_", None)

    def learn(self, fit):
        super().learn(fit)
        setattr(self, *self.attribute)


def test_dict_with_tuple_keys_round_trips(log, tmp_path, monkeypatch):
    monkeypatch.setattr(
        BKTWithAttribute, "attribute", ("extra_", {("question", "tests", "skill"): 1.5})
    )
    BKTWithAttribute().fit(log).save(tmp_path / "m")
    assert kt.load(tmp_path / "m").extra_ == {("question", "tests", "skill"): 1.5}


@pytest.mark.parametrize(
    "attribute",
    [
        ("extra_", {1, 2}),
        ("extra_", {frozenset(): 1}),
        ("extra_", np.array(["text"])),
        ("extra_", collections.defaultdict(int)),
        ("extra_", collections.namedtuple("Pair", "a b")(1, 2)),
        ("extra_", np.ma.array([1.0], mask=[True])),
        ("table", 1.5),
    ],
    ids=str,
)
def test_save_rejects_values_that_would_not_round_trip(log, tmp_path, monkeypatch, attribute):
    monkeypatch.setattr(BKTWithAttribute, "attribute", attribute)
    with pytest.raises(kt.StoredFileError, match=attribute[0]):
        BKTWithAttribute().fit(log).save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_file_header_does_not_grow_with_the_content(log, tmp_path):
    """safetensors rejects a header of 100 MB."""
    questions = pd.DataFrame({"question": np.arange(20_000), "skills": "skill1;skill2"})
    kt.BKT().fit(log).add_questions(questions).save(tmp_path / "m")
    assert int.from_bytes((tmp_path / "m").read_bytes()[:8], "little") < 10_000
    assert len(kt.load(tmp_path / "m").learner().predict([19_999])) == 1


def test_csv_preserves_commas_quotes_missing_values_and_precision(tmp_path):
    table = pd.DataFrame({"a,b": ['x,"y"', None, "é\n"], "p": [1 / 3, np.nan, 1e-9]})
    export.to_csv(table, tmp_path / "t.csv.gz")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv.gz"), table)


def test_csv_escapes_formulas():
    ids = ["=1+1", "'=1+1", "@a", "-2+3", "+H9", "-7", "007", "<script>"]
    rows = list(csv.reader(io.StringIO(export.to_csv(pd.DataFrame({"id": ids, "=x": -0.5})))))
    assert rows[0] == ["id", "'=x"]
    expected = ["'=1+1", "''=1+1", "'@a", "'-2+3", "'+H9", "-7", "007", "<script>"]
    assert [row[0] for row in rows[1:]] == expected
    assert rows[1][1] == "-0.5"
