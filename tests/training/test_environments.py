"""Threads, forks, containers, shared machines and devices."""

import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import graphkt as kt
from graphkt.nn.kernels import memory, verification
from graphkt.nn.sequences import upload
from graphkt.training.runtime import RandomStream, choose_device
from graphkt.utils import threads

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
real_gpu = pytest.mark.gpu(hardware=True)
FIT_SCRIPT = """
import numpy as np, torch, graphkt as kt
log = kt.datasets.Simulated(students=100).log
model = kt.DKT(max_epochs=1, batch_size=2000, device="cpu").fit(log)
expected = model.probabilities(log)
"""
TWO_THREADS = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}


@pytest.mark.slow
def test_concurrent_fits_equal_serial_fits(parts):
    def fit_and_predict(seed):
        with kt.quiet():
            return (
                kt.DKT(max_epochs=2, seed=seed, device="cpu").fit(parts[0]).probabilities(parts[1])
            )

    with ThreadPoolExecutor(3) as executor:
        np.testing.assert_array_equal(
            list(executor.map(fit_and_predict, range(3))), list(map(fit_and_predict, range(3)))
        )


def test_quiet_does_not_affect_other_threads(capsys):
    with kt.quiet():
        thread = threading.Thread(target=kt.utils.logging.log_info, args=["printed"])
        thread.start()
        thread.join()
        kt.utils.logging.log_info("suppressed")
    assert capsys.readouterr().err == "printed\n"


@pytest.mark.slow
def test_concurrent_predictions_work_on_numba_workqueue(python):
    script = f"""{FIT_SCRIPT}
from concurrent.futures import ThreadPoolExecutor
for actual in ThreadPoolExecutor(4).map(model.probabilities, [log] * 40):
    np.testing.assert_allclose(actual, expected, atol=1e-6)
"""
    assert python("-c", script, NUMBA_THREADING_LAYER="workqueue", **TWO_THREADS).returncode == 0


@pytest.mark.slow
@requires_linux
def test_forked_child_predicts_and_fits(python):
    script = f"""{FIT_SCRIPT}
import multiprocessing
ensemble = kt.SLAMEnsemble(sweeps=3, trees=3, max_epochs=1, device="cpu").fit(log)
def predict(learner):
    torch.ones(1_000_000).sum()
    torch.set_num_threads(2)
    learner.predict(list(log.catalog.questions))
    ensemble.fit(log)
    return model.probabilities(log)
with multiprocessing.get_context("fork").Pool(2) as pool:
    actual = pool.map_async(predict, [model.learner()] * 2).get(200)
np.testing.assert_allclose(actual, [expected] * 2, atol=1e-6)
"""
    assert python("-c", script, **TWO_THREADS).returncode == 0


@pytest.mark.slow
@requires_linux
def test_model_predicts_without_writable_cache_directory(parts, python, tmp_path):
    """A file has the path of each cache directory, so that even root cannot create it."""
    model = kt.BKT().fit(parts[0])
    model.save(tmp_path / "model")
    package = tmp_path / "graphkt"
    shutil.copytree(Path(kt.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (directory / "__pycache__").touch()
    script = "import graphkt as kt; print(kt.load('model').learner().predict('q1')[0])"
    unwritable_home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), "/dev/null/home")
    process = python("-c", script, NUMBA_CACHE_DIR="", **unwritable_home)
    assert float(process.stdout) == model.learner().predict("q1")[0]
    assert "NUMBA_CACHE_DIR" in process.stderr


def test_incomplete_job_variables_are_ignored(log, tmp_path, monkeypatch, capsys):
    for name, value in {"RANK": "8", "WORLD_SIZE": "16", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    kt.DKT(max_epochs=1, batch_size=2000, device="cpu").fit(log).save(tmp_path / "m")
    assert (tmp_path / "m").exists()
    assert "training on cpu\n" in capsys.readouterr().err


@pytest.mark.slow
@requires_linux
@pytest.mark.parametrize(
    "limit",
    [
        "os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])",
        # What joblib reads from a container's cpu.max.
        "joblib.externals.loky.backend.context._cpu_count_cgroup = lambda *_: 1",
    ],
    ids=["affinity", "quota"],
)
def test_thread_pools_are_limited_to_usable_cpus(python, limit):
    script = f"""
import joblib, json, os, threadpoolctl, torch
{limit}
{FIT_SCRIPT}
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(json.dumps([torch.get_num_threads(), *pools]))
"""
    assert set(json.loads(python("-c", script, **TWO_THREADS).stdout)) == {1}


@requires_linux
def test_cpu_contention_changes_wait_policy_but_not_results(parts, monkeypatch):
    if threads.count_usable_cpus() < 2:
        pytest.skip("needs two CPUs")
    run_idle_team, has_started = threads._run_idle_team, threading.Event()
    seconds = iter(range(0, 10**9, os.cpu_count()))

    def fit_weights():
        return kt.DKT(max_epochs=2, batch_size=1000, device="cpu").fit(parts[0]).weights_

    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = fit_weights()
        monkeypatch.setattr(threads, "_measure_external_cpu_seconds", lambda _: next(seconds))
        monkeypatch.setattr(
            threads, "_run_idle_team", lambda event: has_started.set() or run_idle_team(event)
        )
        with threads.handle_cpu_contention():
            assert has_started.wait(60)
            np.testing.assert_equal(fit_weights(), expected)
    finally:
        torch.set_num_threads(thread_count)


@pytest.fixture
def one_gpu(monkeypatch):
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)


def test_choose_device_rejects_missing_gpus(one_gpu, monkeypatch):
    with pytest.raises(kt.SettingError, match="'cuda:7' does not exist: torch detects 1 GPU"):
        choose_device("cuda:7")
    job = {"RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "", "MASTER_PORT": 0}
    for name, value in job.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(kt.SettingError, match=r"2 processes .* a GPU each, but torch detects 1"):
        choose_device(None)


def test_upload_is_non_blocking_only_on_cuda(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, **options: calls.append(options))
    upload(np.ones(3), torch.device("mps"))
    assert calls == [{}]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=real_gpu)])
def test_random_stream_continues_and_preserves_global_state(device):
    device = choose_device(device)
    torch.manual_seed(5)
    expected = torch.rand(2, device=device)
    torch.manual_seed(5)
    samples = []
    for stream in (first := RandomStream(device, 1), first, RandomStream(device, 1)):
        with stream:
            samples.append(float(torch.rand((), device=device)))
    assert samples[0] == samples[2] != samples[1]
    assert torch.equal(torch.rand(2, device=device), expected)


def test_find_failure_reports_triton_errors():
    failure = verification.find_failure(partial(memory.build_case, 2, 3), torch.device("cpu"))
    assert failure.startswith("failed: ")


@real_gpu
def test_dkvmn_trains_on_a_gpu_without_a_c_compiler(python, tmp_path):
    script = (
        "import graphkt as kt; kt.DKVMN(max_epochs=1).fit(kt.datasets.Simulated(students=50).log)"
    )
    process = python("-c", script, CC="/no/compiler", TRITON_CACHE_DIR=str(tmp_path))
    assert "runs in plain torch" in process.stderr
    assert "eagerly" not in process.stderr
    assert (
        verification.find_failure(partial(memory.build_case, 2, 3), choose_device("cuda")) is None
    )


@real_gpu
def test_fork_after_cuda_initialization_raises_without_hanging(python):
    script = f"""{FIT_SCRIPT.replace('"cpu"', '"cuda"')}
import multiprocessing
def predict():
    return model.probabilities(log)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(predict).get(60)
"""
    assert (
        "CUDA was initialized before this process was forked"
        in python("-c", script, ok=False).stderr
    )
