"""The row at which a date divides each student's answers."""

import re
from datetime import date, datetime
from typing import TypeAlias

import numpy as np
import pandas as pd

from graphkt.data.answers import MIN_EPOCH_SECONDS, Answers
from graphkt.errors import DataError, Hint, Option, SettingError
from graphkt.utils.logging import format_count

Date: TypeAlias = str | date | np.datetime64
_YEAR_FIRST = re.compile(r"^(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)")


def find_cut_rows(log: Answers, test: float | Date) -> np.ndarray:
    """Return each student's first test row. A step that spans the cutoff goes to the test part.

    `test` is the cutoff date, or the fraction of all answers that follow the cutoff.
    """
    times = _require_timestamps(log)
    if isinstance(test, Date):
        if times.max() <= MIN_EPOCH_SECONDS:
            raise DataError(
                f"the times of {log.name} are not dates, so test must be a fraction, got {test!r}"
            )
        timestamp = _to_epoch_seconds(test)
    else:
        timestamp = _find_cutoff(times, test)
    assert log.times is not None
    is_before = ~log.is_target | (log.times < timestamp)
    cut_rows = log.offsets[:-1] + np.bincount(log.student[is_before], minlength=log.num_students)
    step_start = np.append(log.step_start, len(log.question))
    return np.maximum(step_start[cut_rows], log.own_starts)


def format_date_range(log: Answers) -> str:
    """Return an error message's suffix with the date range of `log`, or "" if it has no dates."""
    times = _require_timestamps(log)
    if times.max() <= MIN_EPOCH_SECONDS:
        return ""
    first, last = (np.datetime64(int(t), "s").astype("M8[D]") for t in (times.min(), times.max()))
    return f": its answers run from {first} to {last}"


def _require_timestamps(log: Answers) -> np.ndarray:
    """Return the timestamps of the target rows. Raises `DataError` if any is missing."""
    hint = Hint("{} needs only the order of the answers.", Option("by", "time"))
    if log.times is None:
        raise DataError(f"{log.name} has no timestamps, so it cannot be split at a date.", hint)
    times = log.times[log.is_target]
    if missing_count := int(np.isnan(times).sum()):
        raise DataError(
            f"{log.name} has {format_count(missing_count, 'answer')} without a timestamp, so it "
            "cannot be split at a date.",
            hint,
        )
    return times


def _find_cutoff(times: np.ndarray, fraction: float) -> float:
    """Return the cutoff that leaves the nearest possible `fraction` of `times` from it on.

    Answers with equal timestamps stay together.
    """
    unique_times, counts = np.unique(times, return_counts=True)
    if len(unique_times) == 1:
        return float(unique_times[0])
    later_counts = len(times) - np.cumsum(counts)[:-1]
    return float(unique_times[1 + np.argmin(np.abs(later_counts - fraction * len(times)))])


def _to_epoch_seconds(test: Date) -> float:
    """Return the date `test` in epoch seconds. Without a time zone, it is UTC.

    A string must start with the year, which makes it unambiguous.
    """
    try:
        if not isinstance(test, str):
            return pd.Timestamp(test).timestamp()
        iso = _YEAR_FIRST.sub(lambda day: f"{day[1]}-{day[3]:0>2}-{day[4]:0>2}", test.strip())
        return pd.Timestamp(datetime.fromisoformat(iso)).timestamp()
    except ValueError:
        raise SettingError(
            f"test must be a fraction, or a date such as 2026-03-31, got {test!r}"
        ) from None
