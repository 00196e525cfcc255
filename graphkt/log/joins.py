"""Joins of two logs: appending later answers, and prepending a history."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from graphkt.data.answers import Answers, is_date_only, reindex_steps
from graphkt.data.ids import Ids, concatenate_columns
from graphkt.data.source_rows import SourceRows
from graphkt.errors import DataError
from graphkt.utils import ragged

_Log = TypeVar("_Log", bound=Answers)
_RETRY_KEY = "retries_omitted_row"


def append_answers(earlier: _Log, later: Answers, is_duplicate: np.ndarray) -> _Log:
    """Return `earlier` plus the target rows of `later` that `is_duplicate` does not mark.

    Late rows are inserted in time order.
    """
    students = earlier.students.union(later.students)
    join = _Join(earlier, later, students, is_duplicate)
    history = np.pad(earlier.history, (0, len(students) - earlier.num_students))
    if history.any() and (join.count_leading_old_rows() < history).any():
        raise DataError(
            f"{later.name} has late answers that fall within the history of {earlier.name}. Extend "
            "the log that holds those earlier answers as target rows."
        )
    source = _join_sources(earlier, later, join) if earlier.source or later.source else None
    return replace(join.build_log(earlier), history=history, source=source)


def _join_sources(earlier: Answers, later: Answers, join: "_Join") -> SourceRows:
    old = (earlier.source or SourceRows.from_target_mask(earlier.is_target))[join.old_rows]
    new = (later.source or SourceRows.from_target_mask(later.is_target))[join.new_rows]
    return old.append_rows(new)[join.order]


def prepend_history(later: _Log, earlier: Answers, is_duplicate: np.ndarray) -> _Log:
    """Return the new target rows of `later`, with their students' rows of `earlier` as history.

    `is_duplicate` marks the rows of `later` to drop. History precedes a student's target rows, so
    it ends at their first late row.
    """
    active_students = np.unique(later.student[later.is_target & ~is_duplicate])
    join = _Join(earlier, later, Ids(later.students[active_students]), is_duplicate)
    history = join.count_leading_old_rows()
    join.truncate_old_rows(history)
    source = None
    if later.source:
        history_rows = np.zeros(len(join.old_rows), int)  # placeholders: history is in no output
        rows = np.concatenate([history_rows, join.new_rows])[join.order]
        ids = None
        if any(log.source and log.source.answer_ids is not None for log in (earlier, later)):
            ids = _join_sources(earlier, later, join).answer_ids
        join_keys = {_RETRY_KEY: join.match_omitted_rows()} if join.has_late_rows else {}
        source = SourceRows(later.source.labels, later.source.rows[rows], join_keys, ids)
    return replace(join.build_log(later), history=history, source=source)


def get_retry_mask(log: Answers) -> np.ndarray:
    """Return a mask of the rows that match an answer that `Log.after` omitted from the history.

    Such a row has that answer's student, question and timestamp. Only the answer id differs.
    """
    mask = None if log.source is None else log.source.join_keys.get(_RETRY_KEY)
    return np.zeros(len(log.question), bool) if mask is None else mask


class _Join:
    """For each of `students`, their `old_rows` of `earlier`, then their `new_rows` of `later`.

    `order` indexes the old rows followed by the new ones. `previous` has, for each new row, the row
    of `earlier` that precedes it, or -1.
    """

    def __init__(
        self, earlier: Answers, later: Answers, students: Ids, is_duplicate: np.ndarray
    ) -> None:
        self.earlier, self.later = earlier, later
        self.students, self.is_duplicate = students, is_duplicate
        earlier_students = earlier.students.find(students)
        starts = earlier.offsets[earlier_students]
        stops = np.where(earlier_students < 0, starts, earlier.offsets[earlier_students + 1])
        self.old_offsets, self.old_rows = ragged.concatenate_ranges(starts, stops)
        self.new_rows = np.flatnonzero(later.is_target & ~is_duplicate)
        self.new_student = students.find(later.students)[later.student[self.new_rows]]
        self.student = np.append(ragged.compute_list_indices(self.old_offsets), self.new_student)
        self.order = np.argsort(self.student, kind="stable")
        self.previous = np.where(earlier_students < 0, -1, stops - 1)[self.new_student]
        self.has_late_rows = False
        if earlier.times is not None and later.times is not None:
            self._insert_late_rows(earlier.times, later.times)

    def _concatenate(self, old_values: np.ndarray, new_values: np.ndarray) -> np.ndarray:
        return np.concatenate([old_values[self.old_rows], new_values[self.new_rows]])

    def _insert_late_rows(self, old_times: np.ndarray, new_times: np.ndarray) -> None:
        is_late = (self.previous >= 0) & (new_times[self.new_rows] < old_times[self.previous])
        self.has_late_rows = bool(is_late.any())
        if not self.has_late_rows:
            return
        times = self._concatenate(old_times, new_times)
        times[~np.isin(self.student, self.new_student[is_late])] = 0  # these keep their order
        self.order = np.lexsort((times, self.student))
        is_old = self.order < len(self.old_rows)
        preceding_old = np.maximum.accumulate(np.where(is_old, self.order, -1))[~is_old]
        new_indices = self.order[~is_old] - len(self.old_rows)
        is_same_student = preceding_old >= self.old_offsets[self.new_student[new_indices]]
        self.previous[new_indices] = np.where(is_same_student, self.old_rows[preceding_old], -1)

    def count_leading_old_rows(self) -> np.ndarray:
        """Return, for each student, the number of old rows before their first new row."""
        counts = np.diff(self.old_offsets)
        if self.has_late_rows:
            first_rows = self.earlier.offsets[self.earlier.students.find(self.students)]
            preceding = np.maximum(self.previous + 1 - first_rows[self.new_student], 0)
            np.minimum.at(counts, self.new_student, preceding)
        return counts

    def truncate_old_rows(self, counts: np.ndarray) -> None:
        """Keep only each student's first `counts` old rows in `order`."""
        if self.has_late_rows:
            stops = (self.old_offsets[:-1] + counts)[self.student[self.order]]
            self.order = self.order[(self.order < stops) | (self.order >= len(self.old_rows))]

    def match_omitted_rows(self) -> np.ndarray:
        """Return the mask of `get_retry_mask`, for the rows in `order`."""
        earlier, later = self.earlier, self.later
        assert earlier.times is not None and later.times is not None
        question_indices = earlier.catalog.questions.find(later.catalog.questions)
        question = self._concatenate(earlier.question, question_indices[later.question])
        times = self._concatenate(earlier.times, later.times)
        keys = pd.MultiIndex.from_arrays([self.student, question, times])
        return np.asarray(keys[self.order].isin(keys.delete(self.order)))

    def build_log(self, log: _Log) -> _Log:
        """Return the joined rows, with the name and settings of `log`."""
        earlier, later = self.earlier, self.later
        catalog = earlier.catalog.union(later.catalog)
        question_indices = catalog.questions.find(later.catalog.questions).astype(np.int32)
        question = self._concatenate(earlier.question, question_indices[later.question])
        columns, row_counts = {}, [len(self.old_rows), len(self.new_rows)]
        for name in {**earlier.columns, **later.columns}:
            old = earlier.columns[name][self.old_rows] if name in earlier.columns else None
            new = later.columns[name][self.new_rows] if name in later.columns else None
            columns[name] = concatenate_columns([old, new], row_counts)[self.order]
        is_continuation = self._find_step_continuations()
        if "step" in columns or is_continuation.any():
            columns["step"] = self._join_steps(is_continuation)
        lengths = np.bincount(self.student[self.order], minlength=len(self.students))
        return replace(
            log,
            students=self.students,
            catalog=catalog,
            offsets=ragged.compute_offsets(lengths),
            question=question[self.order],
            correct=self._concatenate(earlier.correct, later.correct)[self.order],
            columns=columns,
        )

    def _find_step_continuations(self) -> np.ndarray:
        """Return a mask of the new rows that share a precise timestamp with their `previous`."""
        later = self.later
        old_times, new_times = self.earlier.times, later.times
        if old_times is None or new_times is None or not later.labelled:
            return np.zeros(len(self.new_rows), bool)
        if is_date_only(new_times) and is_date_only(old_times):
            return np.zeros(len(self.new_rows), bool)
        # A log with a history already shows where its first step starts.
        has_previous = (self.previous >= 0) & (later.history[later.student[self.new_rows]] == 0)
        return has_previous & (new_times[self.new_rows] == old_times[self.previous])

    def _join_steps(self, is_continuation: np.ndarray) -> np.ndarray:
        old_starts = self.earlier.step_start
        new_starts = self.later.step_start[self.new_rows]
        # An export may end in the middle of a step, which the next one repeats and finishes.
        previous = self.previous[ragged.find_run_starts(ragged.mark_run_starts(new_starts))]
        is_continued = np.isin(new_starts, self.new_rows[is_continuation])
        extends_old_step = (self.is_duplicate[new_starts] | is_continued) & (previous >= 0)
        new_steps = np.where(extends_old_step, old_starts[previous], -1 - new_starts)
        steps = np.concatenate([old_starts[self.old_rows], new_steps])[self.order]
        if self.has_late_rows and ragged.mark_run_starts(steps).sum() > len(np.unique(steps)):
            raise DataError(
                f"in time order, the late answers of {self.later.name} would split a step, whose "
                "answers must be adjacent. Give them that step's id, and read the tables as one."
            )
        return reindex_steps(self.student[self.order], steps)
