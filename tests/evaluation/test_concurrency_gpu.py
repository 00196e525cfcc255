"""Concurrent fits on real hardware."""

import threading

import numpy as np
import pytest
import torch

import graphkt as kt
from graphkt.training import concurrency

pytestmark = pytest.mark.gpu
AUC_TOLERANCE = 0.002  # atomic additions on a GPU have no fixed order


def test_concurrent_folds_score_as_serial_folds_do(log, monkeypatch):
    models = {
        "dkt": kt.DKT(kt.PEBG(), max_epochs=3),
        "akt": kt.AKT(max_epochs=3),
        "graphkt": kt.GraphKT(max_epochs=3),
    }
    learn, fits = kt.AKT.learn, []

    def record_fit(self, fit):
        fits.append((threading.current_thread(), torch.cuda.current_device()))
        learn(self, fit)

    monkeypatch.setattr(kt.AKT, "learn", record_fit)
    actual = kt.compare(models, log, folds=4).runs
    threads, gpus = zip(*fits, strict=True)
    assert threading.current_thread() not in threads
    assert len(set(gpus)) == min(torch.cuda.device_count(), 4)
    monkeypatch.setattr(concurrency, "find_gpus", lambda device: [])
    expected = kt.compare(models, log, folds=4).runs
    assert actual[["model", "run"]].equals(expected[["model", "run"]])
    np.testing.assert_allclose(actual["auc"], expected["auc"], atol=AUC_TOLERANCE, rtol=0)


def test_tune_is_deterministic_for_seed(log):
    pytest.importorskip("optuna")
    first, second = (kt.tune(kt.DKT(max_epochs=2), log, trials=6).trials for _ in range(2))
    assert first.drop(columns="score").equals(second.drop(columns="score"))
    np.testing.assert_allclose(first["score"], second["score"], atol=AUC_TOLERANCE, rtol=0)
