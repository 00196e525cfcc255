"""Evaluation protocols: which answers are scored, and which history their predictions may read."""

from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from graphkt.base.predictor import PinnedFit
from graphkt.evaluation.windows import (
    PredictionWindows,
    get_max_replay_length,
    predict_from_histories,
    predict_from_states,
)
from graphkt.log import Log
from graphkt.model import Model
from graphkt.utils import ragged

ProtocolName = Literal["pykt"]
PYKT_HISTORY = 199  # its windows hold 200 answers, of which the last is predicted
# pyKT moves the window at each answer. Moving it this many at a time is as many times cheaper.
_STRIDE = 20
_SPLIT_DESCRIPTIONS = {"time": "each student's latest answers", "date": "after a date"}


@dataclass(frozen=True)
class EvaluationProtocol:
    """The keywords `protocol`, `ahead` and `first_attempts` of `evaluate` and `compare`."""

    name: ProtocolName | None = None
    ahead: int = 1
    first_attempts: bool = False

    def describe(self, log: Log) -> str:
        """Return a description of the protocol and of how `log` was held out."""
        distance = "next step" if self.ahead == 1 else f"1 to {self.ahead} steps ahead, blind"
        is_split = log.history.any() or log.split_by == "date"
        parts = [
            "blind to all scored answers" if log.blind else distance,
            self.name and f"at most {PYKT_HISTORY} answers of history as in pyKT",
            _SPLIT_DESCRIPTIONS.get(log.split_by) if is_split else None,
            "questions held out" if log.held_questions else None,
            "first attempts only" if self.first_attempts else None,
        ]
        return ", ".join(filter(None, parts))

    def get_scored_mask(self, log: Log, skip_first: bool = True) -> np.ndarray:
        """Return the mask of the rows of `log` that a score covers."""
        is_scored = log.scored(skip_first)
        if not self.first_attempts:
            return is_scored
        pairs = log.student.astype(np.int64) * log.num_questions + log.question
        is_first = np.zeros_like(is_scored)
        is_first[np.unique(pairs, return_index=True)[1]] = True
        return is_scored & is_first

    def predict_scored(self, model: Model, log: Log, is_scored: np.ndarray) -> np.ndarray:
        """Return the probabilities of the rows of `log` in the mask `is_scored`."""
        if self.name is None and self.ahead == 1:
            return model.probabilities(log)[is_scored]
        fit = PinnedFit(model)
        windows = self._build_windows(log, is_scored)
        max_length = get_max_replay_length(fit) if self.name is None else PYKT_HISTORY
        has_long_history = windows.horizon - windows.history_start > max_length
        probabilities = np.full(len(is_scored), np.nan)
        for rows, predicted in chain(
            predict_from_histories(fit, log, windows.take(~has_long_history), blind=self.ahead > 1),
            predict_from_states(fit, log, windows.take(has_long_history)),
        ):
            probabilities[rows] = predicted
        return probabilities[is_scored]

    def _build_windows(self, log: Log, is_scored: np.ndarray) -> PredictionWindows:
        rows = np.flatnonzero(log.is_target)
        student, horizon = log.student[rows], self._compute_horizons(log, rows)
        history_lengths = horizon - log.offsets[student]
        strides = np.maximum(history_lengths - PYKT_HISTORY + _STRIDE - 1, 0) // _STRIDE
        window_keys = horizon if self.ahead > 1 else strides
        first = np.flatnonzero(ragged.mark_run_starts(student, window_keys))
        last = np.append(first[1:], len(rows)) - 1
        is_needed = np.logical_or.reduceat(is_scored[rows], first)
        first, last = first[is_needed], last[is_needed]
        starts = log.offsets[student[first]]
        if self.name == "pykt":
            starts = np.maximum(starts, horizon[last] - PYKT_HISTORY)
            starts = np.searchsorted(log.step_start, starts)  # a step is never split
        return PredictionWindows(student[first], starts, horizon[last], rows[first], rows[last] + 1)

    def _compute_horizons(self, log: Log, rows: np.ndarray) -> np.ndarray:
        """Return, for each of `rows`, the first row that its prediction may not read."""
        student, horizon = log.student[rows], log.horizon[rows]
        step = np.cumsum(ragged.mark_run_starts(student, horizon))
        step -= step[ragged.find_run_starts(ragged.mark_run_starts(student))]
        return horizon[ragged.find_run_starts(ragged.mark_run_starts(student, step // self.ahead))]


NEXT_STEP = EvaluationProtocol()
