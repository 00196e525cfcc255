"""A simulated deck follows its scheduler and its students' memory."""

import numpy as np
import pytest

from graphkt.simulation import deck
from graphkt.simulation.course_sampler import draw_deck
from graphkt.simulation.deck import DeckConfig, SimulatedDeck
from graphkt.solvers.recall import RecallParameters


def simulate_reviews(**settings):
    config = DeckConfig(new_per_day=5, attendance=1.0, **settings)
    log = SimulatedDeck(config, RecallParameters(grade_growth=1.0)).run(2, 0, 10_000)
    frame = log.to_frame().assign(day=log.times // 86_400)
    by_card = frame.groupby(["student", "question"])
    frame = frame.assign(gap=by_card["day"].diff(), last_score=by_card["score"].shift())
    return frame[frame["gap"] > 0]


@pytest.mark.parametrize("scheduler", [deck.MULTIPLYING, deck.ADAPTIVE])
def test_intervals_grow_after_correct_reviews_and_shrink_after_lapses(scheduler):
    reviews = simulate_reviews(scheduler=scheduler)
    next_gap = reviews.groupby(["student", "question"])["gap"].shift(-1)
    ratio = (next_gap / reviews["gap"])[reviews["gap"] > 2].groupby(reviews["correct"]).median()
    assert ratio[0] < 0.6
    assert ratio[1] > 1.5


def test_recall_falls_with_delay_and_rises_with_last_grade():
    reviews = simulate_reviews(scheduler=deck.RANDOM, grade_fraction=1.0)
    by_delay = reviews.groupby(reviews["gap"] > 10)["correct"].mean()
    assert by_delay[True] < by_delay[False] - 0.05
    by_grade = reviews.groupby("last_score")["correct"].mean()
    assert by_grade[2] < by_grade[3] < by_grade[4]


@pytest.mark.parametrize("seed", range(8))
def test_drawn_deck_is_ordered_and_bounded(seed):
    log = draw_deck(np.random.default_rng(seed)).run(1, seed, max_answers=500)
    assert 0 < len(log) <= 500
    assert (np.diff(log.times) > 0).all()
    assert 0.3 < log.correct.mean() < 1
