"""Explanation of one prediction, by leaving out each earlier answer in turn."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from graphkt.data import Ids
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.online.batching import MAX_BATCH_ROWS, TraceRequest, build_log, compute_probabilities
from graphkt.online.engine import OnlineEngine, group_by_step
from graphkt.online.mastery_state import MasteryState
from graphkt.online.prefixes import (
    build_sequences,
    iter_prefix_states,
    select_labelled_rows,
    trace_rows,
)
from graphkt.online.rows import Row
from graphkt.online.state import LearnerState
from graphkt.online.steps import convert_to_rows
from graphkt.utils.logging import format_count
from graphkt.utils.threads import handle_cpu_contention

_MAX_SINGLE_PASS_ROWS = MAX_BATCH_ROWS
_MAX_BATCH_HISTORIES = 32
_ROUNDING_TOLERANCE = 1e-5
_MISMATCH_TOLERANCE = 5e-3  # on a GPU, a batch and a single learner may differ by this much


@dataclass(frozen=True)
class _LeaveOneOut:
    """Predictions of `query` after the rows of `history` before `stop`.

    Each method returns one probability for leaving out each row from `first` to `stop`. So the last
    is the one without any omission.
    """

    engine: OnlineEngine
    state: LearnerState  # for its descriptions of new questions
    query: Row
    history: Log
    first: int
    stop: int

    def predict_in_one_pass(self) -> np.ndarray:
        """Trace one log, whose students are the histories, each followed by the query."""
        rows = convert_to_rows(self.history)[: self.stop]
        blanks: Row = dict.fromkeys(self.history.columns, np.nan)
        rows.append(blanks | self.query)
        request = TraceRequest(self.state, {}, rows)
        log = build_log([request], frozenset(["correct"]).union(*rows))
        log.columns["step"] = np.append(self.history.step_start[: self.stop], self.stop)
        indices = np.arange(self.stop + 1)
        sequences = [np.delete(indices, omitted) for omitted in range(self.first, self.stop)]
        log = build_sequences(log, [*sequences, indices])
        items = self.engine.index_questions(log.catalog, self.state)
        with handle_cpu_contention():
            probabilities, _ = self.engine.fit.model.trace(log, items, None)
        return np.asarray(probabilities)[log.offsets[1:] - 1]

    def predict_from_prefixes(self, history_state: LearnerState) -> np.ndarray:
        """Trace batches of histories as learners, from the state after their common prefix.

        `history_state` describes the new questions of `history`.
        """
        fit, history = self.engine.fit, self.history
        items = self.engine.index_questions(history.catalog, history_state)
        indices = np.arange(self.first, self.stop + 1)
        batch_size = int(np.clip(MAX_BATCH_ROWS // len(indices), 1, _MAX_BATCH_HISTORIES))
        batches = np.split(indices, range(batch_size, len(indices), batch_size))
        lengths = np.append(history.step_start, len(history))[indices[::batch_size]]
        starts = iter_prefix_states(fit, history, items, lengths)
        probabilities = []
        for batch, length, start in zip(batches, lengths, starts, strict=True):
            suffix = np.arange(length, self.stop)
            ends = trace_rows(fit, history, items, start, [suffix[suffix != i] for i in batch])
            requests = [TraceRequest(self.state, end, [self.query]) for end in ends]
            probabilities += compute_probabilities(fit, requests)
        return np.concatenate(probabilities)


def explain_prediction(
    engine: OnlineEngine,
    state: LearnerState,
    query: Row,
    step: str | None,
    log: Log,
    max_answers: int | None,
) -> pd.DataFrame:
    """Implement `Learner.explain_prediction`."""
    (query_state,), ((probability,),) = engine.predict([state], [[query]], step)
    student = state.student or log.students.names[0]
    if not state.num_answers and student not in log.students:
        return _build_table(Log.unanswered(log.catalog), np.array([probability]), probability)
    history = replace(select_labelled_rows(log, student), students=Ids([state.student]))
    _validate_answers(engine, state, history)
    ((open_step, _),) = group_by_step(state, [query], step)
    stop = len(history) - (len(state.step_rows) if open_step else 0)
    row_count = min(len(history), max_answers or len(history))
    first = min(len(history) - row_count, stop)
    leave_one_out = _LeaveOneOut(engine, query_state, query, history, first, stop)
    predicted = np.array([np.inf])
    if (stop - first + 1) * (stop + 1) <= _MAX_SINGLE_PASS_ROWS:
        # A batch is faster, but a model may reject or read differently a column that a learner's
        # call omits. So its result counts only if it reproduces the learner's probability.
        with suppress(DataError):
            predicted = leave_one_out.predict_in_one_pass()
    if not abs(predicted[-1] - probability) <= _ROUNDING_TOLERANCE:
        predicted = leave_one_out.predict_from_prefixes(state)
    if abs(predicted[-1] - probability) > _MISMATCH_TOLERANCE:
        raise DataError(
            f"history gives the probability {predicted[-1]:.3f}, but this learner "
            f"{probability:.3f}, so it is not what the learner observed. Pass the same answers in "
            "the same order, with their timestamps, steps and further columns."
        )
    # The answers of the query's own step have no effect.
    predicted = np.pad(predicted, (0, row_count + 1 - len(predicted)), "edge")
    return _build_table(history, predicted, probability)


def _validate_answers(engine: OnlineEngine, state: LearnerState, history: Log) -> None:
    """Raise `DataError` unless `history` has the answer count and last outcomes of `state`."""
    if len(history) != state.num_answers:
        raise DataError(
            f"history has {format_count(len(history), 'answer')} of this student, but the learner "
            f"has counted {state.num_answers:,}. Pass exactly those, or explain with "
            "model.learner(student, history)."
        )
    (mastery,) = MasteryState.from_log(history, engine.index_questions(history.catalog, state))
    for question, outcome in mastery.last_outcomes.items():
        if state.mastery.last_outcomes.get(question) != outcome:
            raise DataError(
                f"history is not this learner's: they differ in the last answer to question "
                f"{question!r}"
            )


def _build_table(history: Log, predicted: np.ndarray, probability: float) -> pd.DataFrame:
    """`predicted` has the probabilities without each of the last rows, and then with all rows."""
    without = predicted[:-1].astype(np.float64)
    rows = np.arange(len(history) - len(without), len(history))
    columns = {
        "question": pd.Index(history.catalog.questions[history.question[rows]], dtype=str),
        "correct": history.correct[rows].astype(np.int64),
        "effect": without - float(predicted[-1]),
        "probability_without": without,
    }
    table = pd.DataFrame(columns, pd.Index(rows, name="position"))
    table.attrs["probability"] = float(probability)
    return table
