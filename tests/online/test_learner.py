import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import graphkt as kt


@pytest.fixture(scope="module")
def simulation():
    dataset = kt.datasets.Simulated(students=500)
    train, test = dataset.log.split(0.2)
    return dataset, train, test, kt.GraphKT(members=1, max_epochs=1).fit(train)


@pytest.mark.slow
def test_mastery_correlates_with_planted_knowledge_better_than_a_running_mean(simulation):
    dataset, _, test, model = simulation
    answers = (
        test.to_frame().assign(skill=lambda frame: frame["skills"].str.split(";")).explode("skill")
    )
    running = answers.groupby(["student", "skill"])["correct"].mean()
    planted, mastery = (
        table.stack()[running.index] for table in (dataset.knowledge, model.mastery(test))
    )
    assert planted.corr(mastery) > planted.corr(running) + 0.03
    within_skills = [
        planted.groupby("skill").corr(estimate).mean() for estimate in (mastery, running)
    ]
    assert within_skills[0] > within_skills[1] + 0.1


def test_added_question_is_imputed_from_its_skills_and_type(simulation, tmp_path):
    model = simulation[3]
    model.save(tmp_path / "model")
    model = kt.load(tmp_path / "model")
    learner = model.learner()
    for _ in range(6):
        learner.observe("q0", True)
        learner.observe("q8", False)
    learner.save(tmp_path / "state")
    new_questions = pd.DataFrame(
        {
            "question": list("abc"),
            "skills": ["skill0", "skill8", "skill8"],
            "question_type": ["open", "open", "choice"],
        }
    )
    model.add_questions(new_questions).save(tmp_path / "model")
    a, b, c = learner.predict(list("abc"))
    assert a > b < c
    assert learner.predict("d", skills=["skill0"], question_type="open")[0] == pytest.approx(
        a, abs=1e-6
    )
    assert "a" in set(learner.recommend(k=99, skills=["skill0"])["question"])
    np.testing.assert_allclose(
        kt.load(tmp_path / "model").load_learner(tmp_path / "state").predict(list("abc")),
        [a, b, c],
        atol=1e-6,
    )


def test_predict_next_keeps_the_order_of_pairs(simulation):
    *_, test, model = simulation
    a, b = test.students.names[:2]
    pairs = pd.DataFrame({"student": [b, "nobody", a, b], "question": ["q1", "q1", "q2", "q3"]})
    actual = model.predict_next(test, pairs)
    assert actual[["student", "question"]].equals(pairs)
    learners = [
        model.learner(b, test),
        model.learner(),
        model.learner(a, test),
        model.learner(b, test),
    ]
    np.testing.assert_allclose(
        actual["probability"],
        [learner.predict(q)[0] for learner, q in zip(learners, pairs["question"], strict=True)],
        atol=1e-5,
    )


def test_mastery_decays_with_absence(simulation):
    learner = simulation[3].learner()
    for i in range(16):
        learner.observe(
            f"q{12 * i}", i > 3, timestamp=pd.Timestamp("2024-09-20") + pd.Timedelta(seconds=30 * i)
        )
    assert learner.mastery(timestamp="2024-10-20")["skill0"] < learner.mastery()["skill0"] - 0.01


def test_refit_keeps_existing_learners_and_rejects_their_states(parts, tmp_path):
    model = kt.BKT().fit(parts[0])
    learner = model.learner()
    learner.observe("q1", "yes")
    before = learner.predict("q1")
    model.fit(parts[1])
    assert learner.predict("q1") == before
    learner.save(tmp_path / "state")
    with pytest.raises(kt.StoredFileError, match="another model"):
        model.load_learner(tmp_path / "state")
    assert kt.BKT().fit(parts[0]).load_learner(tmp_path / "state").predict("q1") == before


def test_invalid_observe_changes_nothing(simulation):
    *_, test, model = simulation
    learner = model.learner()
    for invalid in ({"correct": 0.5}, {"correct": None}, {"correct": 1, "timestamp": "soon"}):
        with pytest.raises(kt.DataError):
            learner.observe("q1", **invalid)
    assert (learner.num_answers, learner.predict("q1")) == (0, model.learner().predict("q1"))
    assert learner.predict([]).shape == (0,)
    with pytest.raises(kt.DataError, match="pass one id as student"):
        model.learner(history=test)


@pytest.mark.slow
def test_learner_counts_every_answer_of_four_threads(simulation):
    model = simulation[3]
    shared, sequential = model.learner(), model.learner()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: shared.observe("q1", True), range(200)))
    for _ in range(200):
        sequential.observe("q1", True)
    assert (shared.num_answers, shared.predict("q2")) == (200, sequential.predict("q2"))


def test_learners_of_a_loaded_model_share_one_network(simulation, tmp_path, monkeypatch):
    simulation[3].save(tmp_path / "model")
    model, build, builds = kt.load(tmp_path / "model"), kt.GraphKT._build_network, []
    monkeypatch.setattr(kt.GraphKT, "_build_network", lambda self: builds.append(1) or build(self))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: model.learner().predict("q1"), range(20)))
    assert len(builds) == 1


def test_long_step_traces_each_row_at_most_twice(simulation, monkeypatch):
    model, trace, rows = simulation[3], kt.GraphKT.trace, []
    frame = pd.DataFrame({"student": "a", "question": [f"q{n}" for n in range(101)], "correct": 1})
    expected = model.probabilities(kt.read_log(frame.assign(step=[1] * 100 + [2])))[-1]
    monkeypatch.setattr(
        kt.GraphKT,
        "trace",
        lambda self, log, *rest: rows.append(len(log)) or trace(self, log, *rest),
    )
    learner = model.learner()
    for question in frame["question"][:100]:
        learner.observe(question, True, step="exam")
    assert learner.predict("q100")[0] == pytest.approx(expected, abs=1e-5)
    assert sum(rows) == 201


def test_copied_learner_is_independent(simulation):
    learner = simulation[3].learner()
    learner.observe("q1", True, step=1)
    before = learner.predict("q2")
    for duplicate in (copy.copy(learner), copy.deepcopy(learner)):
        duplicate.observe("q2", False, step=1)
        assert duplicate.predict("q2") < before
    learner.observe("q3", True, step=1)
    assert learner.predict("q2") > duplicate.predict("q2")
    assert learner.predict("q2", step=1) == simulation[3].learner().predict("q2")


def test_predict_next_accepts_every_form_of_pairs(simulation):
    *_, test, model = simulation
    a, b = test.students.names[:2]
    table = pd.DataFrame({"student": [b, a], "question": ["q1", "q2"]}, index=[8, 3])
    expected = model.predict_next(test, table)
    assert expected.index.tolist() == [8, 3]
    for pairs in (
        [(b, "q1"), (a, "q2")],
        zip([b, a], ["q1", "q2"], strict=True),
        table.to_numpy(),
        table.to_dict("records"),
        table.to_dict("list"),
    ):
        assert model.predict_next(test, pairs).equals(expected.reset_index(drop=True))
