from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import graphkt as kt

SKILLS = ["skill2", "skill0"]


@pytest.fixture(scope="module")
def log():
    return kt.datasets.Simulated(students=20, questions=12, skills=3, answers=15).log


@pytest.fixture(scope="module")
def model(log):
    return kt.BKT().fit(log)


@pytest.fixture(scope="module")
def history():
    columns = {
        "student": "$a$",
        "question": ["q0", "q2", "new", "q1", "q0"],
        "correct": [1, 0, 1, 1, 0],
        "timestamp": 1.7e9 + np.array([0, 60, 60, 60, 90_000]),
        "skills": [None, None, "skill0;skill2", None, None],
    }
    return kt.read_log(pd.DataFrame(columns))


def draw(function, *arguments, **keywords):
    ax = function(*arguments, ax=Figure().subplots(), **keywords)
    return ax, ax.collections[0].get_array()


def list_questions(model, skill):
    skills = model.difficulties()["skills"]
    return skills.index[skills.str.contains(skill)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bkt", "das3h", "logistic", "sakt"])
def test_predictions_equal_the_means_of_learners_predictions(name, log, history):
    settings = {"dim": 8, "max_epochs": 1} if name == "sakt" else {}
    model = kt.models.create(name, **settings).fit(log)
    learners = [model.learner(), *(model.learner(history=history.head(n)) for n in range(1, 6))]
    groups = [list_questions(model, skill) for skill in SKILLS]
    expected = np.array([[each.predict(group).mean() for each in learners] for group in groups])
    ax, values = draw(kt.plot.predictions, model, history, skills=SKILLS)
    np.testing.assert_allclose(values, expected, atol=1e-6)
    assert ax.get_title().startswith(f"{type(model).__name__}'s predictions for \\$a\\$")
    _, values = draw(kt.plot.predictions, model, history, skills=SKILLS, points=3)
    np.testing.assert_allclose(values, expected[:, [0, 2, 5]], atol=1e-6)


def test_predictions_differ_between_models_and_mastery_does_not(model, log):
    models = model, kt.IRT().fit(log)
    first, second = (draw(kt.plot.predictions, each, log, "s1")[1] for each in models)
    assert np.abs(first - second).max() > 0.05
    (ax, first), (_, second) = (draw(kt.plot.mastery, each, log, "s1", points=3) for each in models)
    np.testing.assert_allclose(first, second)
    assert "not BKT's own predictions" in ax.get_title()


def test_marks_show_the_skills_and_label_of_each_answer(model, history):
    ax, _ = draw(kt.plot.predictions, model, history, skills=SKILLS)
    skills = [*model.difficulties()["skills"][["q0", "q2"]], "skill0;skill2"]
    skills += [*model.difficulties()["skills"][["q1", "q0"]]]
    expected = {
        ("right answer" if history.correct[index] else "wrong answer", index + 1, row)
        for index, cell in enumerate(skills)
        for row, skill in enumerate(SKILLS)
        if skill in cell
    }
    assert {(line.get_label(), *xy) for line in ax.lines for xy in line.get_xydata()} == expected


def test_max_questions_samples_each_skill_and_is_in_the_title(log, history):
    model = kt.IRT().fit(log)
    ax, values = draw(kt.plot.predictions, model, history, skills="skill0", max_questions=1)
    assert values[0, 0] == pytest.approx(
        model.learner().predict(list_questions(model, "skill0"))[0]
    )
    assert "up to 1 of" in ax.get_title()


def test_predictions_handle_a_log_without_skills_or_labels(log):
    frame = log.to_frame(["student", "question", "correct"])
    model = kt.IRT().fit(kt.read_log(frame))
    expected = model.learner().predict(model.catalog_.questions).mean()
    for correct, column_count in (([1, 0], 3), ([1, -1], 2), ([-1, -1], 1)):
        history = replace(kt.read_log(frame[:2]), correct=np.array(correct, np.int8))
        ax, values = draw(kt.plot.predictions, model, history)
        assert values.shape == (1, column_count)
        assert values[0, 0] == pytest.approx(expected)
        assert [label.get_text() for label in ax.get_yticklabels()] == ["all questions"]


def test_predictions_need_a_known_student_and_skill(model, log):
    for keywords, message in (
        ({}, "say which with student="),
        ({"student": "nobody"}, "'nobody'"),
        ({"student": "s1", "skills": "skil1"}, "did you mean 'skill1'"),
    ):
        with pytest.raises(kt.DataError, match=message):
            kt.plot.predictions(model, log, **keywords)
