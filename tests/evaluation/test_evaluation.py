import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import graphkt as kt
from graphkt.evaluation.bootstrap import compute_bootstrap_auc


def test_result_equals_calculation_from_predictions(parts):
    train, test = parts[0].head(2), parts[1]
    model = kt.BKT(seed=3).fit(train)
    frame = model.predict(test).assign(
        position=lambda frame: frame.groupby("student").cumcount() + 1
    )
    later = frame.query("position > 1")
    result = kt.evaluate(model, test)
    assert result.auc == pytest.approx(roc_auc_score(later["correct"], later["probability"]))
    assert result.count == len(later)
    assert kt.evaluate(model, test, skip_first=False).count == len(test)
    early = later.query("position <= 10")
    assert result.by_position.loc["1 to 10", "auc"] == pytest.approx(
        roc_auc_score(early["correct"], early["probability"])
    )
    frequencies = later["question"].map(train.to_frame()["question"].value_counts()).fillna(0)
    assert result.by_frequency.loc["1 to 5", "count"] == frequencies.between(1, 5).sum()
    stored = json.loads(result.to_json())
    assert next(iter(stored)) == "auc"
    assert stored["seed"] == 3
    assert stored["parameters"]["forgets"] is False
    assert stored["versions"]["graphkt"] == kt.__version__


def test_time_split_scores_only_target_answers(log):
    train, test = log.split(0.2, by="time")
    assert kt.evaluate(kt.BKT().fit(train), test).count == len(test)


def test_bootstrap_equals_weighted_auc():
    rng = np.random.default_rng(0)
    correct = rng.integers(0, 2, 300).astype(np.int8)
    predicted = rng.integers(0, 9, 300) / 9
    student = rng.integers(0, 20, 300)
    weights = rng.poisson(1, (20, 3)).astype(np.uint8)
    expected = [roc_auc_score(correct, predicted, sample_weight=w[student]) for w in weights.T]
    np.testing.assert_allclose(
        compute_bootstrap_auc(correct, predicted, student, weights), expected
    )


def test_compare_uses_the_same_folds_and_pairs_its_bootstrap(log, tmp_path):
    comparison = kt.compare(
        {"afm": kt.AFM(), "=ktm": kt.KTM(sweeps=20), "copy": kt.KTM(sweeps=20)}, log, folds=3
    )
    table = comparison.table
    assert (
        comparison.runs.groupby("model")["count"].sum().tolist()
        == [len(log) - log.num_students] * 3
    )
    assert table.index.tolist() == ["=ktm", "copy", "afm"]
    assert table.loc["copy", ["behind", "behind_low", "behind_high"]].tolist() == [0, 0, 0]
    afm = table.loc["afm"]
    assert afm["behind_low"] < afm["behind"] < afm["behind_high"] < 0
    assert afm["auc_std"] == pytest.approx(comparison.runs.query("model == 'afm'")["auc"].std())
    comparison.save(tmp_path / "t.csv")
    comparison.save(tmp_path / "t.json")
    assert pd.read_csv(tmp_path / "t.csv")["model"][0] == "'=ktm"
    assert len(json.loads((tmp_path / "t.json").read_text())["runs"]) == 9


def test_compare_resumes_after_interrupt(log, monkeypatch, capsys):
    expected = kt.compare({"bkt": kt.BKT()}, log, seeds=4).runs
    learn = kt.BKT.learn
    fits = []

    def record_fit(self, fit):
        fits.append(self.seed)
        if len(fits) == 3:
            raise KeyboardInterrupt
        learn(self, fit)

    monkeypatch.setattr(kt.BKT, "learn", record_fit)
    with pytest.raises(KeyboardInterrupt):
        kt.compare({"bkt": kt.BKT()}, log, seeds=4)
    runs = kt.compare({"bkt": kt.BKT()}, log, seeds=4).runs
    assert runs["auc"].equals(expected["auc"])
    assert fits == [0, 1, 2, 2, 3]
    assert runs["resumed"].tolist() == [True, True, False, False]
    assert capsys.readouterr().err.count("resumed from") == 2


USER_STATE = {"shrink": 1.0, "fits": 0}


class UserModel(kt.BKT):
    """Its own source stays the same while the code that it calls changes."""

    def learn(self, fit):
        USER_STATE["fits"] += 1
        super().learn(fit)
        self.parameters_[:, 1] *= USER_STATE["shrink"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "entry", [UserModel(), lambda train, run: UserModel().fit(train)], ids=["class", "function"]
)
def test_run_cache_is_invalidated_by_changed_user_code(log, tmp_path, monkeypatch, entry):
    def compute_aucs(**options):
        monkeypatch.setitem(USER_STATE, "fits", 0)
        return kt.compare({"user": entry}, log, folds=3, **options).runs["auc"].tolist()

    before = compute_aucs(cache=tmp_path)
    assert (compute_aucs(cache=tmp_path), USER_STATE["fits"]) == (before, 1)
    monkeypatch.setitem(USER_STATE, "shrink", 0.1)
    assert compute_aucs(cache=tmp_path) == compute_aucs() != before


def test_run_cache_and_checkpoint_are_invalidated_by_other_release(log, tmp_path, monkeypatch):
    kt.compare({"bkt": kt.BKT()}, log, folds=2, cache=tmp_path)
    kt.FM(sweeps=2).fit(log, checkpoint=tmp_path / "c")
    monkeypatch.setattr(kt.storage, "compute_code_digest", lambda: "other code")
    assert not kt.compare({"bkt": kt.BKT()}, log, folds=2, cache=tmp_path).runs["resumed"].any()
    with pytest.raises(kt.StoredFileError, match="another release"):
        kt.FM(sweeps=2).fit(log, checkpoint=tmp_path / "c")


@pytest.mark.slow
@pytest.mark.parametrize("column", ["hint_count", "x17"])
def test_hindsight_is_marked_in_every_output(log, tmp_path, column):
    frame, rng = log.to_frame(), np.random.default_rng(0)
    frame[column] = (1 - frame["correct"]) * rng.integers(0, 3, len(frame))
    frame["room"] = rng.integers(0, 3, len(frame))
    train, test = kt.read_log(frame).split(0.3)
    causal, hindsight_model = (
        kt.FM(["question", name], rank=0, link="logit") for name in ("room", column)
    )
    assert kt.evaluate(causal.fit(train), test).hindsight == []
    hindsight_model.fit(train).save(tmp_path / "m")
    result = kt.evaluate(kt.load(tmp_path / "m"), test)
    assert json.loads(result.to_json())["hindsight"] == [column]
    assert f"{result.auc:.4f} (with hindsight)" in str(result)
    comparison = kt.compare({"causal": causal, "hindsight": hindsight_model}, train, test=test)
    assert repr(comparison).count("(with hindsight)") == 1
    kt.plot.write_report(hindsight_model, test, tmp_path / "r.html")
    assert "Accuracy (with hindsight)" in (tmp_path / "r.html").read_text("utf-8")


def test_compare_rejects_or_marks_leak(log):
    leaky = {"all": lambda train, run: kt.IRT().fit(log), "causal": kt.IRT().fit(log)}
    with pytest.raises(kt.LeakError):
        kt.compare(leaky, log, folds=2)
    comparison = kt.compare(leaky, log, folds=2, allow_seen=True)
    assert comparison.table["leaked"].to_dict() == {"all": True, "causal": False}
    assert repr(comparison).count("(leaked)") == 1


def test_tune_improves_bad_setting_without_test_students(parts):
    pytest.importorskip("optuna")
    overregularized = kt.FM(["question", "wins", "fails"], rank=0, link="logit", l2=1e5)
    tuning = kt.tune(overregularized, parts[0], trials=6)
    assert tuning.score == tuning.trials["score"].max() > tuning.trials["score"][0] + 0.01
    assert tuning.model.l2 == tuning.settings["l2"]
    assert (
        kt.evaluate(tuning.model, parts[1]).auc
        > kt.evaluate(overregularized.fit(parts[0]), parts[1]).auc
    )


@pytest.mark.parametrize("name", kt.models.MODELS)
def test_search_space_contains_only_model_settings(name):
    optuna = pytest.importorskip("optuna")
    model = kt.models.create(name)
    settings = model.search_space(optuna.create_study().ask())
    assert settings and settings.keys() <= model.get_params().keys()
