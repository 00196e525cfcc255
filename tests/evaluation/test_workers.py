"""`n_jobs`, on loky's processes and on a Dask cluster on the loopback interface."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import joblib
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from joblib.parallel import ThreadingBackend

import graphkt as kt

pytestmark = pytest.mark.slow

TIMEOUT = 300


def assert_comparisons_equal(actual, expected):
    """Not for IRT, whose last bit differs between newly compiled and cached kernels."""
    for name in ("table", "runs"):
        frames = [getattr(result, name).drop(columns="seconds") for result in (actual, expected)]
        pd.testing.assert_frame_equal(*frames, check_exact=True)


def create_user_model(directory, crash_seed=None):
    """Return a model whose class, like one in `__main__`, no worker can import.

    Each fit creates a file in `directory`. The first fit with `crash_seed` ends its process.
    """

    class UserPFA(kt.PFA):
        def __init__(self, seed=0):
            super().__init__(seed=seed)

        def learn(self, fit):
            (directory / f"fit-{os.getpid()}").touch()
            if self.seed == crash_seed:
                try:
                    (directory / "crashed").touch(exist_ok=False)
                    os._exit(9)
                except FileExistsError:
                    pass
            super().learn(fit)

    return UserPFA()


@pytest.fixture
def dask_workers(tmp_path):
    """Two worker processes, which are not restarted, and have a cache directory of their own."""
    distributed = pytest.importorskip("distributed")
    scheduler_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        cluster = distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", scheduler_kwargs=scheduler_options
        )
        client = stack.enter_context(distributed.Client(stack.enter_context(cluster)))
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        options = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --no-nanny"
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "worker-cache")}
        workers = []
        for _ in range(2):
            worker = subprocess.Popen([*command, *options.split(), "--nthreads=1"], env=environment)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        client.wait_for_workers(2, TIMEOUT)
        yield workers


def test_dask_cluster_gives_serial_table_and_survives_lost_worker(dask_workers, log, tmp_path):
    def compare(user_model, **options):
        models = {"pfa": kt.PFA(), "bkt": kt.BKT(), "user": user_model}
        return kt.compare(models, log, folds=2, seeds=2, baseline="bkt", **options)

    with joblib.parallel_config(backend="dask"):
        actual = compare(create_user_model(tmp_path, 1), n_jobs=-1, cache=tmp_path / "cache")
        assert sorted(str(worker.poll()) for worker in dask_workers) == ["9", "None"]
    assert not (tmp_path / f"fit-{os.getpid()}").exists()
    assert_comparisons_equal(actual, compare(create_user_model(tmp_path)))
    resumed_runs = compare(create_user_model(tmp_path), cache=tmp_path / "cache").runs
    assert resumed_runs["resumed"].tolist() == [True, True, False] + [True] * 9
    assert not list(tmp_path.glob("worker-cache/**/*.safetensors"))


def test_loky_runs_user_classes_and_returns_leak_marks_and_errors(log, tmp_path, capsys):
    models = {"user": create_user_model(tmp_path), "leaky": lambda train, run: kt.PFA().fit(log)}
    try:
        actual = kt.compare(models, log, folds=2, allow_seen=True, n_jobs=2)
        assert capsys.readouterr().err.count("(leaked)") == 2
        with pytest.raises(kt.LeakError, match="allow_seen=True"):
            kt.compare(models, log, folds=2, n_jobs=2)
    finally:
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)
    assert not (tmp_path / f"fit-{os.getpid()}").exists()
    assert_comparisons_equal(actual, kt.compare(models, log, folds=2, allow_seen=True))


class NonStreamingBackend(ThreadingBackend):
    supports_return_generator = False  # as in Ray's backend


@pytest.mark.parametrize("backend", [ThreadingBackend(), NonStreamingBackend()])
def test_workers_reuse_user_runs_only_while_first_run_is_unchanged(backend, log, tmp_path):
    penalty = {"l2": 1.0}

    def fit_model(train, run):
        return kt.IRT(**penalty).fit(train)

    def list_resumed():
        with joblib.parallel_config(backend=backend, n_jobs=2):
            runs = kt.compare({"user": fit_model}, log, folds=3, cache=tmp_path).runs
        return runs["resumed"].tolist()

    assert list_resumed() == [False, False, False]
    assert list_resumed() == [False, True, True]
    penalty["l2"] = 50.0
    assert list_resumed() == [False, False, False]


def test_unpicklable_model_is_rejected(log):
    lock = threading.Lock()
    with (
        joblib.parallel_config(backend="threading"),
        pytest.raises(kt.SettingError, match="cannot be pickled"),
    ):
        kt.compare({"user": lambda train, run: lock}, log, folds=2, n_jobs=2)


def test_worker_with_other_code_is_rejected(log, monkeypatch):
    monkeypatch.setattr(kt.storage, "compute_code_digest", lambda: threading.current_thread().name)
    with (
        joblib.parallel_config(backend="threading"),
        pytest.raises(kt.SettingError, match="differs from the caller's"),
    ):
        kt.compare({"irt": kt.IRT()}, log, folds=2, n_jobs=2)


def test_workers_are_rejected_under_torchrun(log, monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.setenv(name, "2")
    with pytest.raises(kt.SettingError, match="torchrun"):
        kt.compare({"irt": kt.IRT()}, log, n_jobs=2)
