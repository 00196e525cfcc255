"""Construction of learners' states from the answers in a log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from graphkt.base.predictor import PinnedFit
from graphkt.data import IndexedQuestions
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.online import steps
from graphkt.online.answer_ids import AnswerIdSet
from graphkt.online.batching import MAX_BATCH_ROWS
from graphkt.online.mastery_state import MasteryState
from graphkt.online.question_checksums import compute_checksums
from graphkt.online.rows import DESCRIPTION_KEYS
from graphkt.online.state import LearnerState
from graphkt.online.timestamps import get_seconds
from graphkt.utils.threads import handle_cpu_contention


def replay_history(
    fit: PinnedFit, history: Log, student: str | None = None
) -> Iterator[LearnerState]:
    """Yield the state of each student of `history`, or of `student`, after their labelled rows."""
    has_time_of_day = steps.contains_time_of_day(history)  # of the whole log, as in `read_log`
    if student is not None:
        history = history.select(student)
    has_labels = history.labelled_stops > history.offsets[:-1]
    yield from map(LearnerState, history.students[np.flatnonzero(~has_labels)])
    if has_labels.any():
        students = np.flatnonzero(has_labels)
        labelled = history.take(students, history.labelled_stops[students])
        if len(labelled.question) < labelled.num_questions:
            labelled = drop_unanswered_questions(labelled)
        items = fit.questions.index_questions(labelled.catalog)
        for block in labelled.iter_blocks(MAX_BATCH_ROWS):
            yield from _replay_block(fit, block, items, has_time_of_day)


def drop_unanswered_questions(log: Log) -> Log:
    """Indexing a whole catalog takes longer than replaying a short history."""
    answered, question = np.unique(log.question, return_inverse=True)
    return replace(log, catalog=log.catalog.take(answered), question=question.astype(np.int32))


def _replay_block(
    fit: PinnedFit, history: Log, items: IndexedQuestions, has_time_of_day: bool
) -> Iterator[LearnerState]:
    log = history.with_history()
    last_times = np.full(log.num_students, np.nan)
    if log.times is not None:
        last_times = np.fmax.reduceat(log.times, log.offsets[:-1])
    new_indices = np.unique(log.question[items.known[log.question] < 0])
    new_ids = log.catalog.questions[new_indices]
    descriptions = dict(zip(new_ids, map(log.catalog.describe_question, new_indices), strict=True))
    checksums = compute_checksums(fit.questions, new_ids, descriptions, log.catalog)
    for state, answer_count, last_time, answer_ids, mastery in zip(
        _trace_histories(fit, log, items, has_time_of_day),
        np.diff(log.offsets).tolist(),
        last_times.tolist(),
        AnswerIdSet.from_log(history),
        MasteryState.from_log(log, items),
        strict=True,
    ):
        state = state._replace(
            num_answers=answer_count, last_time=last_time, answer_ids=answer_ids, mastery=mastery
        )
        answered = mastery.last_outcomes if descriptions else ()
        if selected := {q: descriptions[q] for q in answered if q in descriptions}:
            selected_checksums = {q: checksums[q] for q in selected if q in checksums}
            state = state._replace(descriptions=selected, checksums=selected_checksums)
            if log.catalog.attributes.keys() - DESCRIPTION_KEYS:
                catalog = log.catalog.take(log.catalog.questions.find(selected))
                state = state._replace(attribute_catalog=catalog)
        yield state


def _trace_histories(
    fit: PinnedFit, log: Log, items: IndexedQuestions, has_time_of_day: bool
) -> Iterator[LearnerState]:
    """Yield each student's trace state. With `has_time_of_day`, the last step stays open for
    further answers at its timestamp."""

    def trace_states(part: Log, starts: Sequence[State] | None = None) -> Iterator[State]:
        if not part.num_students:
            return iter(())
        with handle_cpu_contention():
            return fit.trace_batch(part, items, starts or [{}] * part.num_students)[1]

    if not has_time_of_day:
        for student, trace_state in zip(log.students, trace_states(log), strict=True):
            yield LearnerState(student, trace_state=trace_state)
        return
    prefixes, last_steps = steps.drop_last_steps(log), steps.take_last_steps(log)
    by_student = dict(zip(prefixes.students, trace_states(prefixes), strict=True))
    starts = [by_student.get(student, {}) for student in log.students]
    rows, spans = steps.convert_to_rows(last_steps), pairwise(last_steps.offsets.tolist())
    for student, before_step, trace_state, (start, stop) in zip(
        log.students, starts, trace_states(last_steps, starts), spans, strict=True
    ):
        state = LearnerState(student, has_time_of_day=True, trace_state=trace_state)
        if step := steps.get_timestamp_step(get_seconds(rows[stop - 1]), has_time_of_day=True):
            step_rows = tuple(rows[start:stop])
            state = state._replace(step=step, step_rows=step_rows, before_step=before_step)
        yield state
