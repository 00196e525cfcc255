import numpy as np
import pandas as pd
import pytest

import graphkt as kt

UNITS = list("fcadbe")  # in the order of the course, which neither their names nor the file show


def list_questions(unit):
    return [f"{unit}{n}" for n in range(8)]


@pytest.fixture(scope="module")
def course():
    """Students go through six units of eight questions, and forget between their sessions."""
    rng = np.random.default_rng(0)
    rows = []
    for student in range(150):
        ability, now = rng.normal(), 1.7e9
        for unit in UNITS:
            for done, n in enumerate(rng.permutation(8)):
                now += 60
                if is_after_break := done and rng.random() < 0.1:
                    now += 30 * 86400
                practice = 0 if is_after_break else min(done, 3)
                probability = 1 / (1 + np.exp(0.3 * (n - 4) - ability - 0.5 * practice))
                rows.append((student, f"{unit}{n}", unit, rng.random() < probability, now))
    frame = pd.DataFrame(rows, columns=["student", "question", "skills", "correct", "timestamp"])
    return kt.read_log(frame.sample(frac=1, random_state=0))


@pytest.fixture(scope="module")
def model(course):
    return kt.LogisticKT().fit(course)


def create_learner(model, **answers):
    learner = model.learner()
    for unit, labels in answers.items():
        for question, correct in zip(list_questions(unit), labels, strict=False):
            learner.observe(question, correct, timestamp="2024-01-01")
    return learner


@pytest.mark.slow
def test_recommend_follows_the_curriculum_order(model):
    assert model.learner().recommend(1)["skills"].item() == "f"
    offered = create_learner(model, f=[1] * 8, c=[1] * 8).recommend(1)
    assert offered["reason"].item().startswith("begins a, which comes next")


def test_recommend_puts_begun_skills_first_and_alternates_skills(model):
    learner = create_learner(model, f=[0, 1, 0], c=[0, 0, 1])
    offered = learner.recommend(3)
    assert offered["skills"].tolist() == ["c", "f", "a"]
    assert f"mastery {int(100 * learner.mastery()['c'])}%" in offered["reason"][0]
    unanswered = list_questions("c")[3:]
    assert offered["question"][0] == unanswered[np.abs(learner.predict(unanswered) - 0.7).argmin()]
    np.testing.assert_allclose(offered["probability"], learner.predict(offered["question"]), 1e-5)


def test_recommend_offers_a_review_of_answered_questions(model):
    learner = create_learner(model, f=[1] * 8, c=[0, 0], a=[0, 0])
    settings = {"timestamp": "2025-01-01", "threshold": learner.mastery()["f"] - 0.001}
    assert learner.recommend(2, **settings)["reason"][1].startswith("reviews f, which was mastered")
    assert "f" not in set(learner.recommend(99, repeat=False, **settings)["skills"])
    assert "f" not in set(learner.recommend(99)["skills"])


def test_prerequisites_override_the_curriculum_order(course, tmp_path):
    add_prerequisites = kt.transforms.AddPrerequisites({"f": "e", "c": "f"})
    kt.BKT().fit(course.with_graph(add_prerequisites(course.graph))).save(tmp_path / "model")
    model = kt.load(tmp_path / "model")
    assert set(model.learner().recommend(99)["skills"]) == set("adbe")
    assert "prerequisite e is not mastered" in model.learner().recommend(1, skills="f")["reason"][0]
    assert create_learner(model, e=[0] * 8).recommend(1)["skills"].item() == "e"
    assert set(create_learner(model, e=[1] * 8).recommend(99)["skills"]) == set("adbf")


@pytest.mark.slow
@pytest.mark.parametrize("correct_rate", [1, 0.4])
def test_recommendations_cover_the_whole_course(course, correct_rate):
    add_prerequisites = kt.transforms.AddPrerequisites({"c": "f", "a": "c"})
    learner = kt.PFA().fit(course.with_graph(add_prerequisites(course.graph))).learner()
    rng = np.random.default_rng(0)
    answers = []
    while len(answers) < 300 and len(offered := learner.recommend(1, threshold=0.999)):
        answers.append((offered["question"].item(), rng.random() < correct_rate))
        learner.observe(*answers[-1])
    # No mastery reaches this threshold, so each question is asked until it is right, and no more.
    assert sorted(q for q, is_correct in answers if is_correct) == sorted(course.catalog.questions)


def test_question_with_a_skill_and_its_prerequisite_is_not_blocked():
    table = {"student": 1, "question": ["x", "y"], "skills": ["a;b", "b"], "correct": [0, 1]}
    log = kt.read_log(pd.DataFrame(table))
    model = kt.PFA().fit(log.with_graph(kt.transforms.AddPrerequisites({"b": "a"})(log.graph)))
    assert model.learner().recommend()["question"].tolist() == ["x"]


def test_recommend_restricts_and_validates_candidates(model):
    learner = create_learner(model, f=[1])
    assert learner.recommend(9, questions=["e1", "f0", "f3"])["question"].tolist() == ["f3", "e1"]
    assert len(learner.recommend(999, repeat=True)) == 48
    assert learner.recommend(questions=[]).empty
    with pytest.raises(kt.DataError, match="no question 'z1'"):
        learner.recommend(questions=["z1"])
    with pytest.raises(kt.DataError, match="no skill 'latin'"):
        learner.recommend(skills="latin")


@pytest.mark.slow
def test_recommend_keeps_the_question_order_without_skills(course):
    model = kt.LogisticKT().fit(kt.read_log(course.to_frame().drop(columns="skills")))
    assert {question[0] for question in model.learner().recommend(8)["question"]} <= set("fc")
