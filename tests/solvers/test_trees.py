import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

from graphkt.solvers.trees import BoostedTrees


def make_rows_with_nans(rng, row_count):
    x = rng.normal(size=(row_count, 3)).round(1)
    x[rng.random(row_count) < 0.2, 0] = np.nan
    return x, rng.random(row_count) < expit(np.nan_to_num(x[:, 0], nan=2) * 2 + x[:, 1] * x[:, 2])


def test_logits_match_scikit_learn_on_missing_values_and_thresholds():
    rng = np.random.default_rng(0)
    booster = HistGradientBoostingClassifier(max_iter=15).fit(*make_rows_with_nans(rng, 1000))
    trees = BoostedTrees.from_booster(booster)
    x, _ = make_rows_with_nans(rng, 300)
    x[::7, 1] = np.nan  # never missing in the fit
    x = np.vstack([x, np.repeat(trees.node_values[:, None], 3, axis=1)])
    np.testing.assert_allclose(trees.compute_logits(x), booster.decision_function(x), atol=1e-12)


def test_fit_recovers_rule_despite_all_nan_column():
    x = np.column_stack([np.tile([0, 1, np.nan], 200), np.full(600, np.nan)])
    correct = x[:, 0] != 1
    logits = BoostedTrees.fit(x, correct, 100, seed=0).compute_logits(x)
    np.testing.assert_array_equal(logits > 0, correct)


def test_fit_returns_smoothed_odds_on_single_class():
    x = np.zeros((4, 2))
    np.testing.assert_allclose(
        BoostedTrees.fit(x, np.ones(4), 5, seed=0).compute_logits(x), np.log(9)
    )
