import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from graphkt.solvers import logistic, preconditioning


def make_nested_counts(row_count, group_count=20, window_count=5):
    """Return a matrix in which each row has one group's counts over nested windows."""
    rng = np.random.default_rng(0)
    counts = np.log1p(
        rng.poisson([5, *[0.2] * (window_count - 1)], (row_count, window_count)).cumsum(axis=1)
    )
    columns = rng.integers(group_count, size=(row_count, 1)) * window_count + np.arange(
        window_count
    )
    offsets = np.arange(row_count + 1) * window_count
    return sparse.csr_array(
        (counts.ravel(), columns.ravel(), offsets), (row_count, group_count * window_count)
    )


def test_full_block_preconditioner_inverts_hessian():
    x, rng = make_nested_counts(300), np.random.default_rng(1)
    variance, precision = rng.uniform(0.1, 0.25, 300), np.ones(100)
    information = x.toarray().T * variance @ x.toarray()
    solve = preconditioning.build_block_preconditioner(
        x, variance, information.diagonal(), precision
    )
    vector = rng.normal(size=100)
    np.testing.assert_allclose(
        solve((information + np.diag(precision)) @ vector), vector, atol=0.01
    )


def test_fit_with_sampled_block_finds_optimum(monkeypatch):
    x, rng = make_nested_counts(4000), np.random.default_rng(1)
    correct = rng.random(4000) < expit(x @ rng.normal(0, 0.3, 100))
    monkeypatch.setattr(logistic, "_MANY_ITERATIONS", 0)
    monkeypatch.setattr(logistic, "_MANY_ENTRIES", 0)
    monkeypatch.setattr(preconditioning, "_MAX_COLUMNS", 70)
    monkeypatch.setattr(preconditioning, "_MAX_PRODUCTS", 2000)
    weights, _ = logistic.fit_logistic(x, correct, logistic.build_flat_prior(100, l2=1))
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x.toarray(), correct)
    np.testing.assert_allclose(weights, np.append(reference.coef_, reference.intercept_), atol=2e-3)
