import gzip
import hashlib
import http.server
import multiprocessing
import os
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import graphkt as kt
from graphkt.datasets.download import RemoteFile

FILE_NAME = "skill_builder_data_corrected_collapsed.csv"
COLUMNS = [
    "order_id",
    "user_id",
    "problem_id",
    "original",
    "correct",
    "ms_first_response",
    "answer_type",
    "skill_id",
    "skill_name",
    "answer_text",
]
COLLAPSED = pd.DataFrame(
    [
        [30, 1, 12, 1, 0, -5, "algebra", "1_13", "Área", "½"],
        [10, 1, 11, 1, 1, 2500, "choose_1", "1", "Área", "a,\nb"],
        [20, 1, 11, 1, 1, 1000, "choose_1", "1", "Área", ""],
        [40, 1, 13, 0, 1, 1000, "algebra", "1", "Área", ""],
        [50, 1, 14, 1, 1, 1000, "algebra", "", "", ""],
        [60, 2, 12, 1, 1, 1000, "algebra", "1_13", "Área", ""],
        [70, 2, 12, 1, 1, 1000, "algebra", "1_13", "Área", ""],
    ],
    columns=COLUMNS,
)
CONTENT = COLLAPSED.to_csv().encode("latin-1")
EXPECTED = [["1", "11", 1, "1"], ["1", "11", 1, "1"], ["1", "12", 0, "1;13"]]


def get_rows(dataset):
    return dataset.log.to_frame().iloc[:, :4].to_numpy().tolist()


@pytest.fixture
def raw_path(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / FILE_NAME).write_bytes(CONTENT)
    return tmp_path / "mine" / FILE_NAME


def test_assist09_filters_are_applied_and_counted(raw_path):
    dataset = kt.datasets.ASSIST09(path=raw_path.parent)
    assert get_rows(dataset) == EXPECTED
    assert dataset.log.notes[1:] == (
        "dropped 1 row without a skill",
        "dropped 1 row of scaffolding (original = 0)",
        "dropped 2 rows of students with fewer than 3 answers",
    )
    assert dataset.log.to_frame()["response_time"].fillna(-1).tolist() == [2.5, 1, -1]
    assert dataset[0]["skill"].names == ["Área", "13"]
    assert list(raw_path.parent.iterdir()) == [raw_path]


def test_assist09_file_variants_give_one_row_per_answer(tmp_path):
    by_skill = COLLAPSED.assign(skill_id=COLLAPSED["skill_id"].str.split("_")).explode("skill_id")
    by_skill["skill_id"] = pd.to_numeric(by_skill["skill_id"])  # written as 1.0
    (tmp_path / "a.csv.gz").write_bytes(
        gzip.compress(by_skill.to_csv(index=False).encode("utf-8-sig"))
    )
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr(
            "skill_builder_data.csv", pd.concat([by_skill, by_skill]).to_csv(index=False)
        )
    for name in ("a.csv.gz", "b.zip"):
        assert get_rows(kt.datasets.ASSIST09(path=tmp_path / name)) == EXPECTED


def test_cache_is_reused_invalidated_and_rebuilt(raw_path, monkeypatch):
    (cache,) = Path(kt.datasets.ASSIST09(path=raw_path).processed_dir).iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(kt.datasets.ASSIST09, "_read_parts", None)
        assert get_rows(kt.datasets.ASSIST09(path=raw_path)) == EXPECTED
    cache.write_bytes(cache.read_bytes()[:-9] + b"corrupted")
    assert get_rows(kt.datasets.ASSIST09(path=raw_path)) == EXPECTED
    raw_path.write_bytes(CONTENT.replace(b"30,1,12,1,0", b"30,1,12,1,1"))
    assert kt.datasets.ASSIST09(path=raw_path).log.correct.all()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork, which saves importing PyG twice")
def test_cache_supports_two_concurrent_processes(raw_path, monkeypatch):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    messages = []
    monkeypatch.setattr("graphkt.datasets.base.log_info", messages.append)

    def load_repeatedly():
        barrier.wait(timeout=60)
        for iteration in range(30):
            assert len(kt.datasets.ASSIST09(path=raw_path, force_reload=iteration % 2).log) == 3
        assert not [message for message in messages if "rebuilding" in message]

    processes = [context.Process(target=load_repeatedly, daemon=True) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(timeout=120)
    assert [process.exitcode for process in processes] == [0, 0]


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("ASSIST09", f"{FILE_NAME}.*sites.google.com"),
        ("ASSIST12", "2012-2013.*sites.google.com"),
        ("EdNet", "EdNet-KT1.zip.*github"),
        ("SLAM", "data_en_es.*doi.org"),
    ],
)
def test_missing_data_error_names_the_files_and_their_source(tmp_path, dataset, message):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    for path in (tmp_path, tmp_path / "nowhere"):
        with pytest.raises(kt.DataError, match=message):
            getattr(kt.datasets, dataset)(path=path)
    with pytest.raises(kt.DataError):
        getattr(kt.datasets, dataset)(path=tmp_path / "other.csv")


@pytest.fixture
def serve(monkeypatch):
    """Point ASSIST09 at a loopback server, and yield a function that sets its response."""
    response = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(response["status"])
            self.send_header("Content-Length", str(response["length"]))
            self.end_headers()
            self.wfile.write(response["body"])

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    remote = RemoteFile(
        FILE_NAME,
        f"http://127.0.0.1:{server.server_port}/file",
        hashlib.sha256(CONTENT).hexdigest(),
        "its page",
    )
    monkeypatch.setattr(kt.datasets.ASSIST09, "remote_files", (remote,))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    yield lambda body, length=None, status=200: response.update(
        body=body, length=length or len(body), status=status
    )
    server.shutdown()
    server.server_close()


def test_download_is_verified_and_reused(serve, tmp_path):
    for failure in [
        (CONTENT[:100],),
        (CONTENT[:100], len(CONTENT)),
        (b"<html>quota exceeded</html>",),
        (b"no", None, 503),
    ]:
        serve(*failure)
        with pytest.raises(
            kt.DataError, match=f"could not download {FILE_NAME}.*its page and put it in .*raw"
        ):
            kt.datasets.ASSIST09(tmp_path)
        assert not list((tmp_path / "raw").iterdir())
    serve(b"<!DOCTYPE html><html><title>Quota exceeded</title></html>")
    with pytest.raises(kt.DataError, match="the server returned a web page"):
        kt.datasets.ASSIST09(tmp_path)
    serve(CONTENT)
    assert get_rows(kt.datasets.ASSIST09(tmp_path)) == EXPECTED
    serve(b"gone", None, 404)
    assert get_rows(kt.datasets.ASSIST09(tmp_path, force_reload=True)) == EXPECTED


def test_assist12_sorts_by_time_and_counts_partial_credit_as_wrong(tmp_path):
    frame = COLLAPSED.iloc[:5].rename(
        columns={
            "order_id": "problem_log_id",
            "skill_name": "skill",
            "answer_type": "problem_type",
            "answer_text": "actions",
        }
    )
    times = [
        "2012-09-01 10:00:00.5",
        "2012-09-01 10:00:00",
        "2012-10-01 08:00:00",
        "2012-10-01 09:00:00",
        "2012-10-01 10:00:00",
    ]
    frame = frame.assign(start_time=times, correct=[1, 0.6, 1, 1, 1], skill_id=[5, 1, 1, 1, None])
    frame.to_csv(tmp_path / "2012-2013-data-with-predictions-4-final.zip", index=False)
    dataset = kt.datasets.ASSIST12(path=tmp_path)
    assert get_rows(dataset) == [["1", "11", 0, "1"], ["1", "12", 1, "5"], ["1", "11", 1, "1"]]
    assert "counted 1 row with partial credit as wrong" in dataset.log.notes


def test_assist09_keeps_hints_attempts_and_partial_credit(raw_path):
    counts = {"hint_count": range(7), "attempt_count": range(1, 8), "hint_total": 9}
    COLLAPSED.assign(correct=[0.5, 1, 1, 1, 1, 1, 1], **counts).to_csv(raw_path)
    for _ in ("read", "cached"):
        frame = kt.datasets.ASSIST09(path=raw_path).log.to_frame()
        actual = frame[["correct", "score", "hint_count", "attempt_count"]]
        assert actual.to_numpy().tolist() == [[1, 1, 1, 2], [1, 1, 2, 3], [0, 0.5, 0, 1]]
        assert "hint_total" not in frame
