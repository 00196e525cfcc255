"""Checks that no label reaches a prediction which may not see it."""

from dataclasses import replace
from unittest import SkipTest

from sklearn.base import clone

from graphkt.checks.context import CheckContext, assert_true, assert_within_tolerance, check
from graphkt.checks.outcomes import OUTCOMES, flip_outcome_columns, with_outcomes
from graphkt.errors import LeakError
from graphkt.evaluation import evaluate
from graphkt.log import Log
from graphkt.reading import read_log

_OUTCOME_CLAUSE = f"through one of {', '.join(OUTCOMES)}"
_STEP_SIZE = 3  # answers
_CUTS = (0, 1, 7)
_DEFAULT_CONTEXT_LENGTH = 300  # for a model that has no such setting; most papers' is 200 or less
_ONLINE_ANSWER_COUNT = 3  # answers that a learner observes one at a time


def _describe_leak(t: int) -> str:
    return f"answer {t} or a later one reaches prediction {t}, {_OUTCOME_CLAUSE}"


def _group_into_steps(log: Log) -> Log:
    """Return `log` with every `_STEP_SIZE` answers of a student in one step."""
    return replace(log, columns=log.columns | {"step": log.position // _STEP_SIZE})


@check
def check_random_label_auc(context: CheckContext) -> None:
    """Random labels on rare questions give a test AUC near 0.5."""
    auc = evaluate(context.fitted_on_random_labels, context.random_label_split[1]).auc or 0
    message = "the test AUC on random labels is not near 0.5"
    assert_within_tolerance(auc, 0.5, message, tolerance=0.04)


@check
def check_random_label_validation_auc(context: CheckContext) -> None:
    """Random labels on rare questions give a validation AUC near 0.5 in every epoch."""
    history = context.fitted_on_random_labels.history_
    if history and not any("score" in epoch for epoch in history):
        # The model trains in epochs, but has no validation score without a validation log.
        history = clone(context.model).fit(*context.random_label_split[0].split(0.1)).history_
    scores = [epoch["score"] for epoch in history if "score" in epoch]
    if not scores:
        raise SkipTest("history_ has no validation score")
    # On 630 random labels, an AUC has a standard error of sqrt(1 / (3 * 630)) = 0.023.
    assert_within_tolerance(scores, 0.5, "a validation AUC is not near 0.5", tolerance=0.08)


@check
def check_causality(context: CheckContext) -> None:
    """A prediction depends on no outcome of its own or a later row: label, time, hints or other."""
    position = context.test.position
    before = context.predict(context.test)
    for t in _CUTS:
        after = context.predict(flip_outcome_columns(context.test, position >= t))
        context.assert_close(before[position <= t], after[position <= t], _describe_leak(t))


@check
def check_truncation_invariance(context: CheckContext) -> None:
    """No prediction changes when later steps, with their questions, are truncated."""
    for log, step in ((context.test, 1), (_group_into_steps(context.test), _STEP_SIZE)):
        expected = context.predict(log)
        for t in _CUTS:
            length = (t + 1) * step
            message = f"cutting the histories after {length} answers changes earlier predictions"
            actual = context.predict(log.head(length))
            context.assert_close(expected[log.position < length], actual, message)


@check
def check_long_history(context: CheckContext) -> None:
    """Beyond the model's `context` setting, no label leaks, and a learner agrees with the batch."""
    settings = context.model.get_params()
    context_length = settings.get("context") if settings.get("layers") != 0 else None
    context_length = context_length if isinstance(context_length, int) else _DEFAULT_CONTEXT_LENGTH
    log = with_outcomes(read_log(context.history(2 * context_length + 2 * _ONLINE_ANSWER_COUNT)))
    frame = log.to_frame()
    expected = context.predict(log)
    for t in (context_length, context_length + 1, 2 * context_length + 1):
        after = context.predict(flip_outcome_columns(log, log.position >= t))
        message = f"in a long history, {_describe_leak(t)}"
        context.assert_close(expected[: t + 1], after[: t + 1], message)
        message = f"cutting a long history after {t + 1} answers changes earlier predictions"
        context.assert_close(expected[: t + 1], context.predict(log.head(t + 1)), message)
    for start in (context_length, 2 * context_length):
        learner = context.fitted.learner(history=log.head(start))
        rows = slice(start, start + _ONLINE_ANSWER_COUNT)
        message = f"after {start} answers, a learner's predictions are not the batch's"
        context.assert_close(expected[rows], context.predict_online(learner, frame[rows]), message)


@check
def check_step_and_blind_masking(context: CheckContext) -> None:
    """No prediction depends on an outcome of the same step, or of the same blind part."""
    stepped = _group_into_steps(context.test)
    step = stepped.position // _STEP_SIZE
    before = context.predict(stepped)
    for t in (0, 1):
        after = context.predict(flip_outcome_columns(stepped, step >= t))
        message = f"answers of one step see each other, {_OUTCOME_CLAUSE}"
        context.assert_close(before[step <= t], after[step <= t], message)
    _, blind = context.test.split(0.5, by="time", blind=True)
    after = context.predict(flip_outcome_columns(blind, blind.is_target))
    message = f"a blind part's answers are seen, {_OUTCOME_CLAUSE}"
    context.assert_close(context.predict(blind), after, message)


@check
def check_student_independence(context: CheckContext) -> None:
    """Other students' labels change no prediction, whether in the same call or in a later one."""
    is_other_student = context.test.student % 2 == 1
    before = context.predict(context.test)
    after_flip = context.predict(flip_outcome_columns(context.test, is_other_student))
    context.assert_close(before, context.predict(context.test), "predicting changed the model")
    message = f"other students' test answers reach a prediction, {_OUTCOME_CLAUSE}"
    context.assert_close(before[~is_other_student], after_flip[~is_other_student], message)


@check
def check_training_overlap_detection(context: CheckContext) -> None:
    """`evaluate` detects the training answers, also among other answers or in a re-read log."""
    for log in (context.train, context.log, read_log(context.train.to_frame().head(40))):
        try:
            evaluate(context.fitted, log)
        except LeakError:
            result = evaluate(context.fitted, log, allow_seen=True)
            assert_true(result.in_sample, "an in-sample score is not marked")
        else:
            raise AssertionError("answers that were fitted on were scored")
