"""Conversion of words, fractions, percentages and points to binary labels and partial credit."""

import numpy as np
import pandas as pd

from graphkt.data.ids import Labels, as_id
from graphkt.errors import DataError, Hint, Option, SettingError
from graphkt.reading.column_roles import RoleChoices
from graphkt.reading.table import Table, is_text
from graphkt.reading.values import cells
from graphkt.utils.logging import format_count

MIN_EVIDENCE_ROWS = 8  # fewer rows may show a pattern by coincidence
_PERCENT = 100
_MAX_SMALL_SCALE = 2  # on a scale of at most this many points, 0.5 is a plausible pass mark
_MAX_POINTS_PASS_MARK = 10  # a higher pass mark that no score can reach is a percentage
_ROUNDING_DIGITS = 9  # so that 2.1 out of 3 reaches 70%


def parse_scores(
    table: Table, pass_mark: float | str | None, decimal: str | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's binary label, and its credit unless that equals the label.

    A score below `pass_mark` is labeled 0.
    """
    name = table.roles["correct"]
    scores = cells.parse_numbers(table, name, decimal, cells.WORD_SCORES)
    hint = Hint("To drop such rows, pass {}.", Option("drop_blank", True))
    table.reject_rows(np.isnan(scores), name, "is neither right nor wrong.", hint)
    threshold, is_fraction = _parse_pass_mark(pass_mark)
    fractions = None
    if _has_percentages(table, name):
        problem = "is in a column of percentages, but is not between 0% and 100%"
        table.reject_rows(np.isfinite(scores) & (scores > _MAX_SMALL_SCALE), name, problem)
        threshold, is_fraction = (threshold if is_fraction else threshold / _PERCENT), True
        fractions = scores
    elif "max_score" in table.roles:
        max_scores = cells.parse_numbers(table, table.roles["max_score"], decimal)
        problem = "is not a maximum score. To read without it, pass max_score=False"
        table.reject_rows(~(max_scores > 0), table.roles["max_score"], problem)
        if threshold > max(max_scores.max(), _MAX_POINTS_PASS_MARK):
            threshold, is_fraction = threshold / _PERCENT, True
        fractions = np.round(scores / max_scores, _ROUNDING_DIGITS)
        if is_fraction:
            scores = fractions
    else:
        _validate_score_scale(table, name, scores, pass_mark)
    if pass_mark is not None:
        is_relative = is_fraction and (threshold != pass_mark or "max_score" in table.roles)
        threshold_text = f"{threshold * _PERCENT:g}%" if is_relative else f"{threshold:g}"
        table.notes.append(f"counted scores of at least {threshold_text} as right")
    elif partial_count := int(np.count_nonzero((scores > 0) & (scores < 1))):
        partial_text = format_count(partial_count, "row")
        table.notes.append(f"counted {partial_text} with partial credit as wrong")
    correct = (scores >= threshold).astype(np.int8)
    return correct, _compute_credit(scores, fractions, correct)


def validate_inferred_scores(
    table: Table, choices: RoleChoices, student: Labels, question: Labels
) -> None:
    """Raise `DataError` if an inferred score is a total, weight or key, or exceeds its maximum."""
    sample, name = table.take_sample(), table.roles["correct"]
    try:
        scores = cells.parse_numbers(sample, name)
    except DataError:
        return  # words, or a cell that `parse_scores` reports
    if ((scores == 0) | (scores == 1) | np.isnan(scores)).all():
        return
    if choices["max_score"] is None and (max_name := table.roles.get("max_score")):
        maxima = cells.cast_to_floats(sample.columns[max_name])
        if maxima is not None and (scores > maxima).mean() > 0.5:
            raise DataError(
                f"{table.source}: {name!r} exceeds {max_name!r} in most rows. Pass "
                f"max_score=False if that is not its maximum, or max_score={max_name!r}"
            )
    groups = student.codes[: len(sample)], question.codes[: len(sample)]
    if choices["correct"] is not None or any(len(pd.unique(key)) < 2 for key in (*groups, scores)):
        return
    by_student, by_question = (pd.Series(scores).groupby(key).diff().dropna() for key in groups)
    if len(by_student) >= MIN_EVIDENCE_ROWS and not by_student.any():
        problem = "is constant for each student, like a total"
    elif len(by_question) >= MIN_EVIDENCE_ROWS and not by_question.any():
        problem = "is constant for each question, like a weight or an answer key"
    elif (by_student > 0).sum() >= MIN_EVIDENCE_ROWS and (by_student >= 0).all():
        problem = "never decreases for a student, like a running total"
    else:
        return
    hint = Hint(
        "Name the column that holds each answer's result with {}, or pass {} if this "
        "is that column.",
        Option("correct"),
        Option("correct", name),
    )
    raise DataError(f"{table.source}: {name!r} {problem}.", hint)


def _compute_credit(
    scores: np.ndarray, fractions: np.ndarray | None, correct: np.ndarray
) -> np.ndarray | None:
    """Return the credit as a fraction of the maximum, or None if it equals `correct`.

    Points without a stated maximum are not rescaled, since the highest score differs by file.
    """
    credit = scores if fractions is None else fractions.clip(0, 1)
    is_word = np.isinf(credit)
    if ((credit == correct) | is_word).all():
        return None
    return np.where(is_word, correct, credit)


def _parse_pass_mark(pass_mark: float | str | None) -> tuple[float, bool]:
    """Return `pass_mark` as a number, and whether it can be a fraction of full credit."""
    if pass_mark is None:
        return 1.0, True
    if not isinstance(pass_mark, str):
        return pass_mark, pass_mark <= 1
    try:
        value = float(pass_mark.strip().removesuffix("%"))
    except ValueError:
        expected = 'a number, or a percentage such as "60%"'
        raise SettingError(f"pass_mark must be {expected}, not {pass_mark!r}") from None
    return (value / _PERCENT, True) if "%" in pass_mark else _parse_pass_mark(value)


def _has_percentages(table: Table, name: str) -> bool:
    column = table.columns[name]
    return is_text(column) and any("%" in as_id(cell) for cell in column.unique().to_pylist())


def _validate_score_scale(
    table: Table, name: str, scores: np.ndarray, pass_mark: float | str | None
) -> None:
    """Raise `DataError` if `scores` and `pass_mark` are on different scales.

    Nearly all answers would otherwise get the same label.
    """
    threshold, is_fraction = _parse_pass_mark(pass_mark)
    is_number = np.isfinite(scores)
    if pass_mark is None:
        hint = Hint(
            "If this column holds points, set the lowest passing score with {}.",
            Option("pass_mark"),
        )
        is_outside = is_number & ((scores < 0) | (scores > 1))
        table.reject_rows(is_outside, name, "is outside 0 to 1.", hint)
    elif is_fraction and (0 < threshold < 1 or "%" in str(pass_mark)):
        problem = f"is not on the scale of the pass mark, {pass_mark!r}."
        hint = Hint(
            "If scores are out of 100, pass {}; otherwise give the lowest passing score in points.",
            _build_pass_mark_option(threshold * _PERCENT),
        )
        max_score = 1 if "%" in str(pass_mark) else _MAX_SMALL_SCALE
        table.reject_rows(is_number & (scores > max_score), name, problem, hint)
    elif threshold > _MAX_POINTS_PASS_MARK and not (is_number & (scores > 1)).any():
        problem = f"is at most 1, as all scores are, so none reaches the pass mark, {pass_mark!r}."
        hint = Hint("For {:g}%, pass {}.", threshold, _build_pass_mark_option(threshold / _PERCENT))
        table.reject_rows(is_number, name, problem, hint)


def _build_pass_mark_option(value: float) -> Option:
    """Return the option with `value` rounded for display: 60, not 60.00000000000001."""
    rounded = float(f"{value:g}")
    return Option("pass_mark", int(rounded) if rounded.is_integer() else rounded)
