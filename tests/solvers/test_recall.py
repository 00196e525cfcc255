"""The memory of one question, against hand calculations and planted parameters."""

import numpy as np
import pytest
from scipy.special import expit

from graphkt.solvers import recall
from graphkt.solvers.recall import DIFFICULTY, LOG_STABILITY, RecallParameters, Reviews

DAY = 86_400.0
DEFAULTS = RecallParameters()


def build_trace(days, labels, grade=0.0, slowness=0.0):
    (trace,) = recall.create_traces(1)
    for day, label in zip(days, labels, strict=True):
        recall.update_trace(DEFAULTS, trace, day * DAY, label, grade, slowness)
    return trace


def test_recall_is_ninety_percent_after_stability_days():
    trace = build_trace([0], [True])
    assert recall.compute_recall(DEFAULTS, trace, 0.0) == 1
    assert recall.compute_recall(DEFAULTS, trace, np.exp(0.85) * DAY) == pytest.approx(0.9)


def test_review_and_lapse_match_hand_calculation():
    days = [0, np.exp(0.85)]  # the recall is then 0.9
    stability = 0.85 + np.log(1 + np.exp(1.55 - 0.17 * 0.85))
    np.testing.assert_allclose(build_trace(days, [True, True])[:2], [stability, -0.02], atol=1e-4)
    stability = -0.85 + 0.5 * 0.85 + 1.6 * 0.1
    np.testing.assert_allclose(build_trace(days, [True, False])[:2], [stability, 0.9], atol=1e-4)


def test_stability_grows_with_spacing_grade_and_speed():
    by_gap = [build_trace([0, gap], [True, True])[LOG_STABILITY] for gap in (1e-3, 0.1, 1, 10)]
    assert (np.diff(by_gap) > 0).all()
    easy, good, slow = (
        build_trace([0, 3], [True, True], *evidence) for evidence in ((1.0,), (), (0.0, 1.0))
    )
    assert easy[LOG_STABILITY] > good[LOG_STABILITY] > slow[LOG_STABILITY]
    assert easy[DIFFICULTY] < good[DIFFICULTY] < slow[DIFFICULTY]


def test_reviews_are_repeats_after_three_hours():
    trace, hours = np.array([0, 1, 0, 1, 1, 2]), np.array([0, 1, 2, 5, 6, 50])
    assert recall.mark_reviews(trace, hours * 3600.0).tolist() == [0, 0, 0, 1, 0, 0]


def test_fit_recovers_planted_parameters():
    rng, card_count, review_count = np.random.default_rng(0), 3000, 4
    truth = DEFAULTS._replace(first_correct_stability=-0.5, log_decay=-0.7)
    times = np.exp(rng.uniform(-1, 4, (card_count, review_count))).cumsum(1).ravel() * DAY
    rows, zeros = np.arange(len(times)), np.zeros(len(times))
    reviews = Reviews(rows // review_count, rows, times, times, zeros + 1, zeros, zeros)
    for index in range(1, review_count):
        logits = recall.scan_traces(truth, reviews, recall.create_traces(card_count))[2]
        probabilities = expit(logits[index::review_count])
        reviews.correct[index::review_count] = rng.random(card_count) < probabilities
    posterior = recall.fit_recall(reviews, rows % review_count > 0, recall.PRIOR, len(rows))
    expected, prior, actual = (
        expit(recall.scan_traces(parameters, reviews, recall.create_traces(card_count))[2])
        for parameters in (truth, DEFAULTS, RecallParameters(*posterior.mean.tolist()))
    )
    assert np.abs(actual - expected).mean() < 0.01 < 0.08 < np.abs(prior - expected).mean()
    std = np.diag(np.linalg.inv(posterior.precision)) ** 0.5
    assert (np.abs(posterior.mean - truth) < 3 * std).all()
