"""Forgetting curves of GraphKT and LogisticKT, and their fits on flash cards."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.simulation.deck import DeckConfig, SimulatedDeck
from graphkt.solvers.recall import RecallParameters

HOUR, DAY, START = 3600, 86_400, 1.7e9
DELAYS = np.geomspace(601, 3650 * DAY, 12)
QUESTION_TABLES = {
    "cards": pd.DataFrame({"question": list("abcd")}),
    "course": pd.DataFrame({"question": list("abcd"), "skills": ["x", "x", "y", "y"]}),
}
MODELS = {
    "graphkt": kt.GraphKT(max_epochs=2),
    "random weights": kt.GraphKT(dim=16, max_epochs=2, validation=0),
    "logistic": kt.LogisticKT(l2=1),
}


@pytest.fixture(scope="module")
def deck():
    parameters = RecallParameters(first_correct_stability=-1.0, log_growth=0.5, grade_growth=1.0)
    config = DeckConfig(day_count=60, new_per_day=8, grade_fraction=1.0)
    return SimulatedDeck(config, parameters).run(1, seed=0, max_answers=5000)


@pytest.fixture(scope="module")
def deck_model(deck):
    return kt.GraphKT().fit(deck.split(0.3, by="time")[0])


@pytest.fixture(scope="module")
def reversed_log():
    """A log in which answers are right after a long delay, and wrong after a short one."""
    rng = np.random.default_rng(0)
    gaps = rng.choice([HOUR, 30 * DAY], (30, 20))
    table = {
        "student": np.arange(30).repeat(20),
        "question": rng.choice(list("abcd"), gaps.size),
        "correct": gaps.ravel() > DAY,
        "timestamp": START + gaps.cumsum(1).ravel(),
    }
    return kt.read_log(pd.DataFrame(table), questions=QUESTION_TABLES["course"])


def predict_after(model, seconds, delays, **columns):
    learner = model.learner()
    for second in seconds:
        learner.observe("a", True, timestamp=START + second, **columns)
    return learner.predict(["a"] * len(delays), timestamp=learner.last_timestamp + np.array(delays))


@pytest.mark.parametrize("name", MODELS)
def test_curves_do_not_rise_even_if_training_answers_do(name, reversed_log):
    model = MODELS[name].fit(reversed_log)
    for student in reversed_log.students.names[:3]:
        learner = model.learner(student, reversed_log)
        times = learner.last_timestamp + DELAYS
        curves = [learner.predict(list("abcd"), timestamp=time) for time in times]
        assert np.diff(curves, axis=0).max() <= 1e-6


@pytest.mark.parametrize("material", QUESTION_TABLES)
def test_pretrained_model_forgets(material):
    model = kt.GraphKT.pretrained(QUESTION_TABLES[material])
    after_day, after_decade = predict_after(model, [0], [DAY, 3650 * DAY])
    assert after_decade < after_day - 0.15


@pytest.mark.parametrize("material", QUESTION_TABLES)
def test_spaced_practice_beats_massed_in_pretrained_model(material):
    model = kt.GraphKT.pretrained(QUESTION_TABLES[material])
    massed, daily, spaced = (
        predict_after(model, [0, gap, 2 * gap], [7 * DAY]) for gap in (20, DAY, 4 * DAY)
    )
    assert massed + 0.01 < daily < spaced


def test_rating_and_response_time_affect_later_recall():
    def predict_after_review(**columns):
        learner = kt.GraphKT.pretrained(QUESTION_TABLES["cards"]).learner()
        for index, card in enumerate("bcda"):
            learner.observe(card, True, timestamp=START + index, score=3, response_time=4)
        learner.observe("a", True, timestamp=START + 3 * DAY, **columns)
        return learner.predict("a", timestamp=START + 30 * DAY).item()

    hard, good, easy = (predict_after_review(score=score) for score in (2, 3, 4))
    assert hard < good < easy
    assert predict_after_review() == predict_after_review(score="A") == good
    assert predict_after_review(response_time=15) < good


def test_fit_on_personal_deck_learns_memory_and_no_question_statistics(deck, deck_model):
    statistics = deck_model.evidence_.statistics
    assert deck_model.evidence_.is_personal_deck
    assert not statistics.refined.by_question.any()
    _, test = deck.split(0.3, by="time")
    pretrained = kt.GraphKT.pretrained(deck.catalog)
    assert kt.evaluate(deck_model, test).log_loss < kt.evaluate(pretrained, test).log_loss


def test_partial_fit_adds_reviews_of_personal_deck(deck):
    train, later = deck.split(0.3, by="time")
    model = kt.LogisticKT().fit(train).partial_fit(later)
    expected = kt.LogisticKT().fit(deck).evidence_.statistics.memory
    assert model.evidence_.is_personal_deck
    assert model.evidence_.statistics.memory.review_count == expected.review_count


def test_shared_deck_has_question_statistics():
    log = SimulatedDeck(DeckConfig(day_count=20, new_per_day=3), RecallParameters()).run(6, 0, 300)
    evidence = kt.LogisticKT().fit(log).evidence_
    assert not evidence.is_personal_deck
    assert evidence.statistics.refined.by_question.any()


def test_stored_learner_equals_batch_with_missing_timestamps(deck, deck_model):
    log = deck.head(90)
    times = np.where((log.position < 3) | (log.position % 7 == 0), np.nan, log.times)
    log = replace(log, columns=log.columns | {"timestamp": times})
    learner, actual = deck_model.learner(), []
    for row, time in zip(log.to_frame().itertuples(), times, strict=True):
        columns = {} if np.isnan(time) else {"timestamp": time}
        actual.append(learner.predict(row.question, **columns).item())
        outcomes = {"score": row.score, "response_time": row.response_time}
        learner.observe(row.question, row.correct, **outcomes, **columns)
        if row.Index % 10 == 0:
            learner = deck_model.load_learner(learner.to_bytes())
    np.testing.assert_allclose(actual, deck_model.probabilities(log), atol=1e-5)


@pytest.mark.parametrize("model", [kt.GraphKT(lr=0, max_epochs=1), kt.LogisticKT()])
def test_fit_without_timestamps_ignores_them(model, reversed_log):
    model.fit(replace(reversed_log, columns={}))
    assert np.ptp(predict_after(model, [0, DAY], DELAYS)) < 1e-6


def test_review_after_long_absence_does_not_refresh_other_cards(deck, deck_model):
    learner = deck_model.learner(history=deck)
    later = learner.last_timestamp + 365 * DAY
    cards = deck.catalog.questions.names[1:50]
    before = learner.predict(cards, timestamp=later)
    learner.observe("q0", False, timestamp=later)
    assert (learner.predict(cards, timestamp=later) - before).mean() < 0.01


def test_fitted_model_rejects_rating_as_word(deck_model):
    with pytest.raises(kt.DataError, match="Easy"):
        deck_model.learner().observe("q0", True, timestamp=START, score="Easy")


def test_flash_cards_above_retention_are_not_recommended():
    learner = kt.GraphKT.pretrained(QUESTION_TABLES["cards"]).learner()
    for day in range(4):
        for index, card in enumerate("abcd"):
            learner.observe(card, True, timestamp=START + day * DAY + index)
    now = START + 300 * DAY
    assert learner.skills(timestamp=now)["status"].item() == "due for review"
    assert learner.recommend(retention=0.1, timestamp=now).empty
