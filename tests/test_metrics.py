import numpy as np
import pytest
from sklearn import metrics as reference

from graphkt import metrics


def test_metrics_equal_scikit_learns_with_ties():
    rng = np.random.default_rng(0)
    probability = rng.integers(1, 20, 500) / 20.1
    correct = (rng.random(500) < probability).astype(np.int8)
    expected = {
        metrics.auc: reference.roc_auc_score(correct, probability),
        metrics.log_loss: reference.log_loss(correct, probability),
        metrics.rmse: reference.root_mean_squared_error(correct, probability),
        metrics.accuracy: reference.accuracy_score(correct, probability > 0.5),
        metrics.f1_on_mistakes: reference.f1_score(1 - correct, probability < 0.5),
    }
    for metric, value in expected.items():
        assert metric(correct, probability) == pytest.approx(value), metric.__name__


def test_calibration_error_equals_manual_calculation():
    # Two bins: predicted 0.2 against 0.5 right, and 0.9 against 1.
    error = metrics.calibration_error([1, 0, 1, 1], [0.9, 0.1, 0.3, 0.9], bins=2)
    assert error == pytest.approx((0.3 + 0.1) / 2)


def test_single_class_has_no_auc_but_finite_selection_score():
    assert metrics.auc(np.ones(3), np.zeros(3)) is None
    assert np.isfinite(metrics.selection_score(np.ones(3), np.zeros(3))[1])
