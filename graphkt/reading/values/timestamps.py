"""Conversion of date strings and epoch numbers to Unix time in seconds."""

import re
import time
import warnings
from contextlib import suppress
from datetime import date
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.data.answers import MIN_EPOCH_SECONDS, SECONDS_PER_DAY, is_date_only
from graphkt.errors import ArgumentError, DataError, Hint, Option
from graphkt.reading.table import Table, is_text
from graphkt.reading.values import cells
from graphkt.reading.values.date_words import normalize_date_words

_DAY_AND_MONTH = r"(?<![\d./:-])(\d{1,2})[./ -] ?(\d{1,2})[./ -] ?(\d{4}|\d{2})\b(?!:)"
_SPREADSHEET_1970 = 25_569  # spreadsheets count days from 1899-12-30
_SPREADSHEET_2000 = 36_526
_SPREADSHEET_2050 = 55_000
_TIME_OF_DAY = re.compile(r"(?i)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?")
_UNITS_PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3}
_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": SECONDS_PER_DAY}
_MAX_EPOCH_SECONDS = 1e10  # the year 2286; a smaller number is always read as seconds
_MAX_YEARS_AHEAD = 10
_SECONDS_1990 = 631_152_000
_SECONDS_2000 = 946_684_800
_ZONE = re.compile(r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[AaPp][Mm]\s*)?(?:Z|UTC|GMT|[+-]\d\d?)")
AWARE_NOTE = "read as times with a time zone"
NAIVE_NOTE = "read as times without a time zone, so as UTC"
_SECONDS_PER_YEAR = 365.25 * SECONDS_PER_DAY
_DAYFIRST_OPTIONS = (Option("dayfirst", True), Option("dayfirst", False))
NO_TIMESTAMP = Option("timestamp", False)
CORRECTION_HINT = Hint("Correct it, or pass {} to keep the file's order.", NO_TIMESTAMP)


def parse_row_timestamps(
    table: Table, dayfirst: bool | None = None, decimal: str | None = None, unit: str | None = None
) -> np.ndarray:
    """Return each row's timestamp in seconds, combining a date and a time column if needed."""
    if "date" not in table.roles:
        return parse_timestamps(table, table.roles["timestamp"], dayfirst, decimal, unit)
    dates = parse_timestamps(table, table.roles["date"], dayfirst, decimal)
    times_of_day = cells.parse_labels(table.columns[table.roles["timestamp"]])
    unique_seconds = np.array([*map(parse_time_of_day, times_of_day.ids), np.nan])
    since_midnight = unique_seconds[times_of_day.codes]
    table.reject_rows(np.isnan(since_midnight), table.roles["timestamp"], "is not a time of day")
    return dates + since_midnight if is_date_only(dates) else dates


def describe_time_zone(column: pa.ChunkedArray) -> list[str]:
    """Return a note on whether `column` states a time zone; none for numbers and bare dates."""
    first_cell = str(column[0].as_py())
    if ":" not in first_cell:
        return []
    has_zone = _ZONE.search(normalize_date_words(pd.Series([first_cell], dtype=object))[0])
    return [AWARE_NOTE if has_zone else NAIVE_NOTE]


def parse_time_of_day(text: str) -> float:
    """Return the seconds since midnight, or NaN if `text` is not like `15:00:00` or `3:00 PM`."""
    if not (match := _TIME_OF_DAY.fullmatch(text)):
        return np.nan
    hour, minute, second = (float(part or 0) for part in match.group(1, 2, 3))
    if match[4]:
        hour = hour % 12 + (12 if match[4].lower() == "p" else 0)
    return hour * _SECONDS_PER_UNIT["h"] + minute * _SECONDS_PER_UNIT["min"] + second


def parse_timestamps(
    table: Table,
    name: str,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    unit: str | None = None,
) -> np.ndarray:
    """Parse the column `name` as Unix seconds, NaN where empty. Times without a zone are UTC."""
    column = table.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _to_epoch_seconds(column.to_numpy())
    values = cells.cast_to_floats(column)
    if values is not None:
        return _convert_to_seconds(values, table.notes, unit, name)
    if is_text(column):
        with suppress(pa.ArrowInvalid):
            return from_iso(column)
    if not re.search(_DAY_AND_MONTH, str(column[0])):
        with suppress(DataError):
            values = cells.parse_numbers(table, name, decimal)
            return _convert_to_seconds(values, table.notes, unit, name)
    return _parse_date_strings(table, name, dayfirst)


def from_iso(column: pa.ChunkedArray) -> np.ndarray:
    """Parse an ISO 8601 `column` as Unix seconds.

    Raises `ArrowInvalid` unless all cells are valid, and either all or none have a zone.
    """
    with suppress(pa.ArrowInvalid):
        return _cast_to_seconds(column, pa.timestamp("us"))
    return _cast_to_seconds(column, pa.timestamp("us", "UTC"))


def _cast_to_seconds(column: pa.ChunkedArray, timestamp_type: pa.DataType) -> np.ndarray:
    column[:100].cast(timestamp_type)  # fail early: a failing cast of a long column is slow
    return _to_epoch_seconds(column.cast(timestamp_type).to_numpy())


def _to_epoch_seconds(datetimes: np.ndarray) -> np.ndarray:
    return (datetimes.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _convert_to_seconds(
    values: np.ndarray, notes: list[str], unit: str | None = None, name: str = ""
) -> np.ndarray:
    """Convert numeric timestamps to seconds. If `unit` is None, infer it from their magnitude."""
    if unit in _UNITS_PER_SECOND:
        return values / _UNITS_PER_SECOND[unit]
    if unit is not None:
        return values * _SECONDS_PER_UNIT[unit]
    sample = values[:: max(len(values) // 1000, 1)]
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return values
    low, median, high = np.percentile(sample, [0, 50, 100])
    for per_year, date_format in ((1e4, "%Y%m%d"), (1e8, "%Y%m%d%H%M"), (1e10, "%Y%m%d%H%M%S")):
        if low / per_year >= 1970 and high / per_year < 2100:
            text = pd.Series(np.nan_to_num(values).astype(np.int64)).astype(str)
            dates = pd.to_datetime(text, format=date_format, errors="coerce")
            if (dates.isna() == np.isnan(values)).all():
                return _to_epoch_seconds(dates.to_numpy())
    may_be_days = "date" in name.lower() or (sample % 1).any()  # whole numbers may be seconds
    if low > _SPREADSHEET_2000 and high < _SPREADSHEET_2050 and may_be_days:
        notes.append("read the timestamps as a spreadsheet's day numbers")
        return np.round((values - _SPREADSHEET_1970) * SECONDS_PER_DAY, 3)
    for prefix, per_second in (("nano", 1e9), ("micro", 1e6), ("milli", 1e3)):
        if median > MIN_EPOCH_SECONDS * per_second:
            notes.append(f"read the timestamps as epoch {prefix}seconds")
            return values / per_second
    return values


def _parse_date_strings(table: Table, name: str, dayfirst: bool | None) -> np.ndarray:
    column = cells.parse_labels(table.columns[name])
    text = normalize_date_words(pd.Series(column.ids.names, dtype=object))

    def reject_dates(is_invalid: pd.Series, problem: str, *hints: Hint) -> None:
        if is_invalid.any():
            row = int(np.argmax(column.codes == is_invalid.idxmax()))
            raise table.build_cell_error(row, name, problem, *hints)

    parts = text.str.extract(_DAY_AND_MONTH).astype(float)
    first, second, year = (parts[group] for group in parts)
    if dayfirst is None:
        hint = Hint("Write it in full or, if it comes last, pass {} or {}.", *_DAYFIRST_OPTIONS)
        reject_dates(text.str.match(r"\d\d-\d\d-\d\d\b"), "has a short year.", hint)
        dayfirst = bool((first > 12).any())
        if not dayfirst and not (second > 12).any():
            hint = Hint("Pass {} or {}.", *_DAYFIRST_OPTIONS)
            is_ambiguous = first.notna() & (first != second)
            reject_dates(is_ambiguous, "could be day/month or month/day.", hint)
    order = "day/month" if dayfirst else "month/day"
    reject_dates((second if dayfirst else first) > 12, f"is not {order}, as the other dates are")
    if year.notna().any():
        table.notes.append(f"read the dates as {order}/year")

    def format_iso_date(match: re.Match[str]) -> str:
        day, month = match.group(1, 2) if dayfirst else match.group(2, 1)
        century = "19" if match[3] >= "69" else "20"  # as strptime reads a short year
        return f"{(century + match[3])[-4:]}-{month:0>2}-{day:0>2}"

    text = text.str.replace(_DAY_AND_MONTH, format_iso_date, regex=True)
    is_missing = text.map(cells.is_missing).astype(bool)
    has_date = text.str.contains(r"\d{4}|[A-Za-z]{3}.*\d|\d.*[A-Za-z]{3}")  # not a bare time of day
    result = np.full(len(text) + 1, np.nan)
    # The first pass is fast but parses a single format; the second parses the remaining dates.
    for date_format in (None, "mixed"):
        unparsed = np.flatnonzero(np.isnan(result[:-1]) & has_date)
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(text[unparsed], format=date_format, errors="coerce", utc=True)
        result[unparsed] = _to_epoch_seconds(dates.dt.tz_localize(None).to_numpy())
    reject_dates(~is_missing & np.isnan(result[:-1]), "is not a date or a number")
    has_zone = text.str.contains(_ZONE).astype(bool)
    if has_zone.any():
        example = column.ids.names[has_zone.idxmax()]
        problem = f"has no time zone, but {example!r} has one, so their order is unknown."
        hint = Hint("Give every time a zone, or pass {} to keep the file's order.", NO_TIMESTAMP)
        reject_dates(~is_missing & ~has_zone, problem, hint)
    return result[column.codes]


def validate_answer_timestamp(seconds: float) -> None:
    """Raise `DataError` if no answer can have this timestamp. Small numbers are offsets, and pass.

    `parse_timestamp` does not call this, because a prediction may be for any future date.
    """
    if problem := _describe_implausible_date(seconds):
        raise DataError(f"the timestamp {problem}. Check its year and its unit")


def validate_answer_timestamps(table: Table, name: str, values: np.ndarray) -> None:
    """Raise `DataError` for mixed units or absurd dates. `values` is the column in seconds."""
    earliest, latest = int(values.argmin()), int(values.argmax())
    hints = [CORRECTION_HINT]
    smallest = cells.cast_to_floats(table.columns[name][earliest : earliest + 1])
    if smallest is not None and smallest[0] < _SECONDS_1990:
        unit = Option("time_unit")
        hints.append(Hint("If all values count from a start in one unit, pass it as {}.", unit))
    if values[earliest] < _SECONDS_1990 and values[latest] > _SECONDS_2000:
        other = f"{table.columns[name][latest].as_py()!r} ({table.describe_row(latest)})"
        cause = "a wrong year" if smallest is None else "mixed time units"
        problem = f"is decades before {other}: the column has {cause} or a placeholder."
        raise table.build_cell_error(earliest, name, problem, *hints)
    for row in (latest, earliest):
        if description := _describe_implausible_date(values[row]):
            cause = "" if smallest is None else ": it is mistyped, or the time units are mixed"
            raise table.build_cell_error(row, name, f"{description}{cause}.", *hints)


def _describe_implausible_date(seconds: float) -> str | None:
    year = np.datetime64(int(np.clip(seconds, -1e18, 1e18)), "s").astype("datetime64[Y]")
    if seconds > time.time() + _MAX_YEARS_AHEAD * _SECONDS_PER_YEAR:
        return f"is in the year {year}, more than {_MAX_YEARS_AHEAD} years in the future"
    if seconds < -MIN_EPOCH_SECONDS:
        return f"is in the year {year}, before 1970"
    return None


def parse_timestamp(value: object) -> float:
    """Return `value` in Unix seconds. A number is in seconds, or in a finer epoch unit."""
    if isinstance(value, bool) or not isinstance(value, str | Real | date | np.datetime64):
        raise ArgumentError(f"a timestamp must be a date or a number, not {value!r}")
    if isinstance(value, int | float | np.number):
        if not np.isfinite(value):
            raise DataError(f"{value} is not a timestamp")
        if value < _MAX_EPOCH_SECONDS:
            return float(value)
        return float(_convert_to_seconds(np.array([float(value)]), notes=[])[0])
    if not isinstance(value, str):
        return pd.Timestamp(value).value // 1000 / 1e6
    table = Table("the learner", {"timestamp": pa.chunked_array([[value]])}, lambda _: "this call")
    try:
        return float(parse_timestamps(table, "timestamp")[0])
    except DataError:  # its hints name options that apply only to files
        problem = "is not a date, or is ambiguous: write it as 2026-03-31"
        raise DataError(f"{value!r} {problem}") from None
