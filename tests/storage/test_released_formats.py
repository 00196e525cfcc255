"""Files that earlier releases wrote. `fixtures/make.py` adds those of a new format."""

import inspect
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import graphkt as kt

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
ANSWERS = FIXTURES / "answers.csv"
kinds = SimpleNamespace(**runpy.run_path(str(FIXTURES / "kinds.py")))
every_model = pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("*/*.model")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)


def load_expected(file):
    return json.loads(file.with_name("expected.json").read_text())[file.stem]


def assert_predicts_as_stored(model, state, file):
    actual = kinds.compute_predictions(model, model.load_learner(state), ANSWERS)
    np.testing.assert_allclose(actual, load_expected(file), atol=1e-5)


def list_unannotated_attributes(model):
    annotated = {name for cls in type(model).__mro__ for name in inspect.get_annotations(cls)}
    return {name for name in vars(model) if name.endswith("_")} - annotated


@every_model
def test_stored_model_and_learner_predict_as_before_also_after_another_save(file, tmp_path):
    model, state = kt.load(file, "cpu"), file.with_suffix(".learner")
    user_defined = {"mean_", "extras_"} if file.stem == "own-model" else set()
    assert list_unannotated_attributes(model) == user_defined
    assert_predicts_as_stored(model, state, file)
    model.save(tmp_path / "again")
    resaved = kt.load(tmp_path / "again", "cpu")
    assert_predicts_as_stored(resaved, resaved.load_learner(state).to_bytes(), file)
    for current in (model, resaved) if file.stem != "blank-graphkt" else ():
        with pytest.raises(kt.LeakError):
            kt.evaluate(current, kinds.read_answers(ANSWERS))


@pytest.fixture(scope="module")
def new_answers():
    return kt.read_log(pd.read_csv(ANSWERS).head(4).assign(student="newcomer"))


@every_model
def test_stored_model_supports_partial_fit(file, new_answers):
    model = kt.load(file, "cpu")
    if not model.can_update:
        pytest.skip("can_update is False")
    before = model.probabilities(kinds.read_answers(ANSWERS))
    model.partial_fit(new_answers)
    assert model.count_seen(new_answers) == len(new_answers)
    # Formats 1 and 2 lack the likelihood sums, so an update estimates the mean difficulty anew.
    # A LogisticKT without skills depends on that mean: its predictions rise by 0.052 on average,
    # and move by 0.0635 in all, against 0.020 in later formats.
    lacks_sums = file.stem == "bare-logistic" and file.parent.name in ("format-1", "format-2")
    drift = np.abs(model.probabilities(kinds.read_answers(ANSWERS)) - before).mean()
    assert drift < (0.065 if lacks_sums else 0.06)


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*/*.pebg")), ids=lambda f: f.parent.name)
def test_stored_pebg_keeps_its_embeddings(file):
    np.testing.assert_allclose(kt.load(file).embeddings().loc["q1"], load_expected(file), atol=1e-6)


def test_current_format_has_every_fixture():
    directory = FIXTURES / f"format-{kt.storage.FORMAT_VERSION}"
    actual = {file.stem for file in directory.glob("*.model")}
    assert actual == set(kinds.build_fitters(ANSWERS))


def test_written_files_have_the_schema_of_the_current_format(tmp_path):
    """If this fails, see "Changing what is stored" in docs/extending.md."""
    for name in kinds.build_fitters(ANSWERS):
        kinds.write_fixture(name, tmp_path / f"{name}.model", ANSWERS)
    kt.PEBG(6, max_epochs=1).fit(kt.read_log(ANSWERS)).save(tmp_path / "alone.pebg")
    snapshot = FIXTURES / f"format-{kt.storage.FORMAT_VERSION}" / "schema.json"
    assert kinds.collect_schema(tmp_path.iterdir()) == json.loads(snapshot.read_text())


def test_model_saved_without_hashes_loads_the_same_states(tmp_path):
    file = FIXTURES / "format-1" / "graphkt.model"
    full_model = kt.load(file, "cpu")
    full_model.save(tmp_path / "lean.model", seen=False)
    assert not any(tag.startswith("Seen") for tag in kinds.collect_schema(tmp_path.iterdir()))
    lean = kt.load(tmp_path / "lean.model", "cpu")
    assert_predicts_as_stored(lean, file.with_suffix(".learner"), file)
    assert kt.evaluate(lean, kt.read_log(ANSWERS)).in_sample is None
    assert full_model.count_seen(kt.read_log(ANSWERS)) == 144


@pytest.mark.parametrize(
    ("name", "constant"),
    [
        ("pebg-dkt", "graphkt.embeddings.difficulty._SCALE"),
        ("deepfm", "graphkt.models.deepfm.DEEP_INPUT_SCALE"),
        ("graphkt", "graphkt.embeddings.co_practice._DIM"),
    ],
)
def test_changed_constant_does_not_affect_a_stored_model(name, constant, monkeypatch):
    monkeypatch.setattr(constant, 7)
    file = FIXTURES / "format-2" / f"{name}.model"
    assert_predicts_as_stored(kt.load(file, "cpu"), file.with_suffix(".learner"), file)


def test_new_process_resolves_every_stored_class(python):
    """Each file is loaded by a new import of graphkt, in which no class is registered yet."""
    script = """
import sys
for file in sys.argv[1:]:
    import graphkt
    print(type(graphkt.load(file)).__name__)
    for name in [name for name in sys.modules if name.startswith("graphkt")]:
        del sys.modules[name]
"""
    names = ("fields-fm", "habits-ensemble", "reused-pebg-dkt")
    process = python("-c", script, *(FIXTURES / "format-1" / f"{name}.model" for name in names))
    assert process.stdout.split() == ["FM", "SLAMEnsemble", "DKT"]


@pytest.mark.parametrize("name", ["graphkt", "bkt", "bare-dkt"])
def test_format_1_model_and_state_support_tutoring(name, tmp_path):
    file = FIXTURES / "format-1" / f"{name}.model"
    model = kt.load(file, "cpu")
    learner = model.load_learner(file.with_suffix(".learner"))
    before = learner.skills()
    assert before["answers"].sum() > 0
    assert before["mastery"].between(before["low"], before["high"]).all()
    learner.observe("q2", False)
    assert (learner.mastery() < before["mastery"]).any()
    assert len(learner.recommend(2, repeat=True)) == 2
    assert model.placement_test().next_question() in model.catalog_.questions
    model.save(tmp_path / "model")
    learner.save(tmp_path / "state")
    reloaded = kt.load(tmp_path / "model").load_learner(tmp_path / "state")
    assert reloaded.skills().equals(learner.skills())


@pytest.mark.parametrize("version", range(2, kt.storage.FORMAT_VERSION + 1))
def test_stored_learner_detects_late_and_repeated_answers(version):
    file = FIXTURES / f"format-{version}" / "graphkt.model"
    learner = kt.load(file, "cpu").load_learner(file.with_suffix(".learner").read_bytes())
    with pytest.raises(kt.LateAnswerError):
        learner.observe("q1", True, timestamp="2024-12-01")
    assert learner.observe("described", True, answer_id="e1") == (version < 4)
