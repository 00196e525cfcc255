"""Messages name no other student, and a fitted model retains no training log."""

import copy
import gc
import pickle
import types
import weakref

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.tutoring.tutoring_models import TutoringModels

SMALL = {"dim": 4, "max_epochs": 1, "sweeps": 4, "draws": 2, "trees": 2, "heads": 2}
SMALL |= {"embedding__max_epochs": 2, "embedding__dim": 6}
MODELS = {
    "graphkt": kt.GraphKT,
    "logistic": kt.LogisticKT,
    "bkt": kt.BKT,
    "irt": kt.IRT,
    "das3h": kt.DAS3H,
    "pebg-dkt": lambda: kt.DKT(kt.PEBG()),
    "gnn-dkt": lambda: kt.DKT(kt.GNN()),
    "ensemble": lambda: kt.SLAMEnsemble(["question", "skills"]),
}


@pytest.fixture(scope="module")
def answers(log):
    frame = log.head(12).to_frame()
    return frame.assign(student=frame["student"] + "@example.org", comment="confidential")


def test_messages_name_no_other_student(answers, capsys):
    log = kt.read_log(answers.assign(email=answers["student"]))
    model = kt.BKT().fit(log)
    for unknown in ("nobody", "s1@example.com"):
        for call in (
            lambda name: model.learner(name, log),
            lambda name: kt.plot.mastery(model, log, name),
            lambda name: log.split([name]),
            lambda name: log.students_with(student=name),
            lambda name: log.students_with(email=name),
            log.select,
        ):
            with pytest.raises(kt.DataError, match=unknown) as caught:
                call(unknown)
            assert "example.org" not in str(caught.value)
        for predict in (model.learners(log).predict, lambda pairs: model.predict_next(log, pairs)):
            predict([(unknown, "q1")])
            output = capsys.readouterr().err
            assert unknown in output and "example.org" not in output


def test_predict_next_reports_an_unknown_student(log, capsys):
    model = kt.BKT().fit(log)
    actual = model.predict_next(log, [("nobody", "q1")])["probability"].item()
    assert capsys.readouterr().err.endswith("treated as new, such as 'nobody'\n")
    assert actual == pytest.approx(model.learner().predict("q1")[0])


def find_reachable_objects(root):
    visited, pending = {}, [root]
    while pending:
        item = pending.pop()
        if id(item) not in visited and not isinstance(item, type | types.ModuleType):
            visited[id(item)] = item
            if isinstance(item, types.FunctionType):
                pending += item.__closure__ or ()
            else:
                pending += gc.get_referents(item)
    return list(visited.values())


@pytest.fixture
def frozen_heap():
    """Exclude all existing objects from `gc.collect`, which would scan those of torch and numba."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_fitted_model_retains_no_training_log(name, answers, frozen_heap):
    model = MODELS[name]()
    model.set_params(**{key: value for key, value in SMALL.items() if key in model.get_params()})
    is_first = answers["student"] < "s5"
    for table in (answers[is_first], answers[~is_first]):
        log = kt.read_log(table)
        references = [weakref.ref(log), weakref.ref(log.students)]
        rows = [log.question.tobytes(), log.correct.tobytes(), log.times.tobytes()]
        model.partial_fit(log)
        del log
        gc.collect()
        assert [reference() for reference in references] == [None, None]
        texts = [item for item in find_reachable_objects(model) if isinstance(item, str)]
        assert not [text for text in texts if "example.org" in text or text == "confidential"]
        content = pickle.dumps(model)
        assert not any(part in content for part in (*rows, b"example.org", b"confidential"))
        assert not any(isinstance(item, kt.Log) for item in find_reachable_objects(model))


def test_pickle_size_does_not_depend_on_further_columns(answers):
    wide = answers.assign(comment=[f"{row:0100d}x" for row in range(len(answers))])
    narrow_size, wide_size = (
        len(pickle.dumps(kt.BKT().fit(kt.read_log(table)))) for table in (answers, wide)
    )
    assert wide_size == narrow_size


@pytest.mark.slow
def test_tutoring_models_are_fitted_once_and_only_on_use(parts, monkeypatch):
    fit_models, calls = TutoringModels.fit, []
    monkeypatch.setattr(TutoringModels, "fit", lambda *args: calls.append(1) or fit_models(*args))
    train, test = parts
    model = kt.BKT().fit(train)
    kt.evaluate(model, test)
    kt.compare({"bkt": kt.BKT(), "irt": kt.IRT()}, train, folds=2)
    kt.tune(kt.IRT(), train, trials=2)
    assert not calls
    clone = copy.deepcopy(model)
    pd.testing.assert_frame_equal(clone.mastery(test), model.mastery(test))
    assert len(calls) == 1


def test_anonymized_log_gives_the_same_tutoring_models(parts, monkeypatch):
    train, test = parts
    actual = kt.BKT().fit(train).mastery(test)
    monkeypatch.setattr("graphkt.tutoring.tutor.anonymize_log", lambda log: log)
    np.testing.assert_allclose(actual, kt.BKT().fit(train).mastery(test), atol=1e-9)
