"""A student's study sessions and usual pace, as they are known before each answer."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphkt.features.student_sums import States
from graphkt.log import Log
from graphkt.utils.jit import compiled

# Learner states store these columns, so the order is fixed.
_LAST_TIME, _SESSION_START, _SESSION_LENGTH, _PACE, _PACE_COUNT, _SCORE, _SCORE_COUNT = range(7)
_INITIAL_STATE = np.array([np.nan, np.nan, 0, 0, 0, 0, 0])
_MAX_MEAN_COUNT = 300  # a running mean follows about this many of the latest values
_MAX_DEVIATION = 1.5
_GRADE_SCALE = 3.0  # so that Anki's Hard and Easy are -1 and 1 for a user of Good


class Clock(NamedTuple):
    """One element per row. Times are in seconds, and NaN before the student's first timestamp."""

    time: np.ndarray  # a row without a timestamp has the one before it
    # The time for which the row is predicted. A timestamp may mark the end of an answer, so within
    # a session this is the time of the last answer, which cannot leak the response time.
    query_time: np.ndarray
    session_start: np.ndarray  # infinite if the row opens a session
    session_length: np.ndarray  # the number of earlier answers in the session
    # Known only after the answer. Each is 0 for a wrong answer, and otherwise the deviation from
    # the student's earlier correct answers, whatever the unit.
    grade: np.ndarray
    slowness: np.ndarray


def compute_clock(
    log: Log, scores: np.ndarray, response_times: np.ndarray, session_seconds: float, states: States
) -> tuple[Clock, Iterator[np.ndarray]]:
    """Return the clock of `log`, and each student's next state. A gap of more than
    `session_seconds` ends a session."""
    if states is None:
        student_states = np.tile(_INITIAL_STATE, (log.num_students, 1))
    else:
        student_states = np.array([state.get("clock", _INITIAL_STATE) for state in states])
    times = np.full(len(log.question), np.nan) if log.times is None else log.times
    inputs = np.array([times, log.correct, scores, response_times], float)
    bounds = log.offsets.astype(np.int64), log.horizon.astype(np.int64)
    columns = _scan_rows(*bounds, inputs, session_seconds, student_states)
    return Clock(*columns), map(np.copy, student_states)


@compiled(error_model="numpy")
def _update_mean(state: np.ndarray, column: int, value: float) -> float:
    """Add `value` to the running mean in `column`, and return the previous mean."""
    previous_mean = state[column] if state[column + 1] else value
    state[column + 1] = min(state[column + 1] + 1, _MAX_MEAN_COUNT)
    state[column] = previous_mean + (value - previous_mean) / state[column + 1]
    return float(previous_mean)


@compiled(error_model="numpy")
def _scan_rows(
    offsets: np.ndarray,
    horizon: np.ndarray,
    inputs: np.ndarray,
    session_seconds: float,
    states: np.ndarray,
) -> np.ndarray:
    """Return the fields of `Clock`, `[fields, rows]`, and update `states` in place."""
    times, correct, scores, response_times = inputs[0], inputs[1], inputs[2], inputs[3]
    out = np.zeros((6, len(times)))
    time, query_time, session_start, session_length = out[0], out[1], out[2], out[3]
    grade, slowness = out[4], out[5]
    for student in range(len(offsets) - 1):
        state, next_row, stop = states[student], offsets[student], offsets[student + 1]
        for row in range(next_row, stop + 1):
            while next_row < (horizon[row] if row < stop else stop):
                if not math.isnan(times[next_row]):
                    if not times[next_row] - state[_LAST_TIME] <= session_seconds:
                        state[_SESSION_START], state[_SESSION_LENGTH] = times[next_row], 0
                    state[_LAST_TIME] = times[next_row]
                state[_SESSION_LENGTH] += 1
                time[next_row] = state[_LAST_TIME]
                is_counted = correct[next_row] > 0 and not math.isnan(time[next_row])
                if is_counted and 0 < scores[next_row] < np.inf:
                    ratio = scores[next_row] / _update_mean(state, _SCORE, scores[next_row])
                    deviation = _GRADE_SCALE * (ratio - 1)
                    grade[next_row] = min(max(deviation, -_MAX_DEVIATION), _MAX_DEVIATION)
                if is_counted and 0 < response_times[next_row] < np.inf:
                    pace = math.log(response_times[next_row])
                    deviation = pace - _update_mean(state, _PACE, pace)
                    slowness[next_row] = min(max(deviation, -_MAX_DEVIATION), _MAX_DEVIATION)
                next_row += 1
            if row == stop:
                break
            last_time = state[_LAST_TIME]
            if times[row] - last_time > session_seconds:
                query_time[row], session_start[row] = times[row] - session_seconds, np.inf
            elif math.isnan(last_time):
                query_time[row] = session_start[row] = np.nan
            else:
                query_time[row] = times[row] if times[row] < last_time else last_time
                session_start[row] = state[_SESSION_START]
                session_length[row] = state[_SESSION_LENGTH]
    return out
