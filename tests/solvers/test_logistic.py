import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.special import expit, log_expit

from graphkt.solvers import logistic
from graphkt.solvers.logistic import build_flat_prior, fit_logistic


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("prior_scale", [0, 1, 20])  # from a distant start, a full step overshoots
def test_fit_logistic_matches_scipy_mode_and_hessian_diagonal(convert, prior_scale, monkeypatch):
    monkeypatch.setattr(logistic, "_BLOCK_ROWS", 128)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6)) * (rng.random((300, 6)) < 0.5)
    design = np.column_stack([x, np.ones(300)])
    correct = (rng.random(300) < expit(design @ rng.normal(size=7))).astype(np.int8)
    prior = np.array([prior_scale * rng.normal(size=7), rng.uniform(0.5, 5, 7)])
    mean, precision = prior.copy()

    def compute_loss(weights):
        likelihood = log_expit((2 * correct - 1) * (design @ weights)).sum()
        return precision @ (weights - mean) ** 2 / 2 - likelihood

    mode = optimize.minimize(compute_loss, np.zeros(7)).x
    probability = expit(design @ mode)
    weights, diagonal = fit_logistic(convert(x), correct, prior)
    np.testing.assert_allclose(weights, mode, atol=1e-4)
    np.testing.assert_allclose(
        diagonal, (probability * (1 - probability)) @ design**2 + precision, rtol=1e-2
    )
    np.testing.assert_array_equal(prior, [mean, precision])


def test_flat_prior_does_not_penalize_intercept():
    weights, _ = fit_logistic(np.zeros((4, 1)), np.array([1, 1, 1, 0]), build_flat_prior(1, l2=100))
    np.testing.assert_allclose(weights, [0, np.log(3)], atol=1e-4)


def test_fit_logistic_is_finite_on_single_class():
    weights, _ = fit_logistic(np.eye(3), np.ones(3), build_flat_prior(3, l2=0))
    assert np.isfinite(weights).all()
    assert expit(weights[:-1] + weights[-1]).min() > 0.99


def test_posterior_with_nonpositive_weights_is_near_bounded_optimum():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3)) + rng.normal(size=(2000, 1))
    correct = (rng.random(2000) < expit(x @ [0.5, 0.2, -0.8])).astype(np.int8)

    def compute_loss(weights):
        logits = x @ weights[:-1] + weights[-1]
        return weights @ weights / 2 - log_expit((2 * correct - 1) * logits).sum()

    bounds = [(None, None), (None, 0), (None, 0), (None, None)]
    expected = optimize.minimize(compute_loss, np.zeros(4), bounds=bounds).x
    prior = logistic.Gaussian(np.zeros(4), np.eye(4))
    weights, _ = logistic.fit_logistic_posterior(x, correct, prior, nonpositive_count=2)
    assert weights[1] == 0
    np.testing.assert_allclose(weights, expected, atol=0.02)
