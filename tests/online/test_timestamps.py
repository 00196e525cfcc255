"""Online calls at equal, past and implausible timestamps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphkt as kt

DAY = 86_400
START = 1.7e9
MIDNIGHT = START // DAY * DAY
QUESTIONS = ["q1", "q2", "q3"]
TIMELINES = {
    "ties": START + np.array([0, 0, 0, 60, 120, 120, 500, 900, 900]),
    "one timestamp": np.full(9, START),
    "bare dates": MIDNIGHT + DAY * np.array([0, 0, 0, 1, 2, 2, 3, 4, 4]),
    "tie at midnight": MIDNIGHT + np.array([-60, 0, 0, 0, 5, 5, DAY, DAY, DAY]),
    "relative times": np.array([0.0, 0, 0, 60, 120, 120, 500, 900, 900]),
}
every_timeline = pytest.mark.parametrize("times", TIMELINES.values(), ids=TIMELINES)


@pytest.fixture(scope="module", params=["pfa", "graphkt"])
def model(request, log):
    return kt.PFA().fit(log) if request.param == "pfa" else kt.GraphKT.pretrained(log.catalog)


def create_answers(times, **columns):
    answers = {
        "student": "ann",
        "question": ["q1", "q1", "q7", "q13", "q1", "q7", "q2", "q1", "q7"],
        "correct": [1, 1, 0, 1, 0, 0, 1, 1, 1],
        "timestamp": times,
    }
    return pd.DataFrame(answers | columns)


def read_answers(table, **options):
    return kt.read_log(table, repeats="attempts", **options)


def replay_answers(learner, table, reload=False):
    """Each row's probability, before its label is observed."""
    probabilities = []
    for row in table.to_dict("records"):
        question, correct = row.pop("question"), row.pop("correct")
        probabilities.append(learner.predict(question, **row)[0])
        learner.observe(question, correct, **row)
        if reload:
            learner = learner.model.load_learner(learner.to_bytes())
    return probabilities


@pytest.mark.slow
@every_timeline
@pytest.mark.parametrize("reload", [False, True])
def test_learner_equals_batch_at_equal_timestamps(model, times, reload):
    table = create_answers(times)
    expected = model.probabilities(read_answers(table))
    np.testing.assert_allclose(replay_answers(model.learner(), table, reload), expected, atol=1e-5)


@pytest.mark.slow
@every_timeline
def test_history_continues_its_last_step(model, times):
    table = create_answers(times)
    expected = model.probabilities(read_answers(table))
    for cut in (2, 4, 5, 8) if times[0] else (4, 5, 8):  # `read_log` drops times that are all 0
        history = read_answers(table[:cut])
        actual = replay_answers(model.learner("ann", history), table[cut:], reload=True)
        np.testing.assert_allclose(actual, expected[cut:], atol=1e-5)
        pairs = table[cut : cut + 1].drop(columns="correct")
        for predicted in (
            model.predict_next(history, pairs),
            model.learners(history).predict(pairs),
        ):
            assert predicted["probability"].item() == pytest.approx(expected[cut], abs=1e-5)


@every_timeline
def test_learners_batch_equals_model_batch_at_equal_timestamps(model, times):
    table = create_answers(times)
    learners = model.learners()
    learners.observe(table[:5])
    learners.observe(table[5:8])
    expected = model.probabilities(read_answers(table))[8]
    assert learners.predict(table[8:])["probability"].item() == pytest.approx(expected, abs=1e-5)


def test_one_call_mixes_tied_and_later_timestamps(model):
    table = create_answers(TIMELINES["ties"])
    history, times = read_answers(table), START + np.array([901, 900, 2000])
    expected = [
        model.probabilities(read_answers(pd.concat([table, table[:1].assign(timestamp=time)])))[-1]
        for time in times
    ]
    pairs = pd.DataFrame({"student": "ann", "question": "q1", "timestamp": times})
    np.testing.assert_allclose(
        model.predict_next(history, pairs)["probability"], expected, atol=1e-5
    )
    actual = model.learner("ann", history).predict(["q1"] * 3, timestamp=times)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("steps", [[1, 2, 2, 2, 3, 4, 4, 5, 6], [1, 1] + [np.nan] * 7, False])
def test_explicit_step_overrides_timestamps(model, steps):
    table = create_answers(TIMELINES["ties"], step=steps)
    if steps is False:
        log = read_answers(table.drop(columns="step"), step=False)
    else:
        log = read_answers(table)
    actual = replay_answers(model.learner(), table)
    np.testing.assert_allclose(actual, model.probabilities(log), atol=1e-5)


def test_format_4_state_rejects_an_answer_at_its_last_timestamp():
    file = Path(__file__).parents[1] / "fixtures/format-4/bkt.model"
    model = kt.load(file)
    tree = kt.storage.files.read_tree(file.with_suffix(".learner"), "learner")
    keys = tree.keys | {"last_time": 1.8e9, "step": "", "step_rows": [], "before_step": {}}
    upgraded = kt.storage.migrations.upgrade_tree(type(tree)("Learner", 4, keys), "learner", 4)
    stored = kt.storage.serialization.from_tree(upgraded)
    learner = model.load_learner(kt.storage.to_bytes("learner", stored))
    with pytest.raises(kt.LateAnswerError, match="one step"):
        learner.observe("q1", True, timestamp=1.8e9)
    with pytest.raises(kt.LateAnswerError, match="one step"):
        learner.predict("q1", timestamp=1.8e9)
    assert learner.observe("q1", True, timestamp=1.8e9 + 1)


@pytest.mark.parametrize(
    ("timestamp", "message"), [(START - DAY, "before this learner's last"), (5, "another unit")]
)
def test_query_before_the_last_answer_is_rejected(model, timestamp, message):
    history = read_answers(create_answers(TIMELINES["ties"]))
    learners = model.learners(history)
    pairs = [{"student": "ann", "question": "q1", "timestamp": timestamp}]
    calls = [lambda: learners.predict(pairs), lambda: model.predict_next(history, pairs)]
    for learner in (learners["ann"], model.load_learner(learners["ann"].to_bytes())):
        calls += [
            lambda learner=learner: learner.predict(
                QUESTIONS, timestamp=[START + DAY, timestamp, None]
            ),
            lambda learner=learner: learner.predict("q1", timestamp=timestamp, step="exam"),
            lambda learner=learner: learner.recommend(timestamp=timestamp),
            lambda learner=learner: learner.mastery(timestamp=timestamp),
            lambda learner=learner: learner.skills(timestamp=timestamp),
        ]
    for call in calls:
        with pytest.raises(kt.DataError, match=message):
            call()


def test_past_mastery_excludes_untimed_answers_after_the_date(model):
    table = create_answers(START + 100 * np.arange(9))
    untimed = pd.DataFrame({"student": "ann", "question": ["q4", "q5"], "correct": 0})
    history = read_answers(table).extended(read_answers(untimed))
    expected = model.mastery(read_answers(table[:3]), timestamp=START + 250)
    pd.testing.assert_frame_equal(model.mastery(history, timestamp=START + 250), expected)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (START, "2099-01-01", "2099"),
        (START, (START + 5) * 1000, "epoch milliseconds, but the earlier ones were in seconds"),
        (START * 1000, START + 5, "epoch seconds, but the earlier ones were in milliseconds"),
        (60, START, "another unit"),
        (START, 60, "another unit"),
    ],
)
def test_implausible_answer_timestamp_changes_nothing(model, first, second, message):
    learners = model.learners()
    learners.observe([{"student": "ann", "question": "q1", "correct": 1, "timestamp": first}])
    before = learners.to_bytes()
    event = {"student": "ann", "question": "q2", "correct": 1, "timestamp": second, "answer_id": 1}
    for learner in (learners["ann"], model.load_learner(before["ann"])):
        with pytest.raises(kt.DataError, match=message):
            learner.observe(**event)
        assert learner.to_bytes() == before["ann"]
    with pytest.raises(kt.DataError, match=message):
        learners.observe([event])
    assert learners.to_bytes() == before
    assert learners.observe([event | {"timestamp": first + 1000}]).all()


def test_far_future_prediction_equals_batch(model):
    history = read_answers(create_answers(TIMELINES["ties"]))
    pairs = pd.DataFrame({"question": QUESTIONS, "timestamp": "2099-01-01"})
    np.testing.assert_allclose(
        model.learner("ann", history).predict(QUESTIONS, timestamp="2099-01-01"),
        model.predict_next(history, pairs)["probability"],
        atol=1e-5,
    )
