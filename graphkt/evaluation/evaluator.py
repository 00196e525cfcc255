"""`evaluate`: the leak checks, and the scores of a fitted model on a log."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphkt import metrics
from graphkt.arguments import Count, checked
from graphkt.base.params import serialize_settings
from graphkt.base.training_hashes import OVERLAP_HINTS, OverlapResult
from graphkt.errors import DataError, Hint, LeakError, Option
from graphkt.evaluation.group_scores import Grouping, compute_group_scores, iter_group_notes
from graphkt.evaluation.input_leaks import find_input_leak, is_sorted_by_label
from graphkt.evaluation.label_flip import run_label_flip_test
from graphkt.evaluation.protocol import NEXT_STEP, EvaluationProtocol, ProtocolName
from graphkt.evaluation.result import Result, get_versions
from graphkt.log import Log
from graphkt.model import Model
from graphkt.utils.logging import format_count, log_info

# For each breakdown, the label and the lower bound of each group.
_GROUPS = {
    "frequency": {"never": 0, "1 to 5": 1, "more than 5": 6},
    "position": {"1 to 10": 1, "11 to 50": 11, "51 to 200": 51, "after 200": 201},
}
_ALLOW_SEEN = Option("allow_seen", True)
_SPLIT = Option("test"), Option("seed")
_IN_SAMPLE_HINT = "{}, or ask for in-sample figures with {}."


@checked
def evaluate(
    model: Model,
    log: Log,
    *,
    group_by: str | None = None,
    protocol: ProtocolName | None = None,
    ahead: Count = 1,
    first_attempts: bool = False,
    skip_first: bool = True,
    allow_seen: bool = False,
) -> Result:
    """Score the predictions of `model` for the answers in `log`.

    It raises `LeakError` if the model was fitted on any of them, if an input of the model is found
    to be computed from them, or if your own code reads the label that it predicts or later ones.

    Args:
        group_by: "skill", "question", "student", or any column or question attribute of `log`.
            `Result.by_group` then has the scores of each value, with 95% intervals.
        protocol: With "pykt", a prediction sees at most the last 199 answers.
        ahead: Predict this many steps at a time, blind to the answers in them.
        first_attempts: Score only a student's first answer to each question. Repeats stay as
            history.
        skip_first: Leave out each student's first answer, as the papers do, if it is alone in its
            step.
        allow_seen: Return a score that is marked as in-sample, instead of raising `LeakError`.
    """
    scoring_protocol = EvaluationProtocol(protocol, ahead, first_attempts)
    if group_by is None:
        return evaluate_with_predictions(model, log, scoring_protocol, skip_first, allow_seen)[0]
    scored = scoring_protocol.get_scored_mask(log, skip_first)
    grouping = Grouping.from_log(log, group_by, scored)  # raises before any prediction
    result, probability = evaluate_with_predictions(
        model, log, scoring_protocol, skip_first, allow_seen
    )
    records = compute_group_scores(grouping, log.correct[scored], probability, log.student[scored])
    notes = list(iter_group_notes(grouping, records))
    if grouping.is_post_answer:
        log_info(notes[0])  # `by_group` is often read without `notes`
    breakdowns = result.breakdowns | {"group": records}
    return replace(result, group_by=group_by, breakdowns=breakdowns, notes=[*result.notes, *notes])


def evaluate_with_predictions(
    model: Model,
    log: Log,
    protocol: EvaluationProtocol = NEXT_STEP,
    skip_first: bool = True,
    allow_seen: bool = False,
) -> tuple[Result, np.ndarray]:
    """Return the `Result` and the probabilities of the rows in `protocol.get_scored_mask`."""
    model = model._take_snapshot()
    if not log.labelled:
        raise DataError(
            f"{log.name} has answers with no labels, so it can be predicted but not scored"
        )
    overlap = OverlapResult.from_log(log, model.seen_)  # before the protocol cuts the histories
    seen_count = int(overlap.seen.sum())
    if seen_count and not allow_seen:
        raise LeakError(
            f"the model was fitted on {seen_count:,} of these {len(log):,} answers, so a score "
            "on them would be too high.",
            Hint(_IN_SAMPLE_HINT, "Score answers that were held out", _ALLOW_SEEN),
            Hint(
                "To get held-out answers, repeat the fit's split with the same {} and {}.", *_SPLIT
            ),
            *OVERLAP_HINTS,
        )
    catalog_indices = model.catalog_.questions.find(log.catalog.questions)
    frequency = np.append(model.counts_, 0)[catalog_indices]  # an unknown question, -1, gets the 0
    held_indices = log.catalog.questions.find(log.held_questions)
    seen_question_count = np.count_nonzero(frequency[held_indices])
    if seen_question_count and not allow_seen:
        raise LeakError(
            f"the model was fitted on answers to {seen_question_count:,} of the questions that are "
            "held out, so a score on them would be too high.",
            Hint(_IN_SAMPLE_HINT, "Fit it on the training part of the same split", _ALLOW_SEEN),
        )
    scored = protocol.get_scored_mask(log, skip_first)
    if not protocol.get_scored_mask(log, skip_first=False).any():
        raise DataError(f"{log.name} has no answer to score under: {protocol.describe(log)}")
    if not scored.any():
        raise DataError(
            f"{log.name} holds only students' first answers.",
            Hint("To score them, pass {}.", Option("skip_first", False)),
        )
    correct = log.correct[scored]
    probability = protocol.predict_scored(model, log, scored)
    is_in_sample = bool(seen_count or seen_question_count)
    leak, remedy, hindsight = _detect_leak(model, log, scored, probability, is_in_sample)
    if leak and not allow_seen:
        hint = Hint("{}, or ask for a marked score with {}.", remedy, _ALLOW_SEEN)
        raise LeakError(f"{leak}. The score may be too high.", hint)
    values = {"frequency": frequency[log.question[scored]], "position": log.position[scored] + 1}
    result = Result(
        auc=metrics.auc(correct, probability),
        accuracy=metrics.accuracy(correct, probability),
        log_loss=metrics.log_loss(correct, probability),
        rmse=metrics.rmse(correct, probability),
        calibration_error=metrics.calibration_error(correct, probability),
        count=len(correct),
        model=" ".join(repr(model).split()),
        data=log.name,
        protocol=protocol.describe(log),
        inputs=[*model._list_inputs(log), *model.record_.list_edits()],
        in_sample=True if seen_question_count or leak else overlap.in_sample,
        unverified=int(overlap.unverified.sum()),
        hindsight=[*model._post_answer_columns, *hindsight],
        unseen=model.unseen(log),
        parameters=serialize_settings(model),
        seed=int(getattr(model, "seed", 0)),
        versions=dict(get_versions()),
        notes=[],
        breakdowns={by: _compute_breakdown(by, values[by], correct, probability) for by in _GROUPS},
    )
    notes = _iter_notes(result, seen_count, leak, correct, bool(model.counts_.any()))
    return replace(result, notes=list(notes)), probability


def _detect_leak(
    model: Model, log: Log, scored: np.ndarray, probability: np.ndarray, is_in_sample: bool
) -> tuple[str | None, str, list[str]]:
    """Return a description of any leak, its remedy, and the post-answer columns that user code
    reads for the predicted answer. With `is_in_sample`, the inputs are not tested."""
    leak, hindsight = run_label_flip_test(model, log, scored)
    remedy = "Let each prediction read only the outcomes of the rows before its log.horizon"
    if not leak and model.uses_answers and is_sorted_by_label(log):
        leak = f"the row order determines the labels: {log.name} is sorted by `correct`"
        remedy = "Sort the rows by time"
    if not (leak or is_in_sample):
        leak = find_input_leak(model, log, scored, probability)
        remedy = "Remove that input, since the models compute their own cross-fitted statistics"
    return leak, remedy, hindsight


def _iter_notes(
    result: Result, seen_count: int, leak: str | None, correct: np.ndarray, had_answers: bool
) -> Iterator[str]:
    if leak:
        yield f"in-sample: {leak}"
    if seen_count:
        yield f"in-sample: the model was fitted on {seen_count:,} of these answers"
    elif result.in_sample and not leak:
        yield "in-sample: the model was fitted on answers to questions that are held out"
    elif result.unverified:
        yield (
            f"unverified: {result.unverified:,} of these answers may have been fitted on, since "
            "the same students gave the same answers in training, or the model was saved with "
            "seen=False, and nothing shows that these are new. "
            + " ".join(hint.render() for hint in OVERLAP_HINTS)
        )
    if result.hindsight:
        yield (
            f"with hindsight: the model reads {', '.join(result.hindsight)}, known only after the "
            "answer, so this score would not hold for live predictions"
        )
    if result.auc is None:
        yield f"all the scored answers are {'right' if correct[0] else 'wrong'}, so there is no AUC"
    questions, skills = result.unseen["questions"], result.unseen["skills"]
    if not had_answers:
        yield "the model was fitted on no answers, so it does not know which questions are hard"
    elif questions or skills:
        yield (
            f"{format_count(questions, 'question')} and {format_count(skills, 'skill')} had no "
            "training answers"
        )


def _compute_breakdown(
    name: str, values: np.ndarray, correct: np.ndarray, probability: np.ndarray
) -> list[dict[str, object]]:
    group = np.searchsorted(list(_GROUPS[name].values()), values, "right") - 1
    return [
        {
            name: label,
            "count": int(rows.sum()),
            "auc": metrics.auc(correct[rows], probability[rows]),
            "log_loss": metrics.log_loss(correct[rows], probability[rows]),
        }
        for index, label in enumerate(_GROUPS[name])
        if (rows := group == index).any()
    ]
