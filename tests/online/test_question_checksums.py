"""After `add_questions`, a state equals a replay of its answers or is rejected."""

import copy

import numpy as np
import pandas as pd
import pytest

import graphkt as kt

ANSWERS = pd.DataFrame(
    {"student": "ann", "question": ["q1", "new", "q2", "new"], "correct": [1, 0, 1, 0]}
)


@pytest.fixture(scope="module")
def fitted(log):
    return kt.PFA().fit(log)


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


def add_question(model, question="new", skills="skill1", **attributes):
    model.add_questions(pd.DataFrame({"question": [question], "skills": skills} | attributes))


def create_learner(model, source, skills):
    table = ANSWERS.assign(skills=["", skills, "", skills])
    if source == "history":
        return model.learner("ann", table)
    learner = model.learner("ann")
    for row in table.to_dict("records"):
        learner.observe(**row)
    return learner


@pytest.mark.parametrize("source", ["history", "observe"])
@pytest.mark.parametrize("change", ["described", "retagged", "attribute"])
def test_state_is_rejected_once_an_answered_question_changes(model, source, change):
    if change != "described":
        add_question(model, skills="skill2" if change == "retagged" else "skill1")
    learner = create_learner(model, source, skills="")
    state, learners = learner.to_bytes(), model.load_learners([learner.to_bytes()])
    add_question(model, **({"question_type": "open"} if change == "attribute" else {}))
    for call in (
        lambda: model.load_learner(state),
        lambda: learner.predict("q1"),
        lambda: learner.observe("q1", True),
        lambda: learners.predict(["q1"]),
        learner.skills,
        learner.to_bytes,
    ):
        with pytest.raises(kt.StoredFileError, match=r"'new'.*model\.learner\(student, history\)"):
            call()
    rebuilt = model.load_learner(model.learner("ann", ANSWERS).to_bytes())
    answer_count = 2 + model.learner("ann", ANSWERS.query("question != 'new'")).skills()["answers"]
    assert rebuilt.skills().loc["skill1", "answers"] == answer_count["skill1"]


def test_state_is_rejected_by_a_model_without_its_added_question(fitted, model):
    add_question(model)
    with pytest.raises(kt.StoredFileError, match="'new'"):
        fitted.load_learner(model.learner("ann", ANSWERS).to_bytes())


@pytest.mark.parametrize("source", ["history", "observe"])
def test_state_stays_valid_if_its_questions_keep_their_description(model, source):
    learner = create_learner(model, source, skills="skill1")
    state = learner.to_bytes()
    add_question(model)
    add_question(model, "other", "skill2", question_type="open")
    replayed = model.learner("ann", ANSWERS)
    for current in (learner, model.load_learner(state)):
        pd.testing.assert_frame_equal(current.skills(), replayed.skills())
        questions = ["q1", "new", "other"]
        np.testing.assert_allclose(current.predict(questions), replayed.predict(questions), 1e-5)


def test_learner_of_an_empty_pretrained_model_is_rejected_after_add_questions():
    model = kt.GraphKT.pretrained()
    learner = model.learner("ann")
    learner.observe("new", False, skills=[])
    state = learner.to_bytes()
    add_question(model)
    for call in (learner.skills, lambda: learner.predict("new"), lambda: model.load_learner(state)):
        with pytest.raises(kt.StoredFileError, match=r"model\.learner\(student, history\)"):
            call()
