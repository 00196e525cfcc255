"""Each student's sums by key, within trailing time windows."""

from dataclasses import dataclass

import numpy as np

from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.features.dense.history import CONSTANTS
from graphkt.features.student_sums import Keys
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.utils import ragged

RecentAnswers = tuple[np.ndarray, np.ndarray, np.ndarray]  # their keys, times and values
_HOUR = 3600
_INITIAL_TIME = -1e15  # the time before a student's first timestamp


@storable(
    "Windows",
    1,
    "seconds most_answers sitting_seconds",
    most_answers="max_answers",
    sitting_seconds="session_seconds",
)
@dataclass(frozen=True)
class TimeWindows:
    """Nested time windows. An answer whose age equals a window's length is outside it.

    Attributes:
        max_answers: The maximum number of a key's latest answers in a window. It bounds a state.
        session_seconds: Within this time of the last visible answer, the windows end at that
            answer. A timestamp may mark the end of an answer, and would leak its response time.
    """

    seconds: tuple[int, ...] = (_HOUR, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, 30 * SECONDS_PER_DAY)
    max_answers: int = 250
    session_seconds: float = CONSTANTS.session_seconds

    def compute_sums(
        self, log: Log, keys: Keys, values: np.ndarray, recent: RecentAnswers | None = None
    ) -> tuple[np.ndarray, RecentAnswers]:
        """Return `[keys of each row, windows]`: the sums of `values` before each row's horizon.

        The second result is the last student's answers that a later window may contain.
        """
        old_keys, old_times, old_values = recent or (np.zeros(0, np.int64), np.zeros(0), values[:0])
        time, now = self._compute_times(log, old_times.max(initial=_INITIAL_TIME))
        offsets, new_keys = ragged.take_lists(keys.offsets, keys.keys, keys.lists)
        entry_rows = ragged.compute_list_indices(offsets)
        # An entry is a key of a row. A learner's recent ones come before all rows.
        row = np.append(np.full(len(old_keys), -1), entry_rows)
        student = np.append(np.zeros_like(old_keys), log.student[entry_rows])
        entries = (
            np.append(old_keys, new_keys),
            np.append(old_times, time[entry_rows]),
            np.append(old_values, values[entry_rows]),
        )
        # In this order, each student's entries of one key are contiguous, oldest first.
        order = np.lexsort((entries[0], student))
        row, student = row[order], student[order]
        key, time, value = (column[order] for column in entries)
        first = ragged.find_run_starts(ragged.mark_run_starts(student, key))
        prefix_sums = ragged.compute_offsets(value)

        stop = _make_sort_keys(first, row).searchsorted(_make_sort_keys(first, log.horizon[row]))
        by_time = _make_sort_keys(first, time)
        sums = np.empty((len(order), len(self.seconds)))
        for window, seconds in enumerate(self.seconds):
            start = by_time.searchsorted(_make_sort_keys(first, now[row] - seconds), "right")
            start = start.clip(stop - self.max_answers, stop)
            sums[order, window] = prefix_sums[stop] - prefix_sums[start]

        is_retained = student == log.num_students - 1
        is_retained &= time > time[is_retained].max() - max(self.seconds)
        remaining_counts = first.searchsorted(first, "right") - np.arange(len(first))
        is_retained &= remaining_counts <= self.max_answers
        return sums[len(old_keys) :], (key[is_retained], time[is_retained], value[is_retained])

    def _compute_times(self, log: Log, start: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's answer time, and the time at which its windows end.

        If a timestamp is missing or decreases, no time has elapsed.
        """
        timestamps = np.full(len(log.question), start)
        timestamps = np.fmax(timestamps, start if log.times is None else log.times)
        time = np.maximum.accumulate(_make_sort_keys(log.student, timestamps)).imag
        last = log.last_before(time, start)
        return time, np.where(timestamps - last < self.session_seconds, last, timestamps)


def _make_sort_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return complex values, which NumPy sorts by `first` and then by `second`."""
    return first + 1j * second
