"""One student's history, and a model's states and predictions after prefixes of it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from graphkt.base.predictor import PinnedFit
from graphkt.data import Ids, IndexedQuestions
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.online.batching import MAX_BATCH_ROWS
from graphkt.online.replay import drop_unanswered_questions
from graphkt.utils.threads import handle_cpu_contention

_MAX_BATCH_STATES = 128


def select_labelled_rows(log: Log, student: str) -> Log:
    """Return the rows of `student` that a learner counts: the labelled ones, history included."""
    history = log.select(student).with_history()
    return drop_unanswered_questions(history.take(np.arange(1), history.labelled_stops))


def build_sequences(history: Log, rows: list[np.ndarray]) -> Log:
    """Return a log that repeats the one student of `history`, once for each array of `rows`."""
    zeros = np.zeros(len(rows), np.int64)
    return history.select_rows(zeros, np.array(list(map(len, rows))), np.concatenate(rows), zeros)


def trace_rows(
    fit: PinnedFit, history: Log, items: IndexedQuestions, start: State, rows: list[np.ndarray]
) -> list[State]:
    """Return the state after each array of `rows` of `history`, from `start`, in one pass."""
    states: Iterator[State] = iter(())
    if nonempty := [indices for indices in rows if len(indices)]:
        log = build_sequences(history, nonempty)
        with handle_cpu_contention():
            _, states = fit.trace_batch(log, items, [start] * len(nonempty))
    return [next(states) if len(indices) else start for indices in rows]


def iter_prefix_states(
    fit: PinnedFit, history: Log, items: IndexedQuestions, lengths: Iterable[int]
) -> Iterator[State]:
    """Yield the state after the first rows of `history`, for each of the ascending `lengths`."""
    step_start = np.append(history.step_start, len(history))
    state: State = {}
    position = 0
    for length in lengths:
        # The rows of a step must be traced together, so only whole steps are carried forward.
        (state,) = trace_rows(fit, history, items, state, [np.arange(position, step_start[length])])
        position = step_start[length]
        yield from trace_rows(fit, history, items, state, [np.arange(position, length)])


def predict_after_prefixes(
    fit: PinnedFit, history: Log, lengths: np.ndarray, questions: np.ndarray
) -> np.ndarray:
    """Return `[lengths, questions]`: a learner's predictions after each prefix of `history`.

    `lengths` ascend, and `questions` are indices in the fitted catalog.
    """
    catalog = fit.model.catalog_.take(questions)
    query_items = fit.questions.index_questions(catalog)
    items = fit.questions.index_questions(history.catalog)
    states = iter_prefix_states(fit, history, items, lengths)
    batch_size = int(np.clip(MAX_BATCH_ROWS // len(questions), 1, _MAX_BATCH_STATES))
    probabilities = []
    for first in range(0, len(lengths), batch_size):
        starts = [next(states) for _ in lengths[first : first + batch_size]]
        question = np.tile(np.arange(len(questions), dtype=np.int32), len(starts))
        offsets = np.arange(len(starts) + 1) * len(questions)
        students, labels = Ids(history.students.names * len(starts)), np.zeros_like(question, "i1")
        query = Log.from_single_steps(students, catalog, offsets, question, correct=labels)
        with handle_cpu_contention():
            probabilities.append(
                fit.trace_batch(replace(query, blind=True), query_items, starts)[0]
            )
    return np.concatenate(probabilities).reshape(len(lengths), len(questions))
