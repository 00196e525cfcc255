"""Prediction of windows of students' answers, each from the history that it may read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphkt.base.predictor import BLOCK_ROWS, PinnedFit
from graphkt.data.answers import UNKNOWN
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.utils import ragged
from graphkt.utils.built_in import is_built_in
from graphkt.utils.threads import handle_cpu_contention

# In answers. After a longer history, it is cheaper to continue from a state than to replay it.
_MAX_REPLAY_WITH_BATCHED_TRACE = 50
_MAX_REPLAY_WITHOUT_BATCHED_TRACE = 10_000

Predictions = Iterator[tuple[np.ndarray, np.ndarray]]  # rows of the log, and their probabilities


class PredictionWindows(NamedTuple):
    """The rows `start:stop` are predicted, and may read `history_start:horizon`. In row order."""

    student: np.ndarray
    history_start: np.ndarray
    horizon: np.ndarray  # of the last row
    start: np.ndarray
    stop: np.ndarray

    def take(self, selection: np.ndarray) -> "PredictionWindows":
        return PredictionWindows(*(column[selection] for column in self))


def get_max_replay_length(fit: PinnedFit) -> float:
    """Return the history length above which to use `predict_from_states`."""
    if not is_built_in(type(fit.model).trace):
        return np.inf  # a user's model can be scored before it implements states
    if fit.has_batched_trace:
        return _MAX_REPLAY_WITH_BATCHED_TRACE
    return _MAX_REPLAY_WITHOUT_BATCHED_TRACE


def predict_from_histories(
    fit: PinnedFit, log: Log, windows: PredictionWindows, blind: bool
) -> Predictions:
    """Predict each of `windows` as a sequence of its own, which repeats its history. With `blind`,
    the labels inside the windows are hidden."""
    for block in map(windows.take, _split_into_blocks(windows.stop - windows.history_start)):
        offsets, rows = ragged.concatenate_ranges(block.history_start, block.stop)
        history_lengths = block.start - block.history_start
        sequences = log.select_rows(block.student, np.diff(offsets), rows, history_lengths)
        is_target = sequences.is_target
        probabilities = fit.model.probabilities(_mask_labels(sequences) if blind else sequences)
        yield rows[is_target], probabilities[is_target]


def predict_from_states(fit: PinnedFit, log: Log, windows: PredictionWindows) -> Predictions:
    """Predict blind `windows` after whole histories. As in a learner, each answer updates a state
    only once."""
    is_first = ragged.mark_run_starts(windows.student)
    traced_stops = np.where(is_first, windows.history_start, np.roll(windows.horizon, 1))
    starts = np.flatnonzero(is_first)
    stops = np.append(starts[1:], len(traced_stops))
    items = fit.questions.index_questions(log.catalog)
    log = log.with_history()
    for students in _split_into_blocks(np.diff(log.offsets)[windows.student[starts]]):
        states: dict[int, State] = {}
        for position in range((stops - starts)[students].max()):
            indices = starts[students] + position
            indices = indices[indices < stops[students]]
            current = windows.take(indices)
            offsets, rows = ragged.concatenate_ranges(traced_stops[indices], current.horizon)
            answers = log.select_rows(
                current.student, np.diff(offsets), rows, np.zeros_like(indices)
            )
            offsets, rows = ragged.concatenate_ranges(current.start, current.stop)
            columns = {name: column[rows] for name, column in log.columns.items()}
            query = Log.from_single_steps(
                answers.students, log.catalog, offsets, log.question[rows], columns
            )
            with handle_cpu_contention():
                initial_states = [states.get(student, {}) for student in current.student]
                _, next_states = fit.trace_batch(answers, items, initial_states)
                states = dict(zip(current.student, next_states, strict=True))
                probabilities, _ = fit.trace_batch(query, items, [*states.values()])
            yield rows, probabilities


def _split_into_blocks(lengths: np.ndarray) -> list[np.ndarray]:
    """Split the indices of `lengths` into blocks of about `BLOCK_ROWS` rows, since the total may
    be many times the length of the log."""
    block = (np.cumsum(lengths) - lengths) // BLOCK_ROWS
    return np.split(np.arange(len(lengths)), np.flatnonzero(ragged.mark_run_starts(block)))[1:]


def _mask_labels(log: Log) -> Log:
    """Hide the target rows' labels, even from a model that ignores `horizon`."""
    return replace(log, correct=np.where(log.is_target, np.int8(UNKNOWN), log.correct), blind=True)
