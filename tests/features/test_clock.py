"""Sessions, grades and delay features, against hand calculations."""

import numpy as np
import pandas as pd

import graphkt as kt
from graphkt.features.dense import delays
from graphkt.features.dense.clock import compute_clock
from graphkt.features.dense.extractor import TrainingStatistics, list_feature_names

START = 1.7e9


def build_log(seconds, questions=None, correct=1):
    questions = questions or [f"q{index}" for index in range(len(seconds))]
    table = {"student": "a", "question": questions, "correct": correct}
    return kt.read_log(pd.DataFrame(table | {"timestamp": START + np.array(seconds)}))


def extract_features(log):
    statistics = TrainingStatistics.from_catalog(log.catalog, 0)
    features = statistics.extract_features(log, log.catalog.items, None, None).features
    return pd.DataFrame(features, columns=list_feature_names())


def test_query_time_hides_gaps_within_session():
    log, missing = build_log([0, 30, 500, 5000, 5010]), np.full(5, np.nan)
    clock, _ = compute_clock(log, missing, missing, 600.0, None)
    np.testing.assert_array_equal(clock.query_time - START, [np.nan, 0, 30, 4400, 5000])
    np.testing.assert_array_equal(clock.session_start - START, [np.nan, 0, 0, np.inf, 5000])
    assert clock.session_length.tolist() == [0, 1, 2, 0, 1]


def test_grade_and_slowness_are_relative_to_earlier_correct_answers():
    log = build_log([0, 10, 20, 30, 40], correct=[1, 0, 1, 1, 1])
    scores, seconds = np.array([3, 1, 3, 4, np.nan]), np.array([2, 50, 8, 4, 0])
    for unit in (1, 1000):
        clock, _ = compute_clock(log, unit * scores, unit * seconds, 600.0, None)
        np.testing.assert_allclose(clock.grade, [0, 0, 0, 1, 0], atol=1e-9)
        np.testing.assert_allclose(clock.slowness, [0, 0, np.log(4), 0, 0], atol=1e-9)


def test_delay_ramps_sum_to_log_time_since_question():
    features = extract_features(build_log([0, 86_400, 10 * 86_400], list("aba"))).iloc[-1]
    ramps = features[[f"delay: question, {unit}" for unit in ("hours", "days", "weeks")]]
    knots = np.log1p(np.array([0, 3 * 3600, 3 * 86_400, 10 * 86_400 - 600]) / 600)
    np.testing.assert_allclose(ramps, np.diff(knots), rtol=1e-5)


def test_only_delay_features_depend_on_query_time():
    history = [0, 20, 86_400, 86_420]
    rows = [
        extract_features(build_log([*history, history[-1] + delay], list("ababa"))).iloc[-1]
        for delay in np.geomspace(601, 3e8, 12)
    ]
    changes = pd.DataFrame(rows).diff().iloc[1:]
    assert not changes.drop(columns=list(delays.NAMES)).to_numpy().any()
    assert (changes[list(delays.NAMES)] >= 0).all(axis=None)
    assert (changes[list(delays.NAMES)].sum(axis=1) > 0).all()
