import itertools

import numpy as np
import pytest
from scipy import sparse, stats

from graphkt.solvers import gibbs
from graphkt.training.checkpoint import Checkpoint

F = np.float32


def compute_scores(x, table):
    total = table[-1, 0] + x @ table[:-1, 0]
    for k, m in itertools.combinations(range(x.shape[1]), 2):
        total += x[:, k] * x[:, m] * (table[k, 1:] @ table[m, 1:])
    return total


def make_problem(rng):
    """Return `x` and a sampler for two fields of three features. The last feature is unused."""
    x = rng.normal(size=(40, 6)) * (rng.random((40, 6)) < 0.6)
    x[:, -1] = 0
    correct = rng.integers(2, size=40).astype(np.int8)
    sampler = gibbs.GibbsSampler(
        sparse.csr_array(x.astype(F)), correct, np.array([0, 3, 6]), rank=2
    )
    sampler.table[:] = rng.normal(0, 0.5, sampler.table.shape)
    return x, sampler


@pytest.mark.parametrize("correct", [0, 1])
@pytest.mark.parametrize("score", [-6, -0.5, 0, 2])
def test_latent_scores_are_truncated_normals(score, correct):
    latent = np.full(5000, score + 1, F)
    rows = np.ones((5000, 1), F)
    gibbs._draw_latent(np.random.default_rng(0), np.full(5000, correct, np.int8), latent, rows)
    bounds = (-score, np.inf) if correct else (-np.inf, -score)
    assert stats.kstest(latent, stats.truncnorm(*bounds, loc=score).cdf).pvalue > 0.001
    np.testing.assert_allclose(rows[:, 0], latent - score, atol=1e-5)


def test_parameters_are_drawn_from_normal_conditionals():
    rng = np.random.default_rng(0)
    x, sampler = make_problem(rng)
    sampler.sweep(rng, refresh=True)
    mean, noise = rng.normal(size=(2, 7, 3)).astype(F)
    precision = rng.uniform(1, 3, (7, 3)).astype(F)
    table, posterior_precision = sampler.table.astype(float), precision.copy()
    for index in itertools.product(range(5), range(3)):
        # The score is linear in each single parameter: rest + slope × parameter.
        table[index] = 0
        rest = compute_scores(x, table)
        table[index] = 1
        slope = compute_scores(x, table) - rest
        posterior_precision[index] += slope @ slope
        evidence = slope @ (sampler.latent - rest) + precision[index] * mean[index]
        table[index] = (
            evidence / posterior_precision[index] + noise[index] / posterior_precision[index] ** 0.5
        )
    table[5] = mean[5]
    columns = (sampler.columns.indptr, sampler.columns.indices, sampler.columns.data)
    state = (sampler.table, sampler.rows, sampler.scratch)
    gibbs._draw_features(*columns, mean, precision, noise, *state)
    np.testing.assert_allclose(sampler.table, table, atol=1e-4)
    np.testing.assert_allclose(precision, posterior_precision, rtol=1e-4)
    np.testing.assert_allclose(
        sampler.rows[:, 0], sampler.latent - compute_scores(x, table), atol=1e-4
    )
    np.testing.assert_allclose(sampler.rows[:, 1:], x @ table[:-1, 1:], atol=1e-4)


def test_field_prior_is_drawn_from_normal_gamma_conditional():
    rng = np.random.default_rng(0)
    _, sampler = make_problem(rng)
    draws = []
    for _ in range(2000):
        sampler.field_mean[:] = 0.3
        draws.append([values[3, 1] for values in sampler._draw_priors(rng)])
    mean, precision = np.array(draws).T
    values = np.append(sampler.table[3:5, 1], 0)  # the used features, and the hyperprior's mean
    rate = (gibbs._SCATTER + ((values - 0.3) ** 2).sum()) / 2
    assert stats.kstest(precision, stats.gamma(2, scale=1 / rate).cdf).pvalue > 0.001
    assert stats.kstest((mean - values.mean()) * np.sqrt(3 * precision), "norm").pvalue > 0.001


@pytest.mark.slow
def test_chain_matches_probit_posterior_under_previous_prior():
    x = np.tile([0, 1], 10)
    correct = (np.arange(20) % 5 < 2 + 2 * x).astype(np.int8)
    previous = gibbs.ParameterPosterior(
        np.array([0, -1]), np.array([[-0.5], [0.4]]), np.array([[2], [3]])
    )
    weight, intercept = np.meshgrid(*[np.linspace(-4, 4, 101)] * 2)
    signed = (2 * correct - 1) * (weight[..., None] * x + intercept[..., None])
    log_prior = -(2 * (weight + 0.5) ** 2 + 3 * (intercept - 0.4) ** 2) / 2
    density = np.exp(stats.norm.logcdf(signed).sum(-1) + log_prior).ravel()
    grid = np.stack([weight.ravel(), intercept.ravel()])
    matrix = sparse.csr_array(x[:, None].astype(F))
    sampler = gibbs.GibbsSampler(matrix, correct, np.array([0, 1]), 0, previous)
    draws = sampler.run(4000, 4000, 0, "chain", Checkpoint())[:, :, 0]
    np.testing.assert_allclose(draws.mean(0), np.average(grid, 1, density), atol=0.04)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(grid, aweights=density), atol=0.02)


def test_prediction_is_mean_over_draws():
    rng = np.random.default_rng(0)
    x, sampler = make_problem(rng)
    draws = rng.normal(0, 0.5, (3, 7, 3)).astype(F)
    expected = np.mean([stats.norm.cdf(compute_scores(x, table)) for table in draws], axis=0)
    np.testing.assert_allclose(
        gibbs.compute_mean_probability(sampler.x, draws, "probit"), expected, atol=1e-5
    )
