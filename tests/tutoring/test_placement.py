from collections import Counter

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.data import Catalog


@pytest.fixture(scope="module")
def model(planted):
    return kt.IRT().fit(kt.read_log(planted(students=400, questions=60).frame))


def create_test(skills, difficulty, discrimination):
    """Return a test on the questions a, b, c, ..., each with one skill."""
    catalog = Catalog.from_descriptions(
        {q: ((s,), "") for q, s in zip("abcd", skills, strict=False)}
    )
    limits = {"max_questions": 9, "standard_error": 0, "max_exposure": 1, "seed": 0}
    parameters = np.array([difficulty, discrimination], float)
    return kt.PlacementTest(catalog, *parameters, list(catalog.questions), **limits)


def run_test(test, answer=lambda question: True):
    while not test.done:
        question = test.next_question()
        test.observe(question, answer(question))
    return test


@pytest.mark.parametrize(("correct", "order"), [(True, "bcda"), (False, "badc")])
def test_placement_asks_the_most_informative_question(correct, order):
    test = create_test("wxyz", difficulty=[-1, 0, 1, 0], discrimination=[1.5, 2, 1.5, 1])
    assert "".join(run_test(test, lambda question: correct).answers) == order


@pytest.mark.parametrize(("skills", "order"), [("xyz", "abc"), ("xxz", "acb")])
def test_placement_prefers_a_skill_not_yet_asked(skills, order):
    test = create_test(skills, difficulty=[0, 0, 0], discrimination=[1.2, 1.1, 1])
    assert "".join(run_test(test).answers) == order


@pytest.mark.slow
def test_placement_beats_random_questions_and_has_calibrated_errors(model, planted):
    new = planted(students=300, questions=60, seed=1)
    errors, random_errors, standard_errors = [], [], []
    for seed, (student, rows) in enumerate(new.frame.groupby("student")):
        answers = rows.set_index("question")["correct"]
        drawn = answers.sample(8, random_state=seed).index
        test = run_test(model.placement_test(max_questions=8, seed=seed), answers.get)
        at_random = run_test(model.placement_test(drawn, seed=seed), answers.get)
        errors.append(test.ability - new.ability[student])
        random_errors.append(at_random.ability - new.ability[student])
        standard_errors.append(test.standard_error)
    assert np.std(errors) < 0.92 * np.std(random_errors)
    assert np.std(errors) == pytest.approx(np.mean(standard_errors), rel=0.15)


def test_placement_estimate_equals_irt_ability(model):
    test = run_test(model.placement_test(seed=0), lambda question: question < "q4")
    frame = pd.DataFrame(test.answers.items(), columns=["question", "correct"]).assign(student="a")
    expected = model.abilities(kt.read_log(frame)).loc["a"].tolist()
    assert [test.ability, test.standard_error, len(test.answers)] == pytest.approx(expected)


def test_max_exposure_holds_when_all_students_answer_alike(model):
    tests = [model.placement_test(max_questions=5, max_exposure=0.4, seed=s) for s in range(200)]
    asked = Counter(question for test in tests for question in run_test(test).answers)
    assert 0.3 < max(asked.values()) / len(tests) < 0.5


def test_seed_makes_placement_repeatable(model):
    def count_distinct_tests(seed):
        return len({tuple(run_test(model.placement_test(seed=seed)).answers) for _ in range(8)})

    assert count_distinct_tests(3) == 1 < count_distinct_tests(None)


def test_placement_stops_at_precision_length_or_last_question(model):
    test = model.placement_test(standard_error=0.6, seed=0)
    while test.standard_error > 0.6:
        assert not test.done
        test.observe(test.next_question(), len(test.answers) % 2)
    assert test.done
    assert len(run_test(model.placement_test(max_questions=3)).answers) == 3
    short_test = model.placement_test(["q1", "q2"], max_exposure=0.01)
    assert run_test(short_test).answers.keys() == {"q1", "q2"}


def test_added_question_is_asked_only_on_request(planted):
    model = kt.IRT().fit(kt.read_log(planted(students=20, questions=3).frame))
    model.add_questions(pd.DataFrame({"question": ["new"], "skills": "skill1"}))
    assert run_test(model.placement_test()).answers.keys() == {"q0", "q1", "q2"}
    assert model.placement_test(["new"]).next_question() == "new"


def test_invalid_call_raises_and_changes_nothing(model):
    test = model.placement_test(max_questions=2)
    test.observe("q1", True)
    before = test.ability, test.next_question()
    with pytest.raises(kt.DataError, match="answered already"):
        test.observe("q1", False)
    with pytest.raises(kt.DataError, match="no question 'Q2'; did you mean 'q2'"):
        test.observe("Q2", True)
    with pytest.raises(kt.ArgumentError, match="True or False"):
        test.observe("q2", 0.5)
    assert (test.ability, test.next_question()) == before
    with pytest.raises(kt.DataError, match="is done"):
        run_test(test).next_question()
    with pytest.raises(kt.DataError, match="at least one question"):
        model.placement_test([])
    with pytest.raises(kt.SettingError, match="max_exposure"):
        model.placement_test(max_exposure=0)
