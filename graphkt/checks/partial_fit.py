"""Checks of `partial_fit`."""

import copy
from contextlib import suppress
from unittest import SkipTest

import numpy as np

from graphkt.checks.context import CheckContext, assert_true, check
from graphkt.checks.outcomes import with_outcomes
from graphkt.errors import SettingError
from graphkt.log import Log
from graphkt.metrics import auc
from graphkt.model import Model
from graphkt.reading import read_log

_MAX_DRIFT = 0.03  # of the AUC, or of the average prediction


def _update_copy(context: CheckContext, log: Log) -> Model:
    return copy.copy(context.fitted).partial_fit(log)


def _measure_drift(context: CheckContext, updated: Model) -> float:
    return np.abs(context.predict(context.test, updated) - context.predict(context.test)).mean()


def _skip_unless_updatable(context: CheckContext) -> None:
    if not context.model.can_update:
        raise SkipTest("can_update is False, so the model has no partial_fit to check")


@check
def check_partial_fit_new_ids(context: CheckContext) -> None:
    """An update adds new students, questions and skills at no cost in AUC, or raises an error."""
    frame = context.test.to_frame().replace({"question": {"q1": "new of a known skill"}})
    is_renamed = frame["question"] == "q0"
    frame.loc[is_renamed, ["question", "skills", "question_type"]] = "new", "new skill", "essay"
    update_log = read_log(frame)
    if not context.fitted.can_update:
        with suppress(SettingError):
            _update_copy(context, update_log)
            raise AssertionError("can_update is False, but partial_fit was not refused")
        return
    model, test = _update_copy(context, update_log), context.large_test
    before = auc(test.correct, context._large_test_probabilities) or 0
    after = auc(test.correct, model.probabilities(test)) or 0
    message = f"partial_fit took AUC from {before:.3f} to {after:.3f}"
    assert_true(after > before - _MAX_DRIFT, message)
    assert_true(not model.unseen(update_log)["questions"], "partial_fit left out the new questions")
    for log in (context.train, update_log):
        assert_true(model.count_seen(log), "partial_fit forgot what it has seen")


@check
def check_partial_fit_retention(context: CheckContext) -> None:
    """An update on six wrong answers hardly moves the predictions."""
    _skip_unless_updatable(context)
    update_log = with_outcomes(read_log(context.history(6).assign(correct=0)))
    drift = _measure_drift(context, _update_copy(context, update_log))
    message = f"six more answers moved predictions by {drift:.2f}: it forgets"
    assert_true(drift < _MAX_DRIFT, message)


@check
def check_partial_fit_new_tags(context: CheckContext) -> None:
    """An update that tags known questions with a new skill applies the tags, with little drift."""
    _skip_unless_updatable(context)
    frame = context.history(6).assign(question=["q0", "q1"] * 3, correct=[1, 1, 0] * 2)
    retagged = with_outcomes(read_log(frame.assign(skills="new skill")))
    updated = _update_copy(context, retagged)
    recommended = set(updated.learner().recommend(skills="new skill")["question"])
    assert_true(recommended == {"q0", "q1"}, "partial_fit ignores a new skill of known questions")
    drift = _measure_drift(context, updated)
    message = f"a new skill of two questions moved all predictions by {drift:.2f}"
    assert_true(drift < _MAX_DRIFT, message)
