import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import graphkt as kt
from graphkt.features import difficulty
from graphkt.sequential import training


def flip_labels(log, students):
    is_selected = np.isin(log.student, log.students.find(students))
    return replace(log, correct=np.where(is_selected, 1 - log.correct, log.correct))


def test_difficulty_is_recovered_and_predicted_from_skills():
    dataset = kt.datasets.Simulated(students=1500)
    fitted = difficulty.fit_difficulty(dataset.log, seed=0).full
    assert np.corrcoef(fitted.by_question, dataset.difficulty)[0, 1] > 0.97
    assert (
        np.corrcoef(fitted.compute_prior_mean(dataset.log.catalog.items), dataset.difficulty)[0, 1]
        > 0.4
    )


@pytest.mark.parametrize("spread", [0.5, 0.9])
def test_difficulty_spread_is_recovered_from_rasch_responses(spread):
    """Abilities are constant here. `Simulated` students learn and forget, which the Rasch model
    takes for noise, so its logits come out about 12% too small on them."""
    rng = np.random.default_rng(0)
    student_count, question_count, skill_count = 400, 200, 4
    skill = np.arange(question_count) % skill_count
    deviation = rng.normal(0, spread, question_count)
    ability = rng.normal(0, 0.9, (student_count, 1))
    ability = ability + rng.normal(0, 0.5, (student_count, skill_count))
    logits = ability[:, skill] - rng.normal(0, 0.5, skill_count)[skill] - deviation
    answers = {
        "student": np.arange(student_count).repeat(question_count),
        "question": np.tile(np.arange(question_count), student_count),
        "skills": np.tile(skill, student_count).astype(str),
        "correct": (rng.logistic(size=logits.shape) < logits).ravel().astype(int),
    }
    fitted = difficulty.fit_difficulty(kt.read_log(pd.DataFrame(answers)), seed=0).full
    # The prior counts as 20 further questions of variance 0.5.
    expected = np.sqrt((np.sum(deviation**2) + 20 * 0.5) / (question_count + 20))
    assert fitted.prior_std == pytest.approx(expected, abs=0.04)


def test_cross_fitted_difficulty_excludes_own_label():
    rng = np.random.default_rng(0)
    answers = {
        "student": np.arange(20_000) // 20,
        "question": rng.integers(0, 5000, 20_000),
        "correct": rng.integers(0, 2, 20_000),
    }
    log = kt.read_log(pd.DataFrame(answers))
    folds = difficulty.fit_difficulty(log, seed=0)
    assert kt.metrics.auc(log.correct, -folds.full.by_question[log.question]) > 0.7
    assert kt.metrics.auc(log.correct, -folds.lookup_rows(log)[0]) == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [kt.DKT(kt.PEBG(max_epochs=5), max_epochs=2), kt.GraphKT(members=1, max_epochs=2)],
    ids=repr,
)
def test_validation_labels_do_not_affect_training_loss(log, model):
    train, valid = log.split(0.2)
    losses = [
        [epoch["loss"] for epoch in model.fit(train, part).history_]
        for part in (valid, flip_labels(valid, valid.students))
    ]
    assert losses[0] == losses[1]


def test_pebg_embeddings_ignore_history_labels(log):
    _, later = log.split(0.5, by="time")

    def fit_embeddings(flip):
        data = replace(later, correct=np.where(flip, 1 - later.correct, later.correct))
        return kt.PEBG(difficulty="raw", max_epochs=20).fit(data).embeddings()

    table = fit_embeddings(flip=False)
    pd.testing.assert_frame_equal(table, fit_embeddings(flip=~later.is_target))
    assert not table.equals(fit_embeddings(flip=later.is_target))
    assert table.index.tolist() == list(log.catalog.questions)


def test_fitted_pebg_is_reused_and_its_answers_count_as_seen(log, parts, tmp_path):
    pebg = kt.PEBG(max_epochs=5).fit(log)
    pebg.save(tmp_path / "pebg")
    model = kt.DKT(kt.load(tmp_path / "pebg"), max_epochs=1).fit(parts[0])
    assert (
        np.corrcoef(
            model.embeddings().to_numpy().ravel(),
            (pebg.embeddings() - pebg.embeddings().mean()).to_numpy().ravel(),
        )[0, 1]
        > 0.9999
    )
    assert model.embedding_.difficulty_ is not None
    model.save(tmp_path / "model")
    with pytest.raises(kt.LeakError, match="allow_seen"):
        kt.evaluate(kt.load(tmp_path / "model"), parts[1])


@pytest.mark.parametrize("timed", [True, False])
def test_count_seen_matches_answers_and_not_student_ids(log, timed):
    def read_frame(frame):
        return kt.read_log(frame if timed else frame.drop(columns="timestamp", errors="ignore"))

    early, late = read_frame(log.to_frame()).split(0.3, by="time")
    model = kt.BKT().fit(early)
    same_ids_log = kt.datasets.Simulated(
        students=120, questions=40, skills=6, answers=25, seed=9
    ).log
    assert [
        model.count_seen(other)
        for other in (late, read_frame(late.to_frame()), read_frame(same_ids_log.to_frame()))
    ] == [0, 0, 0]
    assert model.count_seen(read_frame(log.to_frame())) == len(early)
    assert (
        model.count_seen(read_frame(early.to_frame().groupby("student").tail(-3))) > len(early) / 2
    )
    assert model.count_seen(kt.read_log(early.to_frame(["student", "question", "correct"]))) == len(
        early
    )


def test_count_seen_matches_shifted_time_zone_but_not_other_cohort(log):
    frame = log.to_frame()
    shifted = frame.assign(timestamp=frame["timestamp"] + pd.Timedelta(hours=1))
    assert kt.BKT().fit(log).count_seen(kt.read_log(shifted)) == len(log)
    student, position = np.divmod(np.arange(800), 40)
    fixed = pd.DataFrame({"student": student, "question": position, "timestamp": position + 1})
    a, b = (
        kt.read_log(fixed.assign(correct=row))
        for row in np.random.default_rng(0).random((2, 800)) < 0.7
    )
    assert kt.BKT().fit(a).count_seen(b) == 0


def test_partial_fit_keeps_added_questions_and_their_skills(parts):
    questions = pd.DataFrame({"question": ["a", "b"], "skills": ["skill1", "skill2"]})
    model = kt.BKT().fit(parts[0]).add_questions(questions)
    model.partial_fit(kt.read_log(pd.DataFrame({"student": ["x"], "question": "a", "correct": 1})))
    assert model.difficulties().loc["a", "skills"] == "skill1"
    assert list(model.added_.questions) == ["b"]


@pytest.mark.slow
def test_validation_split_uses_strategy_of_training_split(log, monkeypatch):
    validation_logs = []
    monkeypatch.setattr(
        kt.DKT,
        "_compute_validation_score",
        lambda self, valid, probabilities: validation_logs.append(valid) or ("AUC", 0.5),
    )
    for by, blind in [("student", False), ("time", False), ("time", True)]:
        kt.DKT(max_epochs=1).fit(log.split(0.2, by, blind=blind)[0])
        assert (validation_logs[-1].history.any(), validation_logs[-1].blind) == (
            by == "time",
            blind,
        )


@pytest.mark.slow
def test_early_stopping_restores_best_epoch(parts):
    model = kt.DKT("question", patience=2).fit(*parts)
    scores = [epoch["score"] for epoch in model.history_]
    assert len(scores) < 50
    assert kt.evaluate(model, parts[1], allow_seen=True).auc == pytest.approx(max(scores), abs=1e-6)


@pytest.mark.slow
def test_training_in_blocks_matches_single_block(parts, monkeypatch):
    unblocked_auc = kt.evaluate(kt.GraphKT(members=1, max_epochs=4).fit(parts[0]), parts[1]).auc
    monkeypatch.setattr(training, "_TRAINING_BLOCK", 500)
    assert kt.evaluate(
        kt.GraphKT(members=1, max_epochs=4).fit(parts[0]), parts[1]
    ).auc == pytest.approx(unblocked_auc, abs=0.02)


@pytest.fixture(scope="module")
def long_logs():
    return [kt.datasets.Simulated(students=1, answers=n).log for n in (2000, 25_000, 100_000)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dkvmn", "bkt", "logistic", "graphkt"])
def test_prediction_memory_is_linear_in_history_length(name, long_logs):
    model = kt.models.create(name)
    model.set_params(**{k: 1 for k in ("max_epochs", "members") if k in model.get_params()})
    model.fit(long_logs[0]).predict(long_logs[0])
    peaks = []
    for long_log in long_logs[1:]:
        tracemalloc.start()
        assert len(model.predict(long_log)) == len(long_log)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4.5 * peaks[0]


@pytest.mark.slow
def test_graph_models_and_non_default_sizes_load_in_new_process(parts, python, tmp_path):
    train, test = parts
    test.to_frame().to_csv(tmp_path / "test.csv", index=False)
    models = [
        kt.DKT(kt.GNN(transform=kt.transforms.AddStudentNodes(train)), 8, max_epochs=1),
        kt.GIKT(6, max_epochs=1),
        kt.DKVMN(kt.PEBG(24, vertex_dim=9, max_epochs=3), dim=17, slots=3, max_epochs=1),
        kt.FM(rank=3, sweeps=9),
    ]
    expected = []
    for index, model in enumerate(models):
        model.fit(train.head(8)).save(tmp_path / str(index))
        expected.append([*model.probabilities(test), *model.learner().predict("q1")])
    python(
        "-c",
        "import graphkt as kt, numpy; log = kt.read_log('test.csv'); numpy.save('p', "
        "[[*m.probabilities(log), *m.learner().predict('q1')] for m in map(kt.load, '0123')])",
    )
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (kt.DKT("skills"), "embedding must"),
        (kt.DKT(dim=0), "dim must"),
        (kt.BKT(forgets="no"), "True or False"),
        (kt.DeepFM(hidden=32), "must be a list"),
        (kt.DKT(dropout=1), "below 1"),
        (kt.FM(link="tanh"), "link must"),
        (kt.DKT(kt.PEBG(fusion="sum")), "fusion must"),
        (kt.DKT(device="abacus"), "not a device"),
    ],
    ids=str,
)
def test_fit_rejects_invalid_settings(log, model, message):
    with pytest.raises(kt.SettingError, match=message):
        model.fit(log)
    with pytest.raises(NotFittedError):
        model.predict(log)


def test_fit_rejects_dataframe_and_repeated_answers(log):
    with pytest.raises(kt.DataError, match="read_log"):
        kt.BKT().fit(log.to_frame())
    with pytest.raises(kt.DataError, match="count twice"):
        kt.BKT().fit(log).partial_fit(log)
    with pytest.raises(kt.DataError, match="shares answers"):
        kt.DKT().fit(log, log)
