from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from half_life import DAY, START, HalfLife, compute_due_delay, create_learner, fit_half_life

import graphkt as kt


@pytest.fixture(scope="module")
def model():
    return fit_half_life()


def convert_to_seconds(dates):
    return (dates - pd.Timestamp(0)).dt.total_seconds()


@pytest.mark.parametrize("retention", [0.9, 0.5])
def test_due_dates_equal_the_analytic_ones(model, retention):
    learner = create_learner(model, [20, 1])
    learner.observe("q5", True, timestamp=START + 0.5 * DAY)
    table = learner.get_due_dates(retention, timestamp=START + 10 * DAY)
    assert table.index.name == "question"
    assert table.index.tolist() == ["q1", "q5", "q20"]
    np.testing.assert_allclose(table["probability"], 0.99 * 0.5 ** np.array([1, 0.19, 0.05]))
    expected = compute_due_delay(np.array([1, 5, 20]), retention) + np.array([0, 0.5 * DAY, 0])
    np.testing.assert_allclose(convert_to_seconds(table["due"]) - START, expected, rtol=1e-3)
    assert (learner.predict(table.index, timestamp=table["due"]) < retention).all()
    assert table["due"].dtype == learner.skills()["last_practised"].dtype


def test_default_timestamp_counts_the_last_step(model):
    learner = create_learner(model, [1, 2])
    table = learner.get_due_dates()
    assert table["probability"].tolist() == [0.99, 0.99]
    assert table.index.tolist() == ["q1", "q2"]
    pd.testing.assert_frame_equal(learner.get_due_dates(timestamp=START), table)
    assert learner.predict("q1", timestamp=START)[0] == 0.5  # that step is still open


def test_due_date_is_the_last_answer_if_below_and_missing_if_never_reached(model):
    learner = create_learner(model, [0, 1], wrong=[2])
    learner.observe("q3", True, timestamp=START + 5 * DAY)
    due = learner.get_due_dates()["due"]
    assert due["q1"] == due["q2"] == pd.Timestamp(START + 5 * DAY, unit="s") < due["q3"]
    assert due["q0"] is pd.NaT


def test_relative_timestamps_give_seconds(model):
    due = create_learner(model, [29], timestamp=50).get_due_dates(0.01)["due"]
    assert due.item() == pytest.approx(50 + compute_due_delay(29, 0.01), rel=1e-3)
    assert due.item() > 1e8  # as large as a date


def test_loaded_learner_with_an_unknown_question_has_the_same_due_dates(model):
    learner = create_learner(model, [1, 2])
    learner.observe("x40", True, timestamp=START, skills=[])
    table = learner.get_due_dates()
    delay = convert_to_seconds(table["due"])["x40"] - START
    assert delay == pytest.approx(compute_due_delay(40), rel=1e-3)
    pd.testing.assert_frame_equal(model.load_learner(learner.to_bytes()).get_due_dates(), table)


def test_new_learner_has_an_empty_table(model):
    table, expected = model.learner().get_due_dates(), create_learner(model, [1]).get_due_dates()
    pd.testing.assert_frame_equal(table, expected.iloc[:0])


def test_due_dates_take_few_passes(model, monkeypatch):
    learner, trace, calls = create_learner(model, range(30)), HalfLife.trace, []
    monkeypatch.setattr(HalfLife, "trace", lambda *args: calls.append(1) or trace(*args))
    learner.get_due_dates()
    assert len(calls) <= 15


def test_due_dates_reject_invalid_arguments_and_answers_without_timestamps(model):
    learner = create_learner(model, [1])
    for retention in (0, 1, 90):
        with pytest.raises(kt.SettingError, match=f"retention must be .* not {retention}"):
            learner.get_due_dates(retention)
    with pytest.raises(kt.DataError, match="before this learner's last answer"):
        learner.get_due_dates(timestamp=START - 1)
    with pytest.raises(kt.DataError, match="no answer of student 'ana' has one"):
        create_learner(model, [1], timestamp=None).get_due_dates()


def test_model_without_the_tag_is_rejected(log):
    with pytest.raises(kt.DataError, match=r"such as GraphKT or LogisticKT\. Those of BKT"):
        kt.BKT().fit(log).learner().get_due_dates()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pretrained", "logistic"])
def test_predictions_of_built_in_models_cross_the_retention_when_due(log, name):
    model = kt.LogisticKT().fit(log) if name == "logistic" else kt.GraphKT.pretrained(log.catalog)
    learner = model.load_learner(model.learner("s3", log).to_bytes())
    learner.observe("new", True, timestamp=learner.last_timestamp + 5, skills="skill0")
    retention = learner.predict("new", timestamp=learner.last_timestamp + 7 * DAY)[0]
    due = convert_to_seconds(learner.get_due_dates(retention)["due"])
    assert due["new"] - learner.last_timestamp == pytest.approx(7 * DAY, rel=0.02)
    solved = due[due > learner.last_timestamp + 1]
    predicted = learner.predict(solved.index, timestamp=solved)
    assert ((retention - 2e-4 < predicted) & (predicted < retention)).all()
    curves = learner._build_curves(["new"])  # reviews rely on this clipping of negative delays
    early, at_answer = curves.predict_at(np.zeros(2, int), np.array([-1e10, curves.last_time]))
    assert early == pytest.approx(at_answer, abs=1e-6)


@pytest.mark.slow
def test_fit_without_delay_features_must_be_refitted(log):
    stored = kt.load(Path(__file__).parents[1] / "fixtures/format-1/graphkt.model")
    for model in (stored, kt.LogisticKT(without=["time"]).fit(log)):
        with pytest.raises(kt.DataError, match=r"no forgetting curves.* Refit it"):
            model.learner().get_due_dates()
