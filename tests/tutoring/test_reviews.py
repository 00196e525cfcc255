import numpy as np
import pandas as pd
import pytest
from half_life import DAY, START, create_learner, fit_half_life

import graphkt as kt

LATER = START + 10 * DAY  # q1 to q7 have faded below 0.9 by then


@pytest.fixture(scope="module")
def deck():
    return fit_half_life(repeated_count=3)


@pytest.fixture(scope="module")
def course():
    return fit_half_life(repeated_count=3, has_skills=True)


def list_reviews(offered):
    return offered.loc[offered["reason"].str.startswith("is due"), "question"].tolist()


def test_due_flash_cards_come_first_by_risk_and_new_cards_follow(deck):
    learner = create_learner(deck, [0, 3, 1, 9], wrong=[4])
    offered = learner.recommend(5, timestamp=LATER)
    assert offered["question"].tolist()[:3] == list_reviews(offered) == ["q1", "q4", "q3"]
    assert offered["probability"].tolist()[3:] == [0.5, 0.5]
    np.testing.assert_allclose(
        offered["probability"], learner.predict(offered["question"], timestamp=LATER)
    )
    assert offered["reason"][0].endswith("down to 49%, against a retention of 90%")
    assert list_reviews(learner.recommend(5, retention=0.5, timestamp=LATER)) == ["q1"]


def test_answered_card_is_not_offered_again_at_once(deck):
    learner, asked = create_learner(deck, [1, 2, 3]), []
    for _ in range(5):
        asked.append(learner.recommend(1, timestamp=LATER)["question"].item())
        learner.observe(asked[-1], False, timestamp=LATER)
    assert asked[:3] == ["q1", "q2", "q3"]
    assert len(set(asked)) == 5
    assert list_reviews(learner.recommend(1, timestamp=LATER + DAY)) == ["q1"]


def test_card_is_not_reviewed_within_ten_minutes_of_its_answer(deck):
    learner = deck.learner()
    learner.observe("x0.001", True, timestamp=START, skills=[])  # a half-life of 864 seconds
    learner.observe("q0", True, timestamp=START + 500)
    assert learner.get_due_dates().loc["x0.001", "probability"] < 0.7
    assert not list_reviews(learner.recommend(timestamp=START + 590))
    assert list_reviews(learner.recommend(timestamp=START + 610)) == ["x0.001"]


def test_card_that_cannot_reach_the_retention_waits_eight_hours_unless_missed(deck):
    learner = create_learner(deck, [1], wrong=[2])

    def list_reviews_after(hours):
        return list_reviews(learner.recommend(retention=0.995, timestamp=START + 3600 * hours))

    assert list_reviews_after(1) == ["q2"]
    assert list_reviews_after(8.1) == ["q2", "q1"]
    learner.observe("q3", True, timestamp=START + 3600 * 7)
    assert list_reviews_after(7.9) == ["q2"]
    assert list_reviews_after(8.1) == ["q2", "q1"]


def test_course_reviews_known_questions_in_every_third_position(course):
    learner = create_learner(course, [1, 2, 3, 5], wrong=[4])
    offered = learner.recommend(6, timestamp=LATER)
    assert offered["question"][[1, 4]].tolist() == list_reviews(offered) == ["q1", "q2"]
    everything = learner.recommend(99, timestamp=LATER)
    assert list_reviews(everything) == ["q1", "q2", "q3", "q5"]
    assert len(everything) == everything["question"].nunique() == 29


def test_single_recommendations_alternate_between_course_and_reviews(course):
    learner, reviews = create_learner(course, [1, 2, 3, 5]), []
    for _ in range(6):
        offered = learner.recommend(1, timestamp=LATER)
        reviews += list_reviews(offered)
        learner.observe(offered["question"].item(), True, timestamp=LATER)
    assert reviews == ["q1", "q2"]


def test_course_with_many_reviews_is_flash_cards():
    learner = create_learner(fit_half_life(repeated_count=20, has_skills=True), [1, 2], wrong=[4])
    assert learner.recommend(3, timestamp=LATER)["question"].tolist() == ["q1", "q4", "q2"]


@pytest.mark.parametrize("has_skills", [False, True])
def test_log_without_reviews_gets_them_only_with_repeat(has_skills):
    learner = create_learner(fit_half_life(has_skills=has_skills), [1, 2])
    assert not {"q1", "q2"} & set(learner.recommend(99, timestamp=LATER)["question"])
    repeated = learner.recommend(99, repeat=True, timestamp=LATER)
    assert list_reviews(repeated) == ["q1", "q2"]
    assert len(repeated) == 30


def test_repeat_false_and_retention_zero_give_no_reviews(deck):
    learner = create_learner(deck, [1, 2])
    for options in ({"repeat": False}, {"retention": 0}):
        offered = learner.recommend(99, timestamp=LATER, **options)
        assert not {"q1", "q2"} & set(offered["question"])
    pd.testing.assert_frame_equal(learner.recommend(), learner.recommend(retention=0))
    assert not list_reviews(create_learner(deck, [1], timestamp=None).recommend(timestamp=LATER))


def test_reviews_respect_skills_and_questions(course):
    learner = create_learner(course, [1, 2, 11])
    learner.observe("x3", True, timestamp=START, skills="s1")
    options = {"k": 99, "timestamp": START + 100 * DAY}
    assert list_reviews(learner.recommend(skills="s1", **options)) == ["x3", "q11"]
    assert list_reviews(learner.recommend(questions=["q2", "q9"], **options)) == ["q2"]
    assert learner.recommend(questions=[], **options).empty
    assert not list_reviews(learner.recommend(skills="s2", **options))


def test_review_fraction_counts_repeats_after_correct_answers_in_all_fits(tmp_path):
    model = fit_half_life(question_count=10, repeated_count=10)
    assert model.review_fraction_ == pytest.approx(9 / 20)  # q6 is wrong, so its repeat is a retry
    table = {"student": "bo", "question": [f"q{n}" for n in range(10)], "correct": 1}
    model.partial_fit(kt.read_log(pd.DataFrame(table)))
    assert model.review_fraction_ == pytest.approx(27 / 70)
    model.save(tmp_path / "model")
    assert kt.load(tmp_path / "model").review_fraction_ == model.review_fraction_
