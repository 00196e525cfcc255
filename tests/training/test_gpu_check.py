"""benchmarks/gpu.py, without a GPU."""

import contextlib
import importlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import graphkt as kt

pytestmark = pytest.mark.slow

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
UNUSED_PACKAGES = ("pooch", "platformdirs", "python_calamine", "chardet", "optuna", "openpyxl")
FAULTY_TESTS = """
import os, pathlib, subprocess, sys, time
def test_fails(): raise ValueError("injected failure")
def test_passes(): pass
def test_crashes(): os._exit(1)
def test_hangs():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    pathlib.Path(__file__).with_name("pid").write_text(str(child.pid))
    time.sleep(100)
"""
STUB_JOBS = """
import os, time
def get_pid():
    print("DKT: trains eagerly")
    return {"pid": os.getpid()}
def raise_error(): raise ValueError("injected")
def exit_process(): os._exit(1)
def sleep_forever(): time.sleep(1000)
"""


@pytest.fixture
def import_gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"gpu_check.{name}")


def write_data(directory):
    """Write simulated students to `directory`, in the layouts of assist09/full and xes3g5m."""
    log = kt.datasets.Simulated(students=40, questions=20, skills=4, answers=12).log
    frame = log.to_frame(["student", "question", "correct", "skills"])
    frame = frame.apply(lambda column: pd.factorize(column, sort=True)[0])
    assist09, xes3g5m = directory / "assist09/full", directory / "xes3g5m"
    assist09.mkdir(parents=True)
    xes3g5m.mkdir()
    names = {"student": "user_id", "question": "problem_id", "skills": "skill_id"}
    raw = frame.rename(columns=names).assign(original=1, answer_type="algebra", skill_name="name")
    raw.to_csv(assist09 / "skill_builder_data_corrected_collapsed.csv.gz", index_label="order_id")
    test_students = frame["student"].value_counts().index[:10]
    (assist09 / "test_students.txt").write_text("\n".join(map(str, test_students)))
    questions = frame[["question", "skills"]].drop_duplicates()
    questions.to_csv(xes3g5m / "questions.csv.gz", index=False)
    for index, fold in frame.drop(columns="skills").groupby(frame["student"] % 5):
        fold.to_csv(xes3g5m / f"fold{index + 1}.csv.gz", index=False)


def make_record(job, **result):
    return job | {"fallback_lines": [], "has_compiled": False} | result


def test_cpu_run_needs_no_file_or_download_packages(python, tmp_path):
    write_data(tmp_path / "data")
    for name in UNUSED_PACKAGES:
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    options = ["--device", "cpu", "--data", "data", "-k", "rekt", "--no-warm-up", "--out", "out"]
    output = python(BENCHMARKS / "gpu.py", "epochs", *options, PYTHONPATH=str(tmp_path)).stdout
    assert re.search(r"\nrekt .* our padded transcription, not pyKT; scaled from", output)
    assert output.endswith((tmp_path / "out/summary.txt").read_text())
    _, record, peer_record = map(json.loads, (tmp_path / "out/rows.jsonl").read_text().splitlines())
    assert 0 < record["figures"]["auc"] < 1 and "auc" not in peer_record["figures"]
    assert "ReKT: epoch 22" in (tmp_path / "out/jobs.log").read_text()


@pytest.mark.parametrize(
    ("row", "column", "key"),
    [
        ("sakt", "CPU", "auc"),
        ("sakt", "kernels", "per_step"),
        ("graphkt-xes3g5m", "first", "auc"),
        ("pebg-dkt-folds", "1 split", "auc"),
        ("pebg-dkt-live", "live", "cuda"),
    ],
)
def test_job_returns_its_metric(import_gpu_check, tmp_path, monkeypatch, row, column, key):
    write_data(tmp_path)
    monkeypatch.setenv("GPU_CHECK_DATA", str(tmp_path))
    jobs = import_gpu_check("jobs").select_jobs(["accuracy", "epochs", "fits"], row, 1)
    (job,) = (job for job in jobs if job["column"] == column)
    assert getattr(import_gpu_check("ours"), job["function"])(**job["arguments"])[key] > 0


def test_select_jobs_filters_rows_by_expression(import_gpu_check):
    jobs = import_gpu_check("jobs").select_jobs(["epochs"], "(AKT and not sakt) or rekt", 1)
    assert {job["row"] for job in jobs} == {"akt-64x1", "akt-256x4", "rekt"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["fits"], "needs --data"),
        (["--data", "missing"], "is not a directory"),
        (["--data", ".", "-k", "unknown"], "matches no row"),
        (["--data", ".", "-k", "dkt or"], "not a valid expression"),
    ],
)
def test_invalid_options_are_rejected(python, options, message):
    assert message in python(BENCHMARKS / "gpu.py", *options, ok=False).stderr


def test_worker_continues_after_failed_job(import_gpu_check, tmp_path):
    (tmp_path / "stub_jobs.py").write_text(STUB_JOBS)
    variables = import_gpu_check("stages").build_environment(tmp_path)
    variables["PYTHONPATH"] += f":{tmp_path}"
    worker = import_gpu_check("pool").Worker(sys.executable, "stub_jobs", variables)

    def run_job(function, timeout=100, stage_seconds=100):
        job = {"function": function, "arguments": {}, "timeout": timeout}
        return worker.run_job(job, time.monotonic() + stage_seconds)

    with contextlib.closing(worker):
        first = run_job("get_pid")
        assert first["output"] == "DKT: trains eagerly\n"
        assert run_job("raise_error")["error"] == "ValueError: injected"
        assert run_job("get_pid") == first
        assert "exited" in run_job("exit_process")["error"]
        assert "TimeoutError" in run_job("sleep_forever", timeout=0.1)["error"]
        assert "not started" in run_job("get_pid", stage_seconds=0)["error"]
        assert run_job("get_pid")["figures"] != first["figures"]


def test_summary_averages_seeds_and_flags_eager_fits(import_gpu_check, tmp_path):
    recorder = import_gpu_check("measurements").Recorder(tmp_path)
    jobs = import_gpu_check("jobs").select_jobs(["accuracy"], "rekt", 2)
    for job, auc in zip(jobs, [0.70, 0.71, 0.72, 0.75], strict=True):
        recorder.record_result(job, {"figures": {"auc": auc}, "output": "ReKT: trains eagerly"})
    text = import_gpu_check("summary").format_summary("a machine", [], recorder.records, 1)
    assert re.search(r"\nrekt +0.7100 +0.7300 +-0.0200 .* EAGER\n", text)
    assert "2 seed" in text and "ReKT: trains eagerly" in text and text.endswith("PASSED in 1 s")


def test_script_fails_without_gpu(python):
    assert "sees no GPU" in python(BENCHMARKS / "gpu.py", ok=False, CUDA_VISIBLE_DEVICES="").stdout


def test_stage_continues_after_crash_and_is_killed_at_timeout(
    import_gpu_check, tmp_path, monkeypatch
):
    stages, summary = import_gpu_check("stages"), import_gpu_check("summary")
    (tmp_path / "test_faulty.py").write_text(FAULTY_TESTS)
    pid, wait = tmp_path / "pid", subprocess.Popen.wait

    def wait_until_last_test(process, timeout):
        """Time out when the last test has started, however slow the machine is."""
        while not (pid.exists() and pid.read_text()) and process.poll() is None:
            time.sleep(0.1)
        return wait(process, 0)

    monkeypatch.setattr(subprocess.Popen, "wait", wait_until_last_test)
    options = [tmp_path / "test_faulty.py", "-n", 1]
    result = stages.run_stage(
        "s", options, 100, stages.build_environment(tmp_path), tmp_path, tmp_path
    )
    text = summary.format_summary("", [result], [], 0)
    assert "s: 1 passed, 2 failed, 1 unfinished" in text and "stopped at its deadline" in text
    assert (
        "test_fails\n    ValueError: injected failure" in text and "unfinished: test_hangs" in text
    )
    assert text.endswith("FAILED in 0 s") and "injected failure" in result.log.read_text()
    with contextlib.suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(pid.read_text()))
        while child.status() == psutil.STATUS_RUNNING:  # it is terminating
            time.sleep(0.01)
        assert child.status() != psutil.STATUS_SLEEPING


def test_summary_length_is_bounded(import_gpu_check):
    stages, summary = import_gpu_check("stages"), import_gpu_check("summary")
    tests = {f"test_{n}": {"outcome": "failed", "message": f"{n} " * 900} for n in range(200)}
    results = [stages.Result(name, 1, 9.0, tests, Path()) for name in stages.STAGES]
    jobs = import_gpu_check("jobs").select_jobs(["accuracy", "epochs", "fits"], None, 1)
    records = [make_record(job, error=f"{index} " * 900) for index, job in enumerate(jobs)]
    text = summary.format_summary("a machine", results, records, 27)
    assert len(text) < 11_000 and text.endswith("FAILED in 27 s")
    assert all(f"{name}: test_0\n" in text for name in stages.STAGES)
