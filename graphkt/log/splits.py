"""Train/test splits of a log: by student, time, date or question."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np

from graphkt.arguments import format_suggestion
from graphkt.data.answers import Answers
from graphkt.data.ids import Id, Ids, as_ids
from graphkt.errors import ArgumentError, DataError, Hint, Option, SettingError
from graphkt.log import date_splits
from graphkt.log.date_splits import Date
from graphkt.utils.logging import format_count

SplitBy = Literal["student", "time", "date", "question"]
DEFAULT_TEST_FRACTION = 0.2
_Log = TypeVar("_Log", bound=Answers)


def split_log(
    log: _Log, test: float | Iterable[Id] | Date, by: SplitBy, seed: int
) -> tuple[_Log, _Log, tuple[str, ...]]:
    """Return the training part, the test part and the held-out questions. See `Log.split`."""
    questions: tuple[str, ...] = ()
    if isinstance(test, Date):
        if by != "date":
            raise ArgumentError(
                f"test must be a fraction or a list, got {test!r}.",
                Hint("A date needs {}.", Option("by", "date")),
            )
        train, held_out = _split_at_rows(log, date_splits.find_cut_rows(log, test))
    elif by == "student":
        train, held_out = _split_by_student(log, test, seed)
    elif by == "question":
        train, held_out, questions = _split_by_question(log, test, seed)
    elif isinstance(test, Iterable):
        raise SettingError(f"a split by {by} takes a fraction as test, not a list of students")
    else:
        find_cut_rows = date_splits.find_cut_rows if by == "date" else _find_latest_rows
        train, held_out = _split_at_rows(log, find_cut_rows(log, test))
    if not (len(train) and len(held_out)):
        empty_part = "test" if len(train) else "training"
        date_range = date_splits.format_date_range(log) if by == "date" else ""
        raise DataError(f"splitting {log!r} by {by} leaves the {empty_part} part empty{date_range}")
    return train, held_out, questions


def mask_questions(log: Answers, questions: Iterable[str]) -> np.ndarray:
    """Return a mask of the rows of `log` whose question id is in `questions`."""
    return np.isin(log.question, log.catalog.questions.find(questions))


def find_required_indices(
    log: Answers, requested: Id | Iterable[Id], ids: Ids, noun: str
) -> np.ndarray:
    """Return the indices of `requested` in `ids`. Raises `DataError` if one is missing.

    `ids` are the students or the questions of `log`, and `noun` names which.
    """
    names = as_ids(requested, noun)
    indices = ids.find(names)
    if missing := [name for name, index in zip(names, indices, strict=True) if index < 0]:
        # Students' ids are personal data.
        hint = "" if noun == "student" else format_suggestion(missing[0], ids)
        missing_count = format_count(len(missing), noun)
        raise DataError(f"{log.name} lacks {missing_count}, such as {missing[0]!r}{hint}")
    return indices


def _split_by_student(log: _Log, test: float | Iterable[Id], seed: int) -> tuple[_Log, _Log]:
    if isinstance(test, Iterable):
        test_students = find_required_indices(log, test, log.students, "student")
    else:
        test_students = _take_fraction(log.permute_students(seed), test)
    is_test = np.zeros(log.num_students, bool)
    is_test[test_students] = True
    return log.take(np.flatnonzero(~is_test)), log.take(np.flatnonzero(is_test))


def _split_by_question(
    log: _Log, test: float | Iterable[Id], seed: int
) -> tuple[_Log, _Log, tuple[str, ...]]:
    """Hold out questions, and students too, or a model would learn from their later answers."""
    questions = log.catalog.questions
    if isinstance(test, Iterable):
        names = questions[find_required_indices(log, test, questions, "question")]
        student_fraction = DEFAULT_TEST_FRACTION
    else:
        answered = np.sort(questions[np.unique(log.question[log.is_target])])
        names = _take_fraction(np.random.default_rng(seed).permutation(answered), test)
        student_fraction = test
    train, held_out = _split_by_student(log, student_fraction, seed)
    train = _filter_rows(train, ~mask_questions(train, names))
    is_scored = mask_questions(held_out, names) & held_out.is_target
    return train, held_out.take(np.unique(held_out.student[is_scored])), tuple(sorted(set(names)))


def _filter_rows(log: _Log, mask: np.ndarray) -> _Log:
    """Return the rows in `mask`, without the students who have no target row left."""
    student, is_target = log.student, log.is_target
    students = np.unique(student[mask & is_target])
    mask = mask & np.isin(student, students)
    lengths = np.bincount(student[mask], minlength=log.num_students)
    history = np.bincount(student[mask & ~is_target], minlength=log.num_students)
    return log.select_rows(students, lengths[students], mask, history[students])


def _find_latest_rows(log: Answers, fraction: float) -> np.ndarray:
    """Return the row at which the last `fraction` of each student's answers starts."""
    first, stop = log.own_starts, log.offsets[1:]
    step_start = log.step_start
    test_counts = np.maximum(np.round((stop - first) * fraction), 1).astype(np.int64)
    cut_rows = step_start[stop - test_counts]
    # No step is split, and each student's first step stays in the training part.
    return np.maximum(cut_rows, np.searchsorted(step_start, step_start[first], "right"))


def _split_at_rows(log: _Log, cut_rows: np.ndarray) -> tuple[_Log, _Log]:
    """Split `log` before each student's row in `cut_rows`. The test part keeps its history."""
    train_students = np.flatnonzero(cut_rows > log.own_starts)
    test_students = np.flatnonzero(cut_rows < log.offsets[1:])
    test = replace(log.take(test_students), history=(cut_rows - log.offsets[:-1])[test_students])
    return log.take(train_students, cut_rows[train_students]), test


def _take_fraction(shuffled: np.ndarray, fraction: float) -> np.ndarray:
    """Return the first `fraction` of `shuffled`: at least one element, and never all."""
    return shuffled[: min(max(round(fraction * len(shuffled)), 1), len(shuffled) - 1)]
