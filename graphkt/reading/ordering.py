"""Determining the order of a table's rows, their answer ids and their steps."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from graphkt.data.answers import MIN_EPOCH_SECONDS
from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import Labels
from graphkt.data.source_rows import hash_answer_ids
from graphkt.errors import DataError, Hint, Option
from graphkt.reading import column_roles
from graphkt.reading.duplicates import has_label_agreement
from graphkt.reading.log_builder import ParsedRows, find_first_rows
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import SAMPLE_ROWS, Table
from graphkt.reading.values import cells, timestamps

_TIME_COLUMN_NAME = re.compile(r"(?i:time|date|when|[ _](at|on)$)|[a-z](At|On)$")
_UNRELATED_DATE_NAME = re.compile(r"due|birth|deadline|expir")
_COUNTER_NAMES = ("id", "rowid", "row", "index", "seq", "sequence")
_TIMESTAMP_NAMES = ("timestamp", "timestampms", "ts")  # never those of a duration
_MIN_DECREASE_COUNT = 2
_MIN_ID_AGREEMENT = 0.95


def read_order(table: Table, rows: ParsedRows, options: ReadOptions) -> str:
    """Set the timestamps, order, answer ids and steps of `rows`; return a note on the order."""
    _assign_shared_answer_id(table, rows, options)
    if "timestamp" in table.roles:
        _read_times(table, rows, options)
    has_times = "timestamp" in rows.columns
    order_keys = {}
    if "order" in table.roles:
        hint = Hint("If it does not order the answers, pass {}.", Option("order", False))
        order = cells.parse_numbers(table, table.roles["order"], options.decimal, hint=hint)
        rows.order = _require_complete(table, "order", order)
    if rows.order is not None:
        order_keys["order"] = rows.order
    hashes = None
    if "answer_id" in table.roles:
        ids = cells.parse_exact_ids(table, table.roles["answer_id"])
        rows.answer_id = _make_blanks_unique(ids)
        hashes = hash_answer_ids(ids)
        if not order_keys and not has_times and (ids.codes >= 0).all():
            order_keys["answer_id"] = hashes
    if table.source_rows is not None:
        rows.source = replace(table.source_rows, join_keys=order_keys, answer_ids=hashes)
    _read_steps(table, rows, options)

    time_roles = ("date", "timestamp") if has_times else ()
    key_names = [repr(table.roles[role]) for role in time_roles if role in table.roles]
    can_infer = rows.order is None and options.roles.get("order") is None
    tiebreak = "the file's rows"
    if rows.order is not None:
        key_names.append(repr(table.roles["order"]))
    elif can_infer and "answer_id" in order_keys:
        numbers = cells.cast_to_floats(table.columns[table.roles["answer_id"]])
        if numbers is not None and np.isfinite(numbers).all():
            rows.order = numbers
            key_names.append(repr(table.roles["answer_id"]))
    elif can_infer and has_times and not rows.has_precise_times and _is_newest_first(rows):
        rows.order = -np.arange(len(table))
        tiebreak += " from the last, as it lists the newest first"
        tiebreak += " (order=False reads from the first)"
    if key_names:
        return f"ordered by {', then '.join([*key_names, tiebreak])}"
    _check_unassigned_time_columns(table, rows, options)
    return f"ordered by {tiebreak}, taken to be oldest first"


def _assign_shared_answer_id(table: Table, rows: ParsedRows, options: ReadOptions) -> None:
    """Assign the role `answer_id` to an id that several questions share with one label.

    That is an answer listed once for each skill. The answers of a session differ in their labels.
    """
    if "answer_id" in table.roles or options.roles.get("answer_id") is not None:
        return
    names = column_roles.list_candidate_columns(table, "answer_id")
    if options.repeats != "attempts":
        names += [name for name in table.columns if normalize_column_name(name) == "answerid"]
    for name in names:
        is_unassigned = name in (*column_roles.list_extra_columns(table), table.roles.get("order"))
        if is_unassigned and _has_one_label_per_id(table, name, rows):
            table.roles["answer_id"] = name
            may_be_order = name in column_roles.list_candidate_columns(table, "order")
            if may_be_order and options.roles.get("order") is None:
                table.roles.setdefault("order", name)
            prefixes = tuple(f"{name!r} is not read as {role}," for role in table.roles)
            table.notes[:] = [note for note in table.notes if not note.startswith(prefixes)]
            return


def _has_one_label_per_id(table: Table, name: str, rows: ParsedRows) -> bool:
    ids = _make_blanks_unique(cells.parse_labels(table.columns[name]))
    student = rows.student.codes
    may_be_option = normalize_column_name(name) == "answerid"
    if may_be_option and (student != student[find_first_rows(ids)]).any():
        return False  # it holds the chosen option, which students share
    original = find_first_rows(student, ids)
    is_copy = rows.question != rows.question[original]
    labels = rows.correct[original[is_copy]], rows.correct[is_copy]
    return has_label_agreement(*labels, min_count=1, min_agreement=_MIN_ID_AGREEMENT)


def _read_times(table: Table, rows: ParsedRows, options: ReadOptions) -> None:
    name = table.roles["timestamp"]
    seconds = timestamps.parse_row_timestamps(
        table, options.dayfirst, options.decimal, options.time_unit
    )
    time = _require_complete(table, "timestamp", seconds)
    if time is None:
        return
    is_inferred = options.roles.get("timestamp") is None and options.time_unit is None
    if is_inferred and normalize_column_name(name) == "time" and time.max() < MIN_EPOCH_SECONDS:
        raise _build_ambiguous_time_error(table, name)
    if time.any():
        rows.columns["timestamp"] = time


def validate_timestamps(table: Table, rows: ParsedRows, options: ReadOptions) -> None:
    """Raise `DataError` if the timestamps of `rows` are implausible, or may be durations."""
    name, seconds = table.roles["timestamp"], np.asarray(rows.columns["timestamp"])
    normalized = normalize_column_name(name)
    is_inferred = options.roles.get("timestamp") is None and options.time_unit is None
    is_relative = is_inferred and seconds.max() < MIN_EPOCH_SECONDS
    may_be_duration = is_relative and normalized not in _TIMESTAMP_NAMES
    if may_be_duration and (normalized == "answertime" or _has_decrease(rows, seconds)):
        raise _build_ambiguous_time_error(table, name)
    timestamps.validate_answer_timestamps(table, table.roles.get("date", name), seconds)
    table.notes += timestamps.describe_time_zone(table.columns[name])


def _build_ambiguous_time_error(table: Table, name: str) -> DataError:
    """Return the error for a column `name` that may hold timestamps or response times."""
    hint = Hint("Pass {} or {}.", Option("timestamp", name), Option("response_time", name))
    return table.build_cell_error(0, name, "could be a timestamp or a duration.", hint)


def _require_complete(table: Table, role: str, values: np.ndarray) -> np.ndarray | None:
    """Return `values`, or None if all are missing. Raises `DataError` if only some are."""
    is_missing = ~np.isfinite(values)
    if is_missing.all():
        return None
    hint = Hint("Fill it in, or pass {}.", Option(role, False))
    table.reject_rows(is_missing, table.roles[role], "leaves this answer's order unknown.", hint)
    return values


def _read_steps(table: Table, rows: ParsedRows, options: ReadOptions) -> None:
    rows.ties = "together"
    if "step" in table.roles:
        steps = cells.parse_labels(table.columns[table.roles["step"]])
        rows.columns["step"] = _make_blanks_unique(steps)
    elif ignored := column_roles.list_candidate_columns(table, "step"):
        # `step=False` referred to that column, which may still identify the parts of a problem.
        rows.part = cells.parse_codes(table, ignored[0])
    elif options.roles.get("step") is False:
        rows.ties = "in turn"


def _make_blanks_unique(column: Labels) -> np.ndarray:
    """Return the codes of `column`, with a unique negative code for each blank row."""
    if column.codes.min() >= 0:
        return column.codes
    return np.where(column.codes < 0, -1 - np.arange(len(column), dtype=np.int32), column.codes)


def _compute_student_diffs(rows: ParsedRows, values: np.ndarray) -> pd.Series:
    """Return the differences between each student's consecutive `values`, in the first rows."""
    values = values[:SAMPLE_ROWS]
    return pd.Series(values).groupby(rows.student.codes[: len(values)]).diff().dropna()


def _has_decrease(rows: ParsedRows, values: np.ndarray) -> bool:
    return bool((_compute_student_diffs(rows, values) < 0).any())


def _is_newest_first(rows: ParsedRows) -> bool:
    diffs = _compute_student_diffs(rows, np.asarray(rows.columns["timestamp"]))
    return bool((diffs < 0).any() and (diffs <= 0).all())


def _check_unassigned_time_columns(table: Table, rows: ParsedRows, options: ReadOptions) -> None:
    """Raise `DataError` if a time or counter column without a role contradicts the file order."""
    if options.roles.get("timestamp") is not None or options.roles.get("order") is not None:
        return
    sample = table.take_sample()
    similar_name = column_roles.find_misspelled_column(table, "timestamp")
    for name in column_roles.list_extra_columns(table):
        if normalize_column_name(name) in _COUNTER_NAMES:
            numbers = cells.cast_to_floats(sample.columns[name])
            diffs = pd.Series() if numbers is None else _compute_student_diffs(rows, numbers)
            if len(diffs) >= _MIN_DECREASE_COUNT and (diffs < 0).all():
                raise _build_order_error(table, name, "order")
        elif name == similar_name or (
            _TIME_COLUMN_NAME.search(name) and not _UNRELATED_DATE_NAME.search(name.lower())
        ):
            if (dates := _parse_dates(sample, name)) is None:
                continue
            if _has_decrease(rows, dates):
                raise _build_order_error(table, name, "timestamp")
            table.notes.append(
                f"the column {name!r} is not read as timestamp: if it is meant to be, pass "
                f"timestamp={name!r}"
            )


def _parse_dates(sample: Table, name: str) -> np.ndarray | None:
    """Return the column `name` in seconds, or None unless it holds dates."""
    for dayfirst in (None, False):  # either order proves that they are dates
        try:
            seconds = timestamps.parse_timestamps(sample, name, dayfirst)
        except DataError:
            continue
        finite_seconds = seconds[np.isfinite(seconds)]
        return seconds if len(finite_seconds) and finite_seconds.min() > MIN_EPOCH_SECONDS else None
    return None


def _build_order_error(table: Table, name: str, role: str) -> DataError:
    return DataError(
        f"{table.source}: a student's rows are not in the order of the column {name!r}.",
        Hint(
            "Pass {} if it says when they answered, or {} to keep the file's order.",
            Option(role, name),
            Option(role, False),
        ),
    )
