"""Validation of a call's timestamp against those of the student's earlier answers."""

import math
from datetime import UTC, datetime

import numpy as np

from graphkt.data.answers import MIN_EPOCH_SECONDS
from graphkt.data.ids import as_id
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.online.rows import Row
from graphkt.reading.values.timestamps import parse_timestamp

_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
_LATEST_PRINTABLE = 2.5e11  # `datetime` ends with the year 9999


def get_seconds(row: Row) -> float:
    """Return the timestamp of `row`, or NaN."""
    seconds = row.get("timestamp")
    return seconds if isinstance(seconds, float) else math.nan


def infer_epoch_unit(timestamp: object, seconds: float) -> str:
    """Return the unit of `timestamp`, which was parsed as `seconds`; "" unless it is an epoch
    number."""
    if isinstance(timestamp, int | float | np.number) and seconds > MIN_EPOCH_SECONDS:
        return _UNITS.get(round(float(timestamp) / seconds), "")
    return ""


def validate_same_clock(seconds: float, last_time: float) -> None:
    """Raise `DataError` if one of `seconds` and `last_time` is a date and the other an offset."""
    is_mixed = (seconds > MIN_EPOCH_SECONDS) != (last_time > MIN_EPOCH_SECONDS)
    if is_mixed and abs(seconds - last_time) > MIN_EPOCH_SECONDS:
        raise DataError(
            f"the timestamp {format_time(seconds)} is in another unit than the student's last "
            f"answer, at {format_time(last_time)}: one is a date, and the other a relative "
            "time. Pass all of a student's timestamps in one unit."
        )


def validate_query_timestamp(seconds: float, last_time: float) -> None:
    """Raise `DataError` if a result as of `seconds` would use a later answer. NaN passes."""
    validate_same_clock(seconds, last_time)
    if seconds < last_time:
        raise DataError(
            f"the timestamp {format_time(seconds)} is before this learner's last answer, at "
            f"{format_time(last_time)}, so the result would use later answers. Pass a later "
            "timestamp, or a history of only the answers before it; model.predict(log) predicts "
            "each answer from the earlier ones, and model.mastery(log, timestamp=...) takes any "
            "date."
        )


def validate_query_timestamps(query: Log, history: Log) -> np.ndarray:
    """Run `validate_query_timestamp` on each row of `query`. Return whether each row has the
    timestamp of its student's last row in `history`."""
    if query.times is None or history.times is None:
        return np.zeros(len(query.question), bool)
    student = history.students.find(query.students)[query.student]
    latest = np.append(np.fmax.reduceat(history.times, history.offsets[:-1]), np.nan)[student]
    is_other_clock = (query.times > MIN_EPOCH_SECONDS) & (latest <= MIN_EPOCH_SECONDS)
    for row in np.flatnonzero((query.times < latest) | is_other_clock):
        try:
            validate_query_timestamp(float(query.times[row]), float(latest[row]))
        except DataError as error:
            name = history.students.names[student[row]]
            raise DataError(f"student {name!r}: {error.message}", *error.hints) from None
    last = np.append(history.times[history.offsets[1:] - 1], np.nan)[student]
    return np.asarray(query.times == last)


def parse_cutoff_timestamp(history: Log, timestamp: object) -> float | None:
    """Return `timestamp` in seconds, after checking that `history` can be cut off at it."""
    if timestamp is None:
        return None
    if history.times is None:
        raise DataError(f"{history.name} has no timestamps, so there is no mastery as of a date")
    seconds = parse_timestamp(timestamp)
    validate_same_clock(seconds, float(np.fmax.reduce(history.times)))
    return seconds


def format_time(seconds: float) -> str:
    if not MIN_EPOCH_SECONDS < seconds < _LATEST_PRINTABLE:
        return as_id(seconds)
    return f"{datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)} UTC"
