"""The delay features: the only ones that depend on when a question is asked.

None is negative, and none falls as the delay grows. A model that subtracts them with non-negative
weights therefore predicts a curve that cannot rise.
"""

import numpy as np

from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.features.dense import history
from graphkt.solvers.recall import MIN_REVIEW_SECONDS

PREFIX = "delay:"
# Each scope's log time since its last answer is split at these delays, into ramps whose weighted
# sum approximates any rising function. Stored models depend on them.
_KNOTS = {"hours": 0.0, "days": MIN_REVIEW_SECONDS, "weeks": 3.0 * SECONDS_PER_DAY}
_SCOPES = ("all", "skills", "nearest ids", "question")
_LOSS_KNOTS = {"early": 0.0, "late": 3.0}  # of the logit that the question's memory has lost
_MINUTE_SCALE = 20.0  # seconds
NAMES = (
    *(f"{PREFIX} {scope}, {unit}" for scope in _SCOPES for unit in _KNOTS),
    *(f"{PREFIX} memory, {stage} loss" for stage in _LOSS_KNOTS),
    f"{PREFIX} question, minutes",
)
TIME_COLUMNS = [history.NAMES.index(f"{scope}: log time since") for scope in history.SCOPES]
_SCOPE_COLUMNS = [TIME_COLUMNS[history.SCOPES.index(scope)] for scope in _SCOPES]


def compute_delay_features(
    summaries: np.ndarray, logit_loss: np.ndarray, session_seconds: float
) -> np.ndarray:
    """Return `[rows, NAMES]` from the history's `summaries` and the memory's `logit_loss`."""
    log_times = summaries[:, _SCOPE_COLUMNS]
    time_knots = np.log1p(np.array([*_KNOTS.values()]) / session_seconds)
    question_seconds = session_seconds * np.minimum(np.expm1(log_times[:, -1:]), 1)
    parts = (
        _split_into_ramps(log_times, time_knots),
        _split_into_ramps(logit_loss[:, None], np.array([*_LOSS_KNOTS.values()])),
        np.log1p(question_seconds / _MINUTE_SCALE),
    )
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _split_into_ramps(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return `[rows, columns × knots]`: the part of each value from a knot to the next."""
    widths = np.append(knots[1:], np.inf) - knots
    ramps = np.minimum(np.maximum(values[:, :, None] - knots, 0), widths)
    return ramps.reshape(len(values), -1)  # type: ignore[no-any-return]
