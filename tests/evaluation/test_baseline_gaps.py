"""Folds with seeds, and the paired tests against a baseline."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import graphkt as kt
from graphkt import metrics
from graphkt.evaluation.bootstrap import compute_bootstrap_auc, draw_bootstrap_weights
from graphkt.evaluation.significance import adjust_holm, compute_baseline_gaps


class NoisyIRT(kt.IRT):
    """IRT with noise that depends on its seed."""

    def trace(self, log, items, state):
        probability, state = super().trace(log, items, state)
        noise = np.random.default_rng(self.seed).random(1000)[log.question]
        return 0.5 * probability + 0.5 * noise, state


@pytest.fixture(scope="module")
def comparison(log):
    models = {"irt": kt.IRT(), "b_kt": kt.BKT(), "copy": kt.BKT(), "noisy": NoisyIRT(seed=5)}
    return kt.compare(models, log, folds=2, seeds=2, baseline="b_kt")


def test_each_fold_is_fitted_with_each_seed(comparison, log):
    runs = comparison.runs.query("model == 'noisy'")
    assert runs[["run", "fold", "seed"]].to_numpy().tolist() == [
        [0, 0, 5],
        [1, 0, 6],
        [2, 1, 5],
        [3, 1, 6],
    ]
    assert runs["auc"].nunique() == 4
    one_seed = kt.compare({"noisy": NoisyIRT(seed=5)}, log, folds=2).runs
    assert runs["auc"].tolist()[::2] == one_seed["auc"].tolist()
    students = comparison.get_predictions("irt").groupby("run")["student"].agg(set)
    assert students[0] == students[1] and not students[0] & students[2]


def test_pykt_folds_are_fitted_with_each_seed(log):
    runs = kt.compare({"irt": kt.IRT()}, log, 2, seeds=2, protocol="pykt").runs
    assert runs[["fold", "seed"]].to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    one_seed = kt.compare({"irt": kt.IRT()}, log, 2, protocol="pykt").runs
    assert runs["auc"].tolist()[::2] == one_seed["auc"].tolist()


def test_more_seeds_reuse_cached_fits(log, tmp_path):
    kt.compare({"irt": kt.IRT()}, log, folds=2, cache=tmp_path)
    runs = kt.compare({"irt": kt.IRT()}, log, folds=2, seeds=2, cache=tmp_path).runs
    assert runs["resumed"].tolist() == [True, False, True, False]


def test_predictions_equal_those_of_a_direct_fit(log):
    train, test = log.split(0.3, by="time")
    actual = kt.compare({"irt": kt.IRT()}, train, test=test).get_predictions("irt")
    expected = kt.IRT().fit(train).predict(test).reset_index(drop=True)
    pd.testing.assert_frame_equal(actual.drop(columns="run"), expected)


@pytest.mark.slow
def test_gap_and_p_value_agree_with_jackknife_over_students(comparison):
    answers = comparison.get_predictions("irt")
    answers["baseline"] = comparison.get_predictions("b_kt")["probability"]
    runs = [{name: run[name].to_numpy() for name in run} for _, run in answers.groupby("run")]

    def compute_gap(omitted_student, compute_auc=metrics.auc):
        gaps = []
        for run in runs:
            rows = run["student"] != omitted_student
            model_auc, baseline_auc = (
                compute_auc(run["correct"][rows], run[name][rows])
                for name in ("probability", "baseline")
            )
            gaps.append(model_auc - baseline_auc)
        return np.mean(gaps)

    jackknife = np.array([compute_gap(student) for student in answers["student"].unique()])
    degrees = len(jackknife) - 1
    row = comparison.table.loc["irt"]
    standard_error = (row.gap_high - row.gap) / stats.t.ppf(0.975, degrees)
    assert row.gap == pytest.approx(compute_gap(None, roc_auc_score))
    assert standard_error == pytest.approx(np.sqrt(degrees * jackknife.var()), rel=0.1)
    expected = 2 * stats.t.sf(abs(row.gap) / standard_error, degrees)
    assert row.p_value == pytest.approx(expected, rel=1e-6, abs=0)


def test_baseline_is_untested_and_its_copy_has_p_value_one(comparison):
    table = comparison.table
    assert table.loc["b_kt", ["p_value", "p_holm"]].isna().all()
    assert table.loc["copy", "gap":].tolist() == [0, 0, 0, 1, 1]
    assert table["p_holm"].min() == pytest.approx(3 * table["p_value"].min(), abs=0)
    assert table["p_holm"].min() < 1e-4  # below the resolution of counting resamples


def test_holm_adjustment_equals_hand_calculation():
    p_values = pd.Series([0.04, 0.01, np.nan, 0.03, 0.6, 0.005, 0.7])
    expected = [0.12, 0.05, np.nan, 0.12, 1, 0.03, 1]
    np.testing.assert_allclose(adjust_holm(p_values), expected)


def simulate_null_gaps(rng, weights, model_count=4):
    """Models with equal true AUCs, whose errors are correlated within each student."""
    student_count = len(weights)
    student = np.repeat(np.arange(student_count), rng.integers(2, 20, student_count))
    logit = rng.normal(size=student_count)[student] + rng.normal(size=len(student))
    correct = (rng.logistic(size=len(student)) < logit).astype(np.int8)
    scores = logit + rng.normal(size=(model_count, student_count))[:, student]
    aucs = pd.Series([metrics.auc(correct, score) for score in scores])
    resampled = [compute_bootstrap_auc(correct, score, student, weights) for score in scores]
    return compute_baseline_gaps(aucs, pd.DataFrame(np.array(resampled)), 0, student_count)[1:]


@pytest.mark.slow
def test_false_positive_rates_are_nominal_under_true_null():
    rng, weights = np.random.default_rng(0), draw_bootstrap_weights(40, 0)[:, :200].copy()
    gaps = pd.concat({index: simulate_null_gaps(rng, weights) for index in range(300)})
    is_rejected = gaps["p_value"] < 0.05
    assert 0.025 < is_rejected.mean() < 0.075
    assert 0.44 < gaps["p_value"].mean() < 0.56
    assert (gaps["p_holm"] < 0.05).groupby(level=0).any().mean() < 0.08
    assert is_rejected.equals((gaps["gap_low"] > 0) | (gaps["gap_high"] < 0))


def test_one_test_student_gives_no_p_value(log):
    models = {"irt": kt.IRT(), "bkt": kt.BKT()}
    comparison = kt.compare(models, log, test=["s1"], baseline="bkt")
    assert comparison.table["p_holm"].isna().all()
    assert "arrow" not in comparison.to_latex().partition("caption")[0]


def test_latex_marks_best_model_and_significant_gaps(comparison, tmp_path):
    body, _, caption = comparison.to_latex().partition(r"\caption")
    auc_cells = dict(line.split(" & ")[:2] for line in body.splitlines() if " & " in line)
    assert [name for name, cell in auc_cells.items() if r"\textbf" in cell] == ["irt"]
    assert [name for name, cell in auc_cells.items() if r"\uparrow" in cell] == ["irt"]
    assert [name for name, cell in auc_cells.items() if r"\downarrow" in cell] == ["noisy"]
    assert r"gap to b\_kt" in body and r"lower than b\_kt" in caption and "3 comparisons" in caption
    comparison.save(tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text("ascii") == comparison.to_latex()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "itr"}, "baseline must name one of the models, not 'itr'; did you mean"),
        ({"folds": 2, "test": 0.2}, "either folds"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_invalid_options_are_rejected(log, options, message):
    with pytest.raises(kt.SettingError, match=message):
        kt.compare({"irt": kt.IRT()}, log, **options)
