"""Detection of a log's outcome columns: partial credit, hints, attempts and chosen options."""

from collections.abc import Container

import numpy as np

from graphkt.data.answers import UNKNOWN
from graphkt.data.column_names import (
    CREDIT_COLUMN,
    FALLBACK_CREDIT_COLUMN,
    OUTCOME_NAMES,
    match_outcome_columns,
    normalize_column_name,
)
from graphkt.data.ids import Column, Labels
from graphkt.errors import DataError
from graphkt.log.log import Log
from graphkt.reading.values import cells

_MIN_EVIDENCE_ROWS = 30  # in fewer, a student's values may be equal by coincidence
_YES_NO = dict.fromkeys(cells.CORRECT_WORDS, "1") | dict.fromkeys(cells.INCORRECT_WORDS, "0")
_SAMPLE_ROWS = 200_000
_STRICT_THRESHOLD, _LOOSE_THRESHOLD = 0.95, 0.7
_FLAG_VALUE_COUNT = 2
_MAX_EXCEPTION_COUNT = 2  # of wrong answers with as much credit as right ones


def find_outcome_columns(log: Log) -> dict[str, str]:
    """Return the column name of each of "credit", "hints", "attempts" and "option" in `log`.

    The first three hold numbers on their source's scale, possibly as text, which
    `parse_outcome_values` parses. An option may be any label.
    """
    column_by_outcome = {}
    for outcome in OUTCOME_NAMES:
        for name in match_outcome_columns(outcome, log.columns):
            if outcome == "option" or _is_per_answer_column(log, name):
                column_by_outcome[outcome] = name
                break
    return column_by_outcome


def parse_outcome_values(log: Log, name: str) -> np.ndarray:
    """Return the column `name` as floats. Yes is 1 and no is 0; other words raise `DataError`.

    A log without partial scores has no credit column, so missing credit is replaced by the label.
    Missing hints and attempts are NaN.
    """
    column = log.columns.get(name, Labels.create_missing(len(log.question)))
    values = parse_outcome_numbers(column, name)
    if not match_outcome_columns("credit", [name]):
        return values
    return np.where(np.isnan(values) & (log.correct != UNKNOWN), log.correct, values)


def parse_outcome_numbers(column: Column, name: str) -> np.ndarray:
    """As `parse_outcome_values`, but any missing value is NaN."""
    if isinstance(column, Labels):
        texts = [_YES_NO.get(text.lower(), text) for text in column.ids]
        column = Labels.from_strings([*texts, ""])[column.codes]
    values = cells.to_float_column(column, name)
    return np.where(np.isfinite(values), values, np.nan)


def _is_per_answer_column(log: Log, name: str) -> bool:
    """Whether the column `name` holds a separate measurement for each answer.

    A total over a student, a quiz or a question's retries, copied to each row, would leak later
    answers.
    """
    log = log.sample(_SAMPLE_ROWS)
    try:
        values = parse_outcome_numbers(log.columns[name], name)
    except DataError:
        return False
    rows = np.flatnonzero(~np.isnan(values))
    if match_outcome_columns("credit", [name]):
        return _is_consistent_with_labels(values[rows], log.question[rows], log.correct[rows])
    values = values[rows]
    if _is_countdown(values, log.student[rows], log.question[rows], log.catalog.items.skill_set):
        return False
    is_same = np.diff(values) == 0
    is_pair = (np.diff(log.student[rows]) == 0) & (values[:-1] > values.min(initial=np.inf))
    is_retry = is_pair & (np.diff(log.question[rows]) == 0)
    is_flag = len(np.unique(values)) <= _FLAG_VALUE_COUNT  # runs of yes are common
    thresholds = (
        (is_retry, _STRICT_THRESHOLD),
        (is_pair, _STRICT_THRESHOLD if is_flag else _LOOSE_THRESHOLD),
    )
    return not any(
        mask.sum() >= _MIN_EVIDENCE_ROWS and is_same[mask].mean() > threshold
        for mask, threshold in thresholds
    )


def _is_countdown(
    values: np.ndarray, student: np.ndarray, question: np.ndarray, skill_set: np.ndarray
) -> bool:
    """Whether `values` fall by 1 at each answer of a student, overall or by skill or question.

    Such a column counts the remaining answers.
    """
    for group in (np.zeros_like(question), skill_set[question], question):
        order = np.lexsort((group, student))
        is_pair = (np.diff(student[order]) == 0) & (np.diff(group[order]) == 0)
        is_decrement = np.diff(values[order])[is_pair] == -1
        if len(is_decrement) >= _MIN_EVIDENCE_ROWS and is_decrement.mean() > _STRICT_THRESHOLD:
            return True
    return False


def _is_consistent_with_labels(
    credit: np.ndarray, question: np.ndarray, correct: np.ndarray
) -> bool:
    """Whether a question's wrong answers have less credit than its right ones."""
    is_right, is_wrong = correct == 1, correct == 0
    max_credit = credit[is_right].max() if is_right.any() else np.inf
    min_right_credit = np.full(question.max(initial=0) + 1, max_credit)
    np.minimum.at(min_right_credit, question[is_right], credit[is_right])
    is_less = credit[is_wrong] < min_right_credit[question[is_wrong]]
    return bool(is_less.sum() + _MAX_EXCEPTION_COUNT >= _STRICT_THRESHOLD * len(is_less))


def with_credit(
    columns: dict[str, Column], credit: np.ndarray | None, attributes: Container[str]
) -> dict[str, Column]:
    """Return `columns` with the answers' `credit` added, unless they already include a score."""
    if credit is None or CREDIT_COLUMN in map(normalize_column_name, columns):
        return columns
    # A column with the name of an attribute would shadow that attribute in a model's features.
    name = FALLBACK_CREDIT_COLUMN if CREDIT_COLUMN in attributes else CREDIT_COLUMN
    return columns | {name: columns.get(name, credit)}
