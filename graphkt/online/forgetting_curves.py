"""A learner's predictions as functions of time, and the due dates that follow from them."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import logit

from graphkt.base.predictor import PinnedFit
from graphkt.data.answers import MIN_EPOCH_SECONDS, SECONDS_PER_DAY
from graphkt.errors import DataError
from graphkt.online import batching
from graphkt.online.rows import Row
from graphkt.online.state import LearnerState
from graphkt.solvers.irt.skill_filter import AFTER_WRONG
from graphkt.solvers.roots import find_falling_roots
from graphkt.tutoring.mastery import convert_to_dates
from graphkt.tutoring.reviews import ReviewPolicy

MIN_DELAY = 601.0  # seconds after the last answer: its session has ended, and curves are monotone
MAX_DELAY = 3650.0 * SECONDS_PER_DAY
_BEFORE_ANY_ANSWER = -1e10  # a timestamp; models clip a negative delay to 0
_LOGIT_TOLERANCE = 2e-4
_ROUNDING_ERROR = 1e-5  # relative, of a probability in two batches
_EPSILON = 1e-9  # keeps logits finite


class ForgettingCurves:
    """The predictions of `questions` after all the answers of `state`, if no more are given.

    `indices` are positions in `questions`. `state` must have its `trace_state`.
    """

    def __init__(self, fit: PinnedFit, state: LearnerState, questions: Sequence[str]) -> None:
        self._fit = fit
        self._state = state
        self.questions = np.array(questions, object)
        self.last_time = state.last_time

    def predict_at(self, indices: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
        """Return the probabilities at the timestamps `seconds`, which are not validated."""
        assert self._state.trace_state is not None
        pairs = zip(self.questions[indices], np.full(len(indices), seconds).tolist(), strict=True)
        rows: list[Row] = [{"question": question, "timestamp": time} for question, time in pairs]
        size = batching.MAX_BATCH_ROWS
        requests = [
            batching.TraceRequest(self._state, self._state.trace_state, rows[start : start + size])
            for start in range(0, len(rows), size)
        ]
        return np.concatenate([np.zeros(0), *batching.compute_probabilities(self._fit, requests)])

    def predict_all(self, seconds: float | None) -> np.ndarray:
        """Return every probability at the timestamp `seconds`, or else at the last answer's."""
        now = self.last_time if seconds is None else seconds
        return self.predict_at(np.arange(len(self.questions)), now)

    def select_reviews(
        self, policy: ReviewPolicy, seconds: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the questions to review at the timestamp `seconds`, and their
        probabilities, the lowest first. All `questions` must be answered."""
        now = self.last_time if seconds is None else seconds
        probabilities = self.predict_all(now)
        indices = np.flatnonzero(probabilities < policy.retention)
        initial = self.predict_at(indices, _BEFORE_ANY_ANSWER)
        outcomes = self._state.mastery.last_outcomes
        is_missed = np.array([outcomes[q] == AFTER_WRONG for q in self.questions[indices]], bool)
        cutoffs = now - policy.compute_cooldowns(initial, is_missed)
        is_due = cutoffs >= self.last_time
        # States have no times by question. One answered since its cutoff has no delay at it.
        is_unknown = ~is_due & np.isfinite(cutoffs)
        earlier = self.predict_at(indices[is_unknown], cutoffs[is_unknown])
        is_due[is_unknown] = ~np.isclose(earlier, initial[is_unknown], _ROUNDING_ERROR, atol=0)
        indices = indices[is_due]
        indices = indices[np.argsort(probabilities[indices], kind="stable")]
        return indices, probabilities[indices]

    def solve_delays(self, retention: float) -> np.ndarray:
        """Return, by question, the whole seconds from the last answer until its probability is
        just under `retention`: 0 if it is so at `MIN_DELAY`, and NaN if not at `MAX_DELAY`."""
        target = logit(retention) - 2 * _LOGIT_TOLERANCE

        def compute_margins(indices: np.ndarray, log_delays: np.ndarray) -> np.ndarray:
            probabilities = self.predict_at(indices, self.last_time + np.exp(log_delays))
            return logit(probabilities.clip(_EPSILON, 1 - _EPSILON)) - target  # type: ignore[no-any-return]

        bounds = math.log(MIN_DELAY), math.log(MAX_DELAY)
        roots = find_falling_roots(compute_margins, len(self.questions), bounds, _LOGIT_TOLERANCE)
        return np.where(roots == np.inf, np.nan, np.ceil(np.exp(roots)))

    def convert_to_timestamps(self, delays: np.ndarray) -> np.ndarray:
        """Return the times `delays` after the last answer: dates, or seconds for relative times."""
        seconds = self.last_time + delays
        return seconds if self.last_time <= MIN_EPOCH_SECONDS else convert_to_dates(seconds)

    def build_due_table(self, retention: float, seconds: float | None) -> pd.DataFrame:
        """Implement `Learner.get_due_dates`, with its timestamp in `seconds`."""
        columns = {
            "probability": self.predict_all(seconds),
            "due": self.convert_to_timestamps(self.solve_delays(retention)),
        }
        table = pd.DataFrame(columns, pd.Index(self.questions.tolist(), str, name="question"))
        return table.sort_values(["probability", "due"])


def require_forgetting_curves(fit: PinnedFit, state: LearnerState) -> None:
    """Raise `DataError` unless the model has forgetting curves, and any answers have timestamps."""
    name = type(fit.model).__name__
    if not fit.model.has_forgetting_curves:
        raise DataError(
            "due dates need a model whose predictions fall with time, such as GraphKT or "
            f"LogisticKT. Those of {name} ignore time, or can rise with it."
        )
    if not fit.has_forgetting_curves:
        raise DataError(
            f"this {name} has no forgetting curves: it comes from a file of format 6 or earlier, "
            'or was fitted without timestamps, or with "time" or "forgetting" in without. Refit '
            "it on a log with timestamps; a partial fit is not enough."
        )
    if state.num_answers and math.isnan(state.last_time):
        owner = f"student {state.student!r}" if state.student else "this learner"
        raise DataError(
            f"due dates need timestamps, and no answer of {owner} has one. Pass timestamp= to "
            "observe, or a history with timestamps."
        )
