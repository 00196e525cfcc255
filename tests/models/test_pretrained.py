"""The pre-trained prior, `GraphKT.pretrained`, and their updates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt import storage
from graphkt.features.dense import pretrained
from graphkt.features.dense.extractor import list_feature_names
from graphkt.features.dense.history import SCOPES
from graphkt.training.fine_tuning_plan import FineTuningPlan

QUESTIONS = pd.DataFrame(
    {
        "question": [f"q{n}" for n in range(6)],
        "skills": ["add", "add", "add", "halve", "halve", "halve"],
        "difficulty": ["easy", "medium", "hard"] * 2,
    }
)


@pytest.fixture(scope="module")
def course():
    return kt.datasets.Simulated(students=160, questions=40, skills=6, answers=40).log.split(0.5)


def test_prior_file_is_small_and_covers_every_feature():
    assert pretrained.WEIGHTS_PATH.stat().st_size < 1_000_000
    always_zero = {"all: log answers since", *(f"{scope}: log time since" for scope in SCOPES)}
    assert (
        set(pretrained.load_pretrained_prior().scales.names)
        == set(list_feature_names()) - always_zero
    )


def test_pretrained_model_beats_running_mean(course):
    train, test = course
    right, first = np.append(0, np.cumsum(test.correct)), test.offsets[test.student]
    running_mean = (right[test.horizon] - right[first] + 1) / (test.position + 2)
    scored = test.scored()
    result = kt.evaluate(kt.GraphKT.pretrained(train.catalog), test)
    assert result.auc > kt.metrics.auc(test.correct[scored], running_mean[scored]) + 0.01
    assert result.in_sample is False


@pytest.mark.parametrize(
    "ratings", [["easy", "medium", "hard"], ["Low", "", "HIGH"], [1, 2, 3], ["10%", "?", "90%"]]
)
def test_teacher_rating_orders_predictions(ratings):
    model = kt.GraphKT.pretrained(QUESTIONS.assign(difficulty=ratings * 2))
    probabilities = model.learner().predict(["q0", "q1", "q2"])
    assert (np.diff(probabilities) < -0.03).all()
    model.add_questions(
        pd.DataFrame({"question": ["new"], "skills": "add", "difficulty": ratings[2]})
    )
    np.testing.assert_allclose(model.learner().predict("new"), probabilities[2], atol=1e-5)


def test_rating_words_are_ordered_and_unknown_words_are_logged(capsys):
    words = ["very easy", "E", "hrad", "Hard", "very hard"]
    questions = pd.DataFrame({"question": list("abcde"), "skills": "s", "Difficulty (1-5)": words})
    assert (
        np.diff(kt.GraphKT.pretrained(questions).learner().predict(list("abcde"))) < -0.03
    ).all()
    assert "'hrad'" in capsys.readouterr().err


def test_first_update_keeps_added_questions_and_does_not_master_other_skills():
    model = kt.GraphKT.pretrained(QUESTIONS.drop(columns="difficulty"))
    model.add_questions(pd.DataFrame({"question": ["later"], "skills": "roots"}))
    day = pd.DataFrame({"student": np.arange(20) // 2, "question": ["q0", "q1"] * 10, "correct": 1})
    learner = model.partial_fit(kt.read_log(day)).learner()
    assert 0.5 < learner.predict("later")[0] < 0.85
    assert learner.mastery()["roots"] < 0.85 < learner.mastery()["add"]


def test_training_answers_override_inverted_rating(planted):
    truth = planted(students=60, questions=20)
    easiness = -truth.questions["difficulty"].rename_axis("question").reset_index(drop=True)
    questions = pd.DataFrame({"question": truth.questions.index, "difficulty": easiness})
    log = kt.read_log(truth.frame.query("question not in ('q0', 'q19')"), questions=questions)
    easiest, hardest = kt.LogisticKT().fit(log).learner().predict(["q0", "q19"])
    assert easiest > hardest + 0.2


def test_pretrained_model_traces_recommends_and_saves_before_any_answer(tmp_path):
    model = kt.GraphKT.pretrained(QUESTIONS)
    learner = model.learner()
    before = learner.predict(["q1", "q4"])
    for question in ("q0", "q2", "q0"):
        learner.observe(question, False, hint_count=2)
    drop = before - learner.predict(["q1", "q4"])
    assert drop[0] > drop[1] > 0
    assert learner.mastery()["add"] < learner.mastery()["halve"]
    assert set(learner.recommend(2)["question"]) <= set(QUESTIONS["question"])
    model.save(tmp_path / "model")
    learner.save(tmp_path / "state")
    restored = kt.load(tmp_path / "model").load_learner(tmp_path / "state")
    np.testing.assert_array_equal(restored.predict("q1"), learner.predict("q1"))


@pytest.mark.slow
def test_pretrained_model_without_catalog_uses_skills_of_log(course, tmp_path):
    kt.GraphKT.pretrained().save(tmp_path / "model")
    model, test = kt.load(tmp_path / "model"), course[1]
    frame = test.select("s1" if "s1" in test.students else test.students.names[0]).to_frame()
    log = kt.read_log(frame.drop(columns="question_type"))
    batch = model.probabilities(log)
    skill_less = kt.read_log(frame.drop(columns=["skills", "question_type"]))
    assert np.abs(batch - model.probabilities(skill_less)).max() > 0.02
    learner = model.learner()
    for row, probability in zip(frame.itertuples(), batch, strict=True):
        keywords = {"skills": row.skills, "timestamp": row.timestamp}
        assert learner.predict(row.question, **keywords)[0] == pytest.approx(probability, abs=1e-5)
        learner.observe(row.question, row.correct, response_time=row.response_time, **keywords)
    assert model.mastery(log).shape == (1, 1)


def test_pretrained_model_keeps_its_questions_in_its_first_update(course):
    train, test = course
    first = kt.read_log(train.sample(200).to_frame())
    updated = kt.GraphKT.pretrained(train.catalog).partial_fit(first)
    fitted = kt.GraphKT().fit(first.in_catalog(train.catalog))
    assert list(updated.catalog_.questions) == list(train.catalog.questions)
    np.testing.assert_allclose(updated.probabilities(test), fitted.probabilities(test), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", [kt.GraphKT(), kt.LogisticKT()], ids=repr)
def test_updates_with_history_come_close_to_one_fit(model, course):
    train, test = course
    lengths, start = np.diff(train.offsets), 0
    for stop in (5, 15, 30, lengths.max()):
        active = np.flatnonzero(lengths > start)
        day = train.take(active, (train.offsets[:-1] + np.minimum(lengths, stop))[active])
        model.partial_fit(replace(day, history=np.full(len(active), start)))
        start = stop
    updated_loss = kt.evaluate(model, test).log_loss
    assert updated_loss < kt.evaluate(model.fit(train), test).log_loss + 0.005


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"members": 3}, {"embedding": kt.Vectors({"q0": [1.0]})}])
def test_fit_with_zero_lr_keeps_prior_weights(settings, course):
    train, test = course
    small_log = train.sample(100)
    baseline = kt.GraphKT(lr=0, seed=0).fit(small_log)
    model = kt.GraphKT(lr=0, seed=0, **settings).fit(small_log)
    weights = model.weights_["head.members.0.recurrent"]
    np.testing.assert_array_equal(
        weights, pretrained.load_pretrained_prior().head["members.0.recurrent"]
    )
    assert np.abs(model.probabilities(test) - baseline.probabilities(test)).mean() < 0.02


def test_prior_lowers_log_loss_on_small_log(course):
    train, test = course
    small_log = train.sample(120)
    warm, cold = (kt.GraphKT(without=without).fit(small_log) for without in ([], ["pretraining"]))
    assert kt.evaluate(warm, test).log_loss < kt.evaluate(cold, test).log_loss - 0.01
    assert "score" not in warm.history_[0]
    assert "score" in cold.history_[0]


def test_fine_tuning_plan_scales_with_answer_count():
    plans = [
        FineTuningPlan.from_answer_count(answers)
        for answers in (1, 1000, 30_000, 500_000, 25_000_000)
    ]
    assert [plan.epochs for plan in plans] == [2, 2, 5, 10, 2]
    assert plans[0].lr_factor < plans[1].lr_factor < plans[2].lr_factor == plans[4].lr_factor == 1


def test_cli_accepts_pretrained_as_model_name(tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from graphkt.cli.app import app

    monkeypatch.chdir(tmp_path)
    log = kt.datasets.Simulated(students=5, questions=6, skills=2, answers=8).log
    log.to_frame().to_csv("log.csv", index=False)
    for command, out in {"predict": "predictions.csv", "report": "page.html"}.items():
        result = CliRunner().invoke(app, [command, "pretrained", "log.csv", "--out", out])
        assert result.exit_code == 0, result.output
    read = kt.read_log("log.csv")
    expected = kt.GraphKT.pretrained(read.catalog).probabilities(read)
    np.testing.assert_allclose(pd.read_csv("predictions.csv")["probability"], expected, atol=1e-5)
    assert "fitted on no answers" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.slow
def test_pretraining_command_is_reproducible(python, tmp_path):
    from graphkt.pretraining.dataset import PretrainingDataset
    from graphkt.pretraining.train import train_prior

    python("-m", "graphkt.pretraining", "small", "--courses", 4, "--epochs", 1, "--seed", 3)
    examples = PretrainingDataset.simulate(4, seed=3)
    assert storage.compute_digest(
        storage.read_object(tmp_path / "small", "prior")
    ) == storage.compute_digest(train_prior(examples, epochs=1, seed=3))
