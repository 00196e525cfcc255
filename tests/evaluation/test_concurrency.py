"""The pool, with CPU fits on mock GPUs. Synchronisation primitives show overlap, not timing."""

import sys
import threading
import time
import weakref
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import graphkt as kt
from graphkt.evaluation import search
from graphkt.evaluation.devices import find_model_gpus
from graphkt.leaderboard import cells
from graphkt.leaderboard import fits as fold_fits
from graphkt.training import concurrency
from graphkt.training.concurrency import Job, raise_if_cancelled, run_jobs
from graphkt.utils.logging import log_info

TIMEOUT = 120
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.fixture
def gpus(monkeypatch):
    """Two mock GPUs. `indices = []` gives the serial path; `current.index` is per thread."""
    mock = SimpleNamespace(indices=[0, 1], current=threading.local())

    @contextmanager
    def select_device(index):
        mock.current.index = index
        try:
            yield
        finally:
            del mock.current.index

    monkeypatch.setattr(torch.cuda, "device", select_device)
    monkeypatch.setattr(concurrency, "find_gpus", lambda device: mock.indices)
    monkeypatch.setattr(concurrency, "count_usable_cpus", lambda: 16)
    monkeypatch.setattr(cells, "warm_up", lambda model: None)
    return mock


@pytest.fixture
def set_fit_hook(monkeypatch):
    """Installs `hook(model)`, which runs at the start of each fit of a DKT."""
    learn = kt.DKT.learn

    def install_hook(hook):
        def learn_after_hook(self, fit):
            hook(self)
            learn(self, fit)

        monkeypatch.setattr(kt.DKT, "learn", learn_after_hook)

    return install_hook


def create_model():
    return kt.DKT(dim=8, max_epochs=1, batch_size=1024, device="cpu")


def collect_results(jobs):
    results = []
    run_jobs(jobs, results.append)
    return results


def wait_until_cancelled():
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        raise_if_cancelled()
        time.sleep(0.005)
    pytest.fail("the job was not cancelled")


def is_main_thread():
    return threading.current_thread() is threading.main_thread()


def create_store(parts, directory, trials, folds=3):
    budget = cells.Budget(trials, folds, fixed={"dim": 8, "max_epochs": 1})
    store = cells.CellStore(directory, {"dkt": create_model()}, budget)
    return store, cells.DatasetSplits("log", *parts, budget)


def fill_cell(store, dataset):
    store.fit_cell(dataset, "dkt")
    fields = ("status", "auc", "settings", "trials", "error")
    return [{name: row.get(name) for name in fields} for row in store.load_records(dataset, "dkt")]


def test_results_are_collected_in_submission_order(gpus):
    events = [threading.Event() for _ in range(5)]
    events[-1].set()

    def finish_after_next(index):
        assert events[index + 1].wait(TIMEOUT)
        events[index].set()
        return index

    assert collect_results(Job(partial(finish_after_next, i), 0) for i in range(4)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("cpu_count", "gpu_count", "limit"), [(16, 1, 8), (16, 2, 16), (3, 2, 3)])
def test_jobs_are_read_only_as_capacity_allows(gpus, monkeypatch, cpu_count, gpu_count, limit):
    monkeypatch.setattr(concurrency, "count_usable_cpus", lambda: cpu_count)
    barrier, finished, unfinished_counts = threading.Barrier(limit, timeout=TIMEOUT), [], []

    def iter_jobs():
        for index in range(3 * limit):
            unfinished_counts.append(index - len(finished))
            yield Job(lambda: finished.append(barrier.wait()), index % gpu_count)

    assert len(collect_results(iter_jobs())) == 3 * limit
    assert max(unfinished_counts) <= limit


def test_finished_job_releases_inputs_before_collection(gpus):
    released = threading.Event()

    def create_job():
        data = np.zeros(3)
        weakref.finalize(data, released.set)
        return Job(partial(len, data), 0)

    def iter_jobs():
        yield Job(partial(released.wait, TIMEOUT), 0)
        yield create_job()
        yield Job(int, 0)

    assert collect_results(iter_jobs()) == [True, 3, 0]


def test_quiet_reaches_the_jobs(gpus, capsys):
    with kt.quiet():
        collect_results([Job(partial(log_info, "hidden"), 0)])
    collect_results([Job(partial(log_info, "shown"), 0)])
    assert capsys.readouterr().err == "shown\n"


def test_first_failing_job_is_raised_and_later_jobs_are_cancelled(gpus, monkeypatch):
    monkeypatch.setattr(concurrency, "MAX_JOBS_PER_GPU", 3)
    barrier, cancelled, started = threading.Barrier(3, timeout=TIMEOUT), threading.Event(), []

    def raise_last():
        barrier.wait()
        assert cancelled.wait(TIMEOUT)
        raise_if_cancelled()
        raise KeyError("job 0")

    def raise_first():
        barrier.wait()
        raise ValueError("job 1")

    def run_until_cancelled():
        barrier.wait()
        with pytest.raises(concurrency.JobCancelled):
            wait_until_cancelled()
        cancelled.set()

    functions = [raise_last, raise_first, run_until_cancelled, partial(started.append, 3)]
    with pytest.raises(KeyError, match="job 0"):
        collect_results(Job(function, 0) for function in functions)
    assert not started
    assert not [thread for thread in threading.enumerate() if "graphkt-fit" in thread.name]


def test_interrupt_of_calling_thread_cancels_running_jobs(gpus):
    started, cancelled = threading.Event(), threading.Event()

    def run_until_cancelled():
        started.set()
        with pytest.raises(concurrency.JobCancelled):
            wait_until_cancelled()
        cancelled.set()

    def iter_jobs():
        yield Job(run_until_cancelled, 0)
        assert started.wait(TIMEOUT)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect_results(iter_jobs())
    assert cancelled.is_set()
    assert raise_if_cancelled() is None


def test_job_creation_error_is_raised_after_previous_results(gpus):
    def iter_jobs():
        yield Job(int, 0)
        raise kt.DataError("bad split")

    results = []
    with pytest.raises(kt.DataError, match="bad split"):
        run_jobs(iter_jobs(), results.append)
    assert results == [0]


@pytest.mark.slow
def test_out_of_memory_job_is_retried_alone_on_its_gpu(gpus):
    barrier, finished, attempts = threading.Barrier(3, timeout=TIMEOUT), [], []

    def run_job(index):
        attempts.append(index)
        if attempts.count(index) == 2:
            return sorted(finished), gpus.current.index
        barrier.wait()
        if index == 0:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        finished.append(index)
        return index

    assert collect_results(Job(partial(run_job, i), 1) for i in range(3)) == [([1, 2], 1), 1, 2]


@pytest.mark.slow
def test_running_out_of_memory_alone_is_an_error(gpus):
    attempts = []

    def allocate_too_much():
        attempts.append(None)
        raise torch.OutOfMemoryError(OUT_OF_MEMORY)

    with pytest.raises(torch.OutOfMemoryError):
        collect_results([Job(allocate_too_much, 0)])
    assert len(attempts) == 2


def test_find_gpus_follows_the_device_setting(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    devices = (None, "cuda", "cuda:0", torch.device("cuda", 2), "cpu", "cuda:7")
    actual = [concurrency.find_gpus(device) for device in devices]
    assert actual == [[1, 2, 0], [1, 2, 0], [0], [2], [], []]
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.setenv(name, "2")
    assert concurrency.find_gpus(None) == []


def test_only_built_in_networks_use_the_pool(gpus, log):
    class UserModel(kt.DKT):
        pass

    for model in (kt.DKT(kt.PEBG()), kt.GraphKT(), kt.FM(link="logit")):
        assert find_model_gpus(model, log) == [0, 1]
    user_transform = kt.DKT(kt.GNN(transform=lambda graph: graph))
    for model in (kt.BKT(), kt.KTM(), kt.PFA(), UserModel(), user_transform, lambda *_: kt.DKT()):
        assert find_model_gpus(model, log) == []


@pytest.mark.slow
def test_comparing_cpu_models_imports_no_torch(python, log, tmp_path):
    log.to_frame().to_csv(tmp_path / "log.csv", index=False)
    code = (
        "import sys, graphkt as kt\n"
        "log = kt.read_log('log.csv')\n"
        "kt.compare({'irt': kt.IRT(), 'ktm': kt.KTM(rank=0, link='logit')}, log, folds=2)\n"
        "print('torch' in sys.modules)"
    )
    assert python("-c", code).stdout.strip() == "False"


@pytest.mark.slow
def test_compare_overlaps_folds_on_two_gpus_and_equals_the_serial_path(gpus, set_fit_hook, log):
    barrier, fits = threading.Barrier(4, timeout=TIMEOUT), []

    def fit_user_model(train, run):
        fits.append(("serial", is_main_thread()))
        return kt.IRT().fit(train)

    def record_fit(model):
        barrier.wait()
        fits.append(("concurrent", gpus.current.index))

    models = {"user": fit_user_model, "dkt": create_model(), "irt": kt.IRT()}
    gpus.indices = []
    expected = kt.compare(models, log, folds=4)
    fits.clear()
    gpus.indices = [0, 1]
    set_fit_hook(record_fit)
    actual = kt.compare(models, log, folds=4)
    assert sorted(fits[:4]) == [("concurrent", gpu) for gpu in (0, 0, 1, 1)]
    assert fits[4:] == [("serial", True)] * 4
    for name in ("runs", "table"):
        frames = [getattr(result, name).drop(columns="seconds") for result in (actual, expected)]
        pd.testing.assert_frame_equal(*frames, check_exact=True)


def test_compare_resumes_runs_that_finished_after_a_failed_one(
    gpus, set_fit_hook, log, monkeypatch
):
    compare = partial(kt.compare, {"dkt": create_model()}, log, seeds=3)
    expected = compare().runs
    save, saved_runs = cells.RunCache.save, threading.Semaphore(0)

    def save_and_signal(self, key, run):
        save(self, key, run)
        saved_runs.release()

    def interrupt_second_run(model):
        if model.seed == 1:
            assert all(saved_runs.acquire(timeout=TIMEOUT) for _ in range(2))
            raise KeyboardInterrupt

    monkeypatch.setattr(cells.RunCache, "save", save_and_signal)
    set_fit_hook(interrupt_second_run)
    with pytest.raises(KeyboardInterrupt):
        compare()
    set_fit_hook(lambda model: None)
    runs = compare().runs
    assert runs["resumed"].tolist() == [True, False, True]
    assert runs["auc"].equals(expected["auc"])


@pytest.fixture
def mock_tune(log, monkeypatch):
    """`tune` on a DKT whose score is a function of its `lr`, with no training."""
    pytest.importorskip("optuna")
    state = SimpleNamespace(hook=lambda: None, known_score_counts=[])

    def fit(self, log):
        state.hook()
        return self

    def predict(self, log):
        noise = np.random.default_rng(0).normal(size=len(log.correct))
        return 1 / (1 + np.exp(noise * (1 + abs(np.log(self.lr / 0.01))) - log.correct))

    def sample_settings(self, trial):
        state.known_score_counts.append(sum(t.value is not None for t in trial.study.trials))
        return {"lr": trial.suggest_float("lr", 1e-4, 1, log=True)}

    monkeypatch.setattr(kt.DKT, "fit", fit)
    monkeypatch.setattr(kt.DKT, "probabilities", predict)
    monkeypatch.setattr(kt.DKT, "search_space", sample_settings)
    state.run = lambda **options: kt.tune(kt.DKT(lr=1.0), log, **options).trials
    return state


def test_tune_runs_the_same_batches_on_any_machine(gpus, mock_tune, monkeypatch):
    barrier = threading.Barrier(5, timeout=TIMEOUT)
    mock_tune.hook = lambda: is_main_thread() or barrier.wait()
    expected = mock_tune.run()
    assert len(expected) == 20
    assert mock_tune.known_score_counts[-19:] == [0] * 9 + [10] * 5 + [15] * 5
    mock_tune.hook = lambda: None
    gpus.indices = [0]
    monkeypatch.setattr(concurrency, "count_usable_cpus", lambda: 2)
    pd.testing.assert_frame_equal(mock_tune.run(), expected, check_exact=True)
    gpus.indices = []
    pd.testing.assert_frame_equal(mock_tune.run()[:11], expected[:11], check_exact=True)
    gpus.indices = [0]
    assert [len(mock_tune.run(trials=count)) for count in (1, 10, 12)] == [1, 10, 12]


@pytest.mark.parametrize("indices", [[], [0]])
def test_tune_starts_no_trial_after_the_timeout(gpus, mock_tune, monkeypatch, indices):
    fits = []
    gpus.indices = indices
    mock_tune.hook = lambda: fits.append(None)
    monkeypatch.setattr(concurrency, "count_usable_cpus", lambda: 1)
    clock = SimpleNamespace(monotonic=lambda: len(fits), perf_counter=time.perf_counter)
    monkeypatch.setattr(search, "time", clock)
    assert len(mock_tune.run(timeout=2.5)) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("trials", "overlap_count"), [(1, 3), (2, 2)])
def test_leaderboard_overlaps_fits_and_equals_serial_path(
    gpus, set_fit_hook, parts, tmp_path, monkeypatch, trials, overlap_count
):
    monkeypatch.setitem(sys.modules, "optuna", None)
    gpus.indices = []
    expected = fill_cell(*create_store(parts, tmp_path / "serial", trials))
    assert [row["status"] for row in expected] == ["scored"] * 3
    barrier = threading.Barrier(overlap_count, timeout=TIMEOUT)
    fit_gpus, score = {}, fold_fits.score_run

    def record_gpu(model):
        barrier.wait()
        fit_gpus[id(model._fit_cache)] = gpus.current.index, model._fit_cache

    def score_on_same_gpu(fit, *arguments, **options):
        assert gpus.current.index == fit_gpus[id(fit.model._fit_cache)][0]
        return score(fit, *arguments, **options)

    gpus.indices = [0, 1]
    set_fit_hook(record_gpu)
    monkeypatch.setattr(fold_fits, "score_run", score_on_same_gpu)
    assert fill_cell(*create_store(parts, tmp_path / "concurrent", trials)) == expected
    assert {gpu for gpu, _ in fit_gpus.values()} == {0, 1}


@pytest.mark.slow
def test_leaderboard_refits_only_failed_fold(gpus, parts, tmp_path, monkeypatch):
    store, dataset = create_store(parts, tmp_path, trials=1)
    fit_and_score, last_fold_fitted, folds = cells.FoldTask.fit_and_score, threading.Event(), []

    def fail_once(task, gpus):
        fold = task.fold
        folds.append(fold)
        if folds.count(fold) == 1 and fold == 0:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        if folds.count(fold) == 1 and fold == 1:
            assert last_fold_fitted.wait(TIMEOUT)
            raise ZeroDivisionError
        run = fit_and_score(task, gpus)
        last_fold_fitted.set()
        return run

    monkeypatch.setattr(cells.FoldTask, "fit_and_score", fail_once)
    assert [row["status"] for row in fill_cell(store, dataset)] == ["scored", "failed"]
    assert [row["status"] for row in fill_cell(store, dataset)] == ["scored"] * 3
    assert sorted(folds) == [0, 0, 1, 1, 2]
