import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import graphkt as kt
from graphkt.online import mastery_state
from graphkt.solvers import laplace
from graphkt.solvers.calibration import Calibration
from graphkt.solvers.irt import skill_filter
from graphkt.tutoring import mastery_model

pytestmark = pytest.mark.slow

START = pd.Timestamp("2024-09-20")


@pytest.fixture(scope="module")
def simulation():
    dataset = kt.datasets.Simulated(students=800)
    train, test = dataset.log.split(0.4)
    return dataset, test, kt.PFA().fit(train)


def create_learner(model, answers, skill=0):
    """Return a learner who has answered questions of one skill, a minute apart."""
    learner = model.learner()
    for i, correct in enumerate(answers):
        timestamp = START + pd.Timedelta(minutes=i)
        learner.observe(f"q{skill + 12 * (i % 16)}", correct, timestamp=timestamp)
    return learner


@pytest.mark.parametrize("seed", range(3))
def test_filter_equals_a_dense_kalman_filter(seed):
    """With one skill for each question and no drift, the factorized posterior is exact."""
    rng = np.random.default_rng(seed)
    no_drift = dict.fromkeys(["general_drift", "skill_drift", "most_gain"], 0.0)
    dynamics = mastery_model._DEFAULT_DYNAMICS._replace(start=0.3, **no_drift)
    skill, difficulty = rng.integers(0, 4, 30), rng.normal(size=30)
    correct = rng.integers(0, 2, 30).astype(np.int8)
    question_table = skill_filter.TaggedQuestions(np.arange(31), skill, difficulty, np.zeros(30))
    never, untimed = np.zeros(30, np.int8), np.full(30, np.nan)
    histories = skill_filter.Histories(np.array([0, 30]), np.arange(30), correct, never, untimed)
    typical = skill_filter.SkillDifficulty(np.zeros(4), np.zeros(4))
    actual = skill_filter.filter_abilities(
        dynamics, typical, question_table, histories, skill_filter.init_abilities(dynamics, 1)
    )

    mean = np.full(4, 0.3)
    covariance = dynamics.general_variance + dynamics.skill_variance * np.eye(4)
    for row, k in enumerate(skill):
        damping = (1 + np.pi / 8 * covariance[k, k]) ** -0.5
        probability = expit(damping * (mean[k] - difficulty[row]))
        assert expit(actual.logits[row]) == pytest.approx(probability)
        mean = mean + covariance[k] * damping * (correct[row] - probability)
        curvature = damping**2 * probability * (1 - probability)
        covariance = covariance - curvature * np.outer(covariance[k], covariance[k])


def test_laplace_posterior_matches_logistic_regression():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    y = rng.random(3000) < expit(x @ [1, -2, 0])
    actual = laplace.fit_posterior(
        lambda w: x @ w, y, laplace.Gaussian(np.zeros(3), 10 * np.eye(3))
    )
    expected = LogisticRegression(C=0.1, fit_intercept=False).fit(x, y).coef_[0]
    np.testing.assert_allclose(actual.mean, expected, atol=0.01)


def test_calibration_recovers_planted_slopes():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, 40_000)
    truth = expit(0.3 + logits * np.where(logits < 0, 1.4, 0.6))
    fitted = Calibration().update_posterior(logits, rng.random(40_000) < truth)
    assert np.abs(fitted.compute_probabilities(logits) - truth).max() < 0.02


def test_intervals_cover_the_planted_mastery(simulation):
    dataset, test, model = simulation
    table = model.skills(test)
    tags = test.catalog.build_tag_matrix().toarray()
    for index, skill in enumerate(dataset.knowledge):
        difficulty = dataset.difficulty[tags[:, index] > 0].to_numpy()
        knowledge = dataset.knowledge.loc[test.students.names, skill].to_numpy()
        planted = expit(knowledge[:, None] - difficulty).mean(axis=1)
        table.loc[(slice(None), skill), "planted"] = planted
    is_covered = table["planted"].between(table["low"], table["high"])
    for part in (is_covered, is_covered[table["answers"] > 0]):
        assert 0.85 < part.mean() < 0.95
    assert abs((table["mastery"] - table["planted"]).mean()) < 0.02


def test_mastery_follows_each_answer_and_never_rises_with_absence(simulation):
    _, test, model = simulation
    for _, answers in test.sample(300).to_frame().groupby("student"):
        learner = model.learner()
        after = learner.mastery()
        for row in answers.itertuples():
            last, now = after, learner.mastery(timestamp=row.timestamp)
            assert (now <= last + 1e-12).all()
            learner.observe(row.question, row.correct, timestamp=row.timestamp)
            after, skills = learner.mastery(), row.skills.split(";")
            for before in (last, now):
                change = (after - before)[skills]
                assert (change * (2 * row.correct - 1) > -1e-12).all()


def test_status_follows_answers_and_decay(simulation):
    model = simulation[2]
    assert set(model.learner().skills()["status"]) == {"not practised"}
    assert create_learner(model, [1, 1]).skills(threshold=0.1).loc["skill0", "status"] == "learning"
    assert create_learner(model, [1, 0] * 5).skills().loc["skill0", "status"] == "learning"
    learner = create_learner(model, [0] + [1] * 12)
    now = learner.skills().loc["skill0"]
    assert (now["status"], now["answers"]) == ("mastered", 13)
    assert now["last_practised"] == START + pd.Timedelta(minutes=12)
    later = learner.skills(timestamp="2026-01-01", threshold=now["mastery"] - 0.005).loc["skill0"]
    assert later["status"] == "due for review"
    assert later["high"] - later["low"] > now["high"] - now["low"]
    with pytest.raises(kt.DataError, match="before this learner's last answer"):
        learner.mastery(timestamp="2024-01-01")


def test_timestamp_excludes_later_answers(simulation):
    _, test, model = simulation
    frame = test.to_frame()
    date = frame["timestamp"].median()
    actual = model.skills(test, timestamp=date)
    prefix = kt.read_log(frame[frame["timestamp"] <= date])
    for student in prefix.students.names[:5]:
        expected = model.learner(student, prefix).skills(timestamp=date)
        pd.testing.assert_frame_equal(actual.loc[student], expected)
    later_student = next(s for s in test.students if s not in prefix.students)
    pd.testing.assert_frame_equal(actual.loc[later_student], model.learner().skills())
    with pytest.raises(kt.DataError, match="no timestamps"):
        model.mastery(kt.read_log(frame.drop(columns="timestamp")), timestamp=date)


def test_class_tables_equal_learner_tables_with_mostly_unpractised_skills():
    log = kt.datasets.Simulated(students=12, questions=150, skills=60, answers=6).log
    model = kt.BKT().fit(log.head(4))
    learners = {student: model.learner(student, log).skills() for student in log.students}
    expected = pd.concat(learners, names=["student"])
    pd.testing.assert_frame_equal(model.skills(log), expected)
    pd.testing.assert_frame_equal(
        model.skills(log, practised_only=True), expected.query("answers > 0")
    )
    selected = ["skill7", "skill2"]
    np.testing.assert_allclose(
        model.mastery(log, selected), expected["mastery"].unstack().loc[log.students, selected]
    )


def test_pending_answers_and_saving_do_not_change_mastery(simulation, monkeypatch, tmp_path):
    model, answers = simulation[2], [1, 0, 0, 1, 1] * 8
    expected = create_learner(model, answers).skills()
    monkeypatch.setattr(mastery_state, "_MAX_PENDING_ANSWERS", 3)
    create_learner(model, answers[:-1]).save(tmp_path / "state")
    model.save(tmp_path / "model")
    learner = kt.load(tmp_path / "model").load_learner(tmp_path / "state")
    learner.observe(f"q{12 * (39 % 16)}", 1, timestamp=START + pd.Timedelta(minutes=39))
    pd.testing.assert_frame_equal(learner.skills(), expected)


def test_model_saved_without_hashes_holds_no_answers(simulation, tmp_path, monkeypatch):
    monkeypatch.setattr(mastery_model, "_DYNAMICS_ROWS", 1000)  # it yields 18 numbers either way
    model = kt.BKT().fit(simulation[0].log)
    model.save(tmp_path / "model", seen=False)
    assert (tmp_path / "model").stat().st_size < len(simulation[0].log)


def test_partial_fit_approximates_one_fit(simulation):
    dataset, test, reference = simulation
    model = kt.PFA()
    students = [s for s in dataset.log.students if s not in test.students]
    for part in np.split(students, [10, 100, 300]):
        model.partial_fit(dataset.log.select(part))
    assert (model.mastery(test) - reference.mastery(test)).abs().mean(axis=None) < 0.02


def test_placement_test_of_any_model_equals_that_of_irt(parts):
    tests = [model.fit(parts[0]).placement_test(seed=0) for model in (kt.BKT(), kt.IRT())]
    for test in tests:
        for index in range(6):
            test.observe(test.next_question(), index % 2)
    assert tests[0].answers == tests[1].answers
    assert tests[0].ability == pytest.approx(tests[1].ability)


@pytest.mark.parametrize("seed", range(25))
def test_tutoring_models_fit_any_tiny_log(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def create_log(first_time):
        row_count = rng.integers(1, 12)
        question = rng.integers(0, 6, row_count)
        table = {
            "student": rng.integers(0, 3, row_count),
            "question": question,
            "skills": rng.choice(["", "a", "a;b", "c"][: rng.integers(1, 5)], 6)[question],
            "correct": rng.random(row_count) < rng.choice([0, 0.5, 1]),
            "timestamp": first_time + 1000.0 * np.arange(row_count) + 1,
        }
        return kt.read_log(pd.DataFrame(table), repeats="attempts")

    first = create_log(1.7e9)
    later = create_log(1.8e9).after(first)
    kt.PFA().fit(first).partial_fit(later).save(tmp_path / "model")
    model = kt.load(tmp_path / "model")
    table = model.skills(later)
    assert ((table["low"] > 0) & (table["low"] < table["high"]) & (table["high"] < 1)).all()
    assert len(model.learner().recommend(1)) == 1
    assert np.isfinite(model.placement_test().standard_error)


def test_steep_forgetting_is_bounded_over_years():
    dynamics = mastery_model._DEFAULT_DYNAMICS._replace(lasting_loss=3.0)
    typical = skill_filter.SkillDifficulty(np.zeros(1), np.zeros(1))
    general = skill_filter.init_abilities(dynamics, 1).general[0]
    posterior = skill_filter.init_skill_state(dynamics)
    posterior[skill_filter.LAST_TIME] = 0
    damping = np.sqrt(1 + np.pi / 8 * (dynamics.skill_variance + dynamics.general_variance))
    logits = [
        skill_filter.compute_skill_logit(dynamics, typical, general, posterior, 0, days * 86_400.0)
        for days in (3, 3650)
    ]
    assert logits == pytest.approx([-3 * np.log(1.1) / damping, -1 / damping])
