"""A saved model predicts identically under a release with other constants and features."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import graphkt as kt
from graphkt.errors import StoredFileError
from graphkt.features import slam
from graphkt.features.dense import extractor, history, question_stats
from graphkt.features.sparse import fields
from graphkt.models import slam_ensemble
from graphkt.solvers.trees import BoostedTrees
from graphkt.storage.files import read_tree
from graphkt.storage.serialization import from_tree
from graphkt.storage.tree import map_records

FIXTURES = Path(__file__).parents[1] / "fixtures"
compute_predictions = runpy.run_path(str(FIXTURES / "kinds.py"))["compute_predictions"]
ANSWERS = FIXTURES / "answers.csv"


def make_other_decays(constants):
    """Return faster decays, in reverse order, which changes the layout of a student's memory."""
    return {name: decay**2 for name, decay in reversed(constants.decays.items())}


def patch_constants(patch):
    new_history = history.HistoryConstants(
        make_other_decays(history.CONSTANTS), 2, 3, 9, 1e11, (3, 9), 2
    )
    new_slam = slam.SlamConstants({("word",): 1.0}, 5.0, make_other_decays(slam.CONSTANTS), 4.0)
    patch.setattr(history, "CONSTANTS", new_history)
    patch.setattr(slam, "CONSTANTS", new_slam)
    patch.setattr(
        question_stats, "CONSTANTS", question_stats.QuestionConstants(9.0, 8.0, 7.0, 6.0, 0.1, 20)
    )
    patch.setattr(extractor, "_OUTCOME_RESIDUAL_SCALE", 5.0)
    patch.setattr(slam_ensemble, "_TREE_WEIGHT", 0.2)
    patch.setattr(fields.Bins.__init__, "__defaults__", (None, 5))
    patch.setattr(fields.Number.__init__, "__defaults__", (None, 1.0, 2, 0.5))


def reverse_features(patch):
    patch.setattr(extractor, "QUESTION_NAMES", extractor.QUESTION_NAMES[::-1])
    patch.setattr(slam, "NAMES", slam.NAMES[::-1])


def insert_features(patch):
    features = question_stats.QuestionStatistics.compute_features

    def compute_extended_features(self, log, *args, **kwargs):
        return features(self, log, *args, **kwargs) | {"asked: position": log.position}

    patch.setattr(question_stats.QuestionStatistics, "compute_features", compute_extended_features)
    patch.setattr(extractor, "QUESTION_NAMES", ("asked: position", *extractor.QUESTION_NAMES))
    patch.setattr(slam, "NAMES", ("same word: mean listening", *slam.NAMES))


@pytest.fixture(scope="module")
def timed_log():
    frame = pd.read_csv(ANSWERS)
    seconds = np.random.default_rng(0).integers(1, 2000, len(frame))
    return kt.read_log(frame.assign(response_time=seconds, timestamp=1.6e9 + seconds.cumsum()))


@pytest.fixture(scope="module", params=["logistic", "fm", "ensemble"])
def saved(request, timed_log, tmp_path_factory):
    """A model fitted by the current code, and its file."""
    model = {
        "logistic": kt.LogisticKT(),
        "fm": kt.FM(["bins(time)", "number(days)", "question"], rank=0, link="logit"),
        "ensemble": kt.SLAMEnsemble(["question"], 2, sweeps=10, trees=20, max_epochs=1),
    }[request.param]
    file = tmp_path_factory.mktemp("saved") / "model"
    model.fit(timed_log).save(file)
    return model, file


@pytest.mark.slow
@pytest.mark.parametrize("change", [patch_constants, reverse_features, insert_features])
def test_saved_model_predicts_and_updates_identically_after_change(
    saved, timed_log, change, monkeypatch
):
    model, file = saved
    new = kt.read_log(timed_log.to_frame().head(9).assign(student="new_student"))
    before = model.probabilities(timed_log)
    updated = kt.load(file).partial_fit(new).probabilities(timed_log)
    change(monkeypatch)
    np.testing.assert_array_equal(kt.load(file).probabilities(timed_log), before)
    np.testing.assert_array_equal(kt.load(file).partial_fit(new).probabilities(timed_log), updated)


@pytest.mark.slow
def test_changed_constants_affect_new_fit(saved, timed_log, monkeypatch):
    model, file = saved
    patch_constants(monkeypatch)
    refitted = kt.load(file).fit(timed_log)
    assert np.abs(refitted.probabilities(timed_log) - model.probabilities(timed_log)).max() > 1e-3


@pytest.mark.parametrize("name", ["graphkt", "habits-ensemble", "fields-fm"])
def test_released_model_and_learner_are_unaffected_by_changes(name, monkeypatch):
    file = FIXTURES / "format-1" / f"{name}.model"

    def load_and_predict():
        model = kt.load(file, "cpu")
        return compute_predictions(model, model.load_learner(file.with_suffix(".learner")), ANSWERS)

    before = load_and_predict()
    for change in (patch_constants, reverse_features, insert_features):
        change(monkeypatch)
    assert load_and_predict() == before


def test_stored_slam_features_preserve_values_and_order(timed_log, monkeypatch, tmp_path):
    rows = fields.FieldInputs(timed_log, timed_log.catalog.items, timed_log.catalog)
    fitted = slam.SlamFeatures.fit(rows)
    before = fitted.compute_features(rows)
    kt.storage.write_object(tmp_path / "habits", "habits", fitted)
    for change in (patch_constants, reverse_features, insert_features):
        change(monkeypatch)
    loaded = kt.storage.read_object(tmp_path / "habits", "habits")
    np.testing.assert_array_equal(loaded.compute_features(rows), before)


def test_trees_look_up_inputs_by_name(timed_log):
    model = kt.load(FIXTURES / "format-1" / "habits-ensemble.model", "cpu")
    # One tree, which adds 1 to its logit for an answer that took more than 15 seconds.
    splits = np.array([[model.tree_inputs_.index("habits: time"), 1, 2, 1], [-1] * 4, [-1] * 4])
    model.trees_ = BoostedTrees(0.0, np.array([0]), splits, np.array([15.0, 0.0, 1.0]))
    model.tree_share_ = 1.0
    model.habits_ = replace(model.habits_, names=model.habits_.names[::-1])
    is_slow = timed_log.to_frame()["time"].astype(float) > 15
    np.testing.assert_allclose(model.probabilities(timed_log), expit(1.0 * is_slow))


def test_migration_names_tree_inputs_as_fit_does():
    model = kt.load(FIXTURES / "format-1" / "habits-ensemble.model", "cpu")
    assert model.tree_inputs_ == model._list_input_names()


@pytest.mark.parametrize(
    ("tag", "key"),
    [
        ("Scales", "names"),
        ("Habits", "names"),
        ("HistoryConstants", "decays"),
        ("HabitConstants", "decays"),
    ],
)
def test_load_rejects_unknown_feature(tag, key):
    def add_unknown_feature(record):
        return replace(record, keys=record.keys | {key: ["mood"]}) if record.tag == tag else record

    tree = read_tree(FIXTURES / "format-1" / "habits-ensemble.model", "model")
    with pytest.raises(StoredFileError, match="'mood', which this release lacks"):
        from_tree(map_records(tree, add_unknown_feature))
