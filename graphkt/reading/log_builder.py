"""Building a `Log` from parsed rows: sorting by time, merging duplicates and numbering steps."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from graphkt.data.answers import is_date_only, reindex_steps
from graphkt.data.catalog import Catalog
from graphkt.data.ids import Column, Labels
from graphkt.data.source_rows import SourceRows
from graphkt.errors import DataError, Hint, Option
from graphkt.log.log import Log
from graphkt.log.overlap import Repeats
from graphkt.reading.duplicates import DuplicateDetector, SkillCopyDetector
from graphkt.reading.options import REPEATS_OPTIONS
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

_BLOCK_ROWS = 2_000_000
_ROW_BITS = 32
_MINUTE = 60
_MAX_QUESTIONS_PER_SKILL = 2  # of a log whose questions may be skills
_SAME_TIME_REASON = "with the same student, question and timestamp"
_CONFLICT_NOTE = "of them disagreed on right or wrong"


@dataclass
class ParsedRows:
    """Parsed rows in file order."""

    student: Labels
    question: np.ndarray
    correct: np.ndarray
    columns: dict[str, Column] = field(default_factory=dict)
    skill_cell: np.ndarray | None = None  # distinguishes rows that differ only in their skill
    answer_id: np.ndarray | None = None
    order: np.ndarray | None = None
    part: np.ndarray | None = None  # which part of its question a row answers
    ties: Literal["together", "in turn"] | None = None  # how answers of one timestamp were given
    describe_row: Callable[[int], str] = "row {}".format
    source: SourceRows | None = None
    repeats: Repeats = None
    # How to treat rows that only statistics show to be copies. None raises `DataError`.
    explicit_repeats: Repeats = "attempts"
    _merge_counts: Counter[str] = field(default_factory=Counter)  # merged rows, by reason

    def to_log(self, catalog: Catalog, name: str, notes: list[str]) -> Log:
        """Build the log. This empties `columns`, so that a large log is not in memory twice."""
        rows = self._select_answer_rows(notes)
        student, student_count = self.student.codes[rows], len(self.student.ids)
        may_tie = self.ties is not None and self.has_precise_times
        if (original := self._find_id_originals(rows)) is not None:
            rows = self._group_by_answer_id(rows, original)
            original = self._find_id_originals(rows)
        steps = None
        if "step" in self.columns:
            steps = np.concatenate([*map(self._convert_step_column, self._split_into_blocks(rows))])
        columns = {key: self.columns.pop(key)[rows] for key in list(self.columns)}
        if steps is None and may_tie:
            steps = self._compute_steps_from_ties(student, np.asarray(columns["timestamp"]), notes)
        if original is not None:
            steps = self._join_steps_by_id(rows, original, steps, notes)
        question, correct = self.question[rows].astype(np.int32, copy=False), self.correct[rows]
        time = np.asarray(columns["timestamp"]) if "timestamp" in columns else None
        is_skill_level = _is_possibly_skill_level(catalog)
        # Ids such as question + skill also give each copy a question of its own, with one skill.
        may_have_copies = is_skill_level or (time is None and np.diff(catalog.offsets).max() == 1)
        if self.explicit_repeats != "attempts" and may_have_copies:
            is_step_start = _find_step_starts(student, steps)
            item = question if is_skill_level else catalog.items.skill_set[question]
            copies = SkillCopyDetector(
                student, item, correct, time, is_step_start, lambda i: self.describe_row(rows[i])
            )
            resolved_starts = copies.resolve_steps(notes, merge=self.explicit_repeats == "merge")
            if resolved_starts is not is_step_start:
                steps = reindex_steps(student, np.cumsum(resolved_starts))
        return Log(
            students=self.student.ids,
            catalog=catalog,
            offsets=np.searchsorted(student, np.arange(student_count + 1, dtype=student.dtype)),
            question=question,
            correct=correct,
            history=np.zeros(student_count, np.int64),
            columns=columns if steps is None else columns | {"step": steps},
            name=name,
            source=self.source and self.source[rows],
            notes=tuple(notes),
        )

    @property
    def _time(self) -> np.ndarray | None:
        return np.asarray(self.columns["timestamp"]) if "timestamp" in self.columns else None

    @cached_property
    def has_precise_times(self) -> bool:
        """Whether there are timestamps that include a time of day."""
        return self._time is not None and not is_date_only(self._time)

    @property
    def _distinguishing_keys(self) -> list[np.ndarray]:
        """Arrays such that rows that differ in any of them are never one answer."""
        keys = (self._time, self.columns.get("step"), self.part)
        return [np.asarray(key) for key in keys if key is not None]

    def _select_answer_rows(self, notes: list[str]) -> np.ndarray:
        """Return the index of the first row of each answer, sorted by student and time."""
        codes = self.student.codes
        rows = _sort_rows_by_code(codes)
        blocks = (self._sort_by_time(block) for block in self._split_into_blocks(rows))
        rows = np.concatenate([*map(self._merge_duplicates, map(self._group_by_step, blocks))])
        conflict_count = self._merge_counts.pop(_CONFLICT_NOTE, 0)
        for reason, row_count in self._merge_counts.items():
            if row_count:
                notes.append(f"merged {format_count(row_count, 'repeated row')} {reason}")
        if conflict_count:
            notes.append(f"{conflict_count:,} {_CONFLICT_NOTE}; the first row's label stands")
            if self._merge_counts[_SAME_TIME_REASON]:
                notes[-1] += '. If they are retries, pass repeats="attempts"'
        if self.explicit_repeats == "attempts":
            return rows
        detector = DuplicateDetector(
            self.question, self.correct, [codes, *self._distinguishing_keys], self.describe_row
        )
        return detector.drop_duplicates(rows, notes, merge=self.explicit_repeats == "merge")

    def _find_id_originals(self, rows: np.ndarray) -> np.ndarray | None:
        """For each of `rows`, the index of its student's first row with the same answer id.

        None if no id is shared. With `repeats="attempts"`, one question may reuse an id.
        """
        if self.answer_id is None:
            return None
        student, ids = self.student.codes[rows], self.answer_id[rows]
        if ((ids[1:] > ids[:-1]) | (student[1:] != student[:-1])).all():
            return None
        indices, original = np.arange(len(rows)), find_first_rows(student, ids)
        if self.repeats == "attempts":
            question = self.question[rows]
            is_shared = np.isin(original, original[question != question[original]])
            original = np.where(is_shared, original, indices)
        return None if np.array_equal(original, indices) else original

    def _group_by_answer_id(self, rows: np.ndarray, original: np.ndarray) -> np.ndarray:
        """Make the rows of one answer id consecutive where only the file's order separates them."""
        keys = (self.student.codes, self.order, self._time, self.columns.get("step"))
        sorted_keys = (np.asarray(key)[rows] for key in keys if key is not None)
        tie = np.cumsum(ragged.mark_run_starts(*sorted_keys))
        return rows[np.argsort(find_first_rows(tie, original), kind="stable")]

    def _join_steps_by_id(
        self, rows: np.ndarray, original: np.ndarray, steps: np.ndarray | None, notes: list[str]
    ) -> np.ndarray:
        """Return step numbers in which all rows of one answer id share a step."""
        student = self.student.codes[rows]
        step = np.cumsum(_find_step_starts(student, steps))
        by_id = np.argsort(original, kind="stable")
        is_copy = ~ragged.mark_run_starts(original[by_id])
        copies, previous = by_id[is_copy], by_id[np.flatnonzero(is_copy) - 1]
        distance = step[copies] - step[previous]
        if (distance > 1).any():
            raise DataError(
                f"{self.describe_row(rows[copies[np.argmax(distance > 1)]])}: an earlier row of "
                "this student has the same answer id, but the timestamps, order or steps put other "
                "answers between them, so this row would be predicted from its own label.",
                Hint(
                    "Pass {} if they are different answers. Otherwise give them the same "
                    "timestamp, order and step.",
                    Option("answer_id", False),
                ),
            )
        notes.append(
            f"{format_count(len(copies), 'row')} repeat the answer id of an earlier row of their "
            "student. The rows of one id are one step and do not see each other; if they are "
            "different answers, pass answer_id=False"
        )
        is_new_step = np.ones(step[-1] + 1, bool)
        is_new_step[step[copies[distance == 1]]] = False
        return reindex_steps(student, np.cumsum(is_new_step)[step])

    def _split_into_blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split `rows` between students, into blocks small enough to bound the memory of a pass."""
        if len(rows) <= _BLOCK_ROWS:
            return [rows]
        student = self.student.codes[rows]
        boundaries = np.unique(np.searchsorted(student, student[_BLOCK_ROWS::_BLOCK_ROWS]))
        return np.split(rows, boundaries[boundaries > 0])

    def _sort_by_time(self, rows: np.ndarray) -> np.ndarray:
        student = self.student.codes[rows]
        keys = [key[rows] for key in (self.order, self._time) if key is not None]
        same_student = student[1:] == student[:-1]
        if any(((key[1:] < key[:-1]) & same_student).any() for key in keys):
            return rows[np.lexsort([*keys, student])]
        return rows

    def _group_by_step(self, rows: np.ndarray) -> np.ndarray:
        """Reorder `rows` so that, among equal timestamps, the rows of a step are adjacent."""
        if self._time is None or self.order is not None or "step" not in self.columns:
            return rows
        step = np.asarray(self.columns["step"])[rows]
        is_run_start = ragged.mark_run_starts(self.student.codes[rows], self._time[rows])
        if not ((step[1:] < step[:-1]) & ~is_run_start[1:]).any():
            return rows
        return rows[np.argsort(group_rows(np.cumsum(is_run_start), step).ngroup(), kind="stable")]

    def _merge_duplicates(self, rows: np.ndarray) -> np.ndarray:
        time = self._time
        if self.answer_id is not None:
            rows = self._merge_by_key(rows, self.answer_id, "with the same answer id")
        if self.repeats == "attempts":
            return rows
        if time is not None:
            # A bare date cannot distinguish a second attempt from a duplicate row, so only rows
            # that list one answer's skills are merged.
            is_exact = self.repeats == "merge" or self.has_precise_times
            if not is_exact and self.skill_cell is None:
                return rows
            return self._merge_by_key(rows, time, _SAME_TIME_REASON, by_skill=not is_exact)
        if self.skill_cell is None:
            return rows
        is_run_start = ragged.mark_run_starts(self.student.codes[rows], self.question[rows])
        if self.repeats == "merge":
            run = np.empty(len(self.question), np.int64)
            run[rows] = np.cumsum(is_run_start)
            return self._merge_by_key(rows, run, "that list one answer's skills", by_skill=True)
        is_same_answer = ~is_run_start & ~ragged.mark_run_starts(self.correct[rows])
        if (is_ambiguous := is_same_answer & ragged.mark_run_starts(self.skill_cell[rows])).any():
            raise DataError(
                f"{self.describe_row(rows[np.argmax(is_ambiguous)])}: this row differs from the "
                "student's previous row only in its skill, and no shared answer id or timestamp "
                "explains it.",
                Hint(
                    "Pass {} if such rows are one answer, listed once for each skill, or {} if "
                    "each is an attempt.",
                    *REPEATS_OPTIONS,
                ),
            )
        return rows

    def _merge_by_key(
        self, rows: np.ndarray, key: np.ndarray, reason: str, by_skill: bool = False
    ) -> np.ndarray:
        """Return `rows` without those that repeat a preceding row's student, question and `key`."""
        sorted_key, student = key[rows], self.student.codes[rows]
        if ((sorted_key[1:] >= sorted_key[:-1]) | (student[1:] != student[:-1])).all():
            is_run_start = ragged.mark_run_starts(student, sorted_key)  # equal keys are adjacent
            candidates = np.flatnonzero(~_find_singleton_runs(is_run_start))
        else:
            candidates = np.arange(len(rows))
        if not len(candidates):
            return rows
        candidate_rows = rows[candidates]
        columns = (self.student.codes, self.question, key, *self._distinguishing_keys)
        keys = [column[candidate_rows] for column in columns]
        if by_skill and self.skill_cell is not None:
            # The second occurrence of a skill belongs to a second answer.
            keys.append(group_rows(*keys, self.skill_cell[candidate_rows]).cumcount().to_numpy())
        first_rows, correct = find_first_rows(*keys), self.correct[candidate_rows]
        is_duplicate = first_rows != np.arange(len(candidates))
        self._merge_counts[reason] += int(is_duplicate.sum())
        self._merge_counts[_CONFLICT_NOTE] += int(np.count_nonzero(correct != correct[first_rows]))
        return np.delete(rows, candidates[is_duplicate])

    def _compute_steps_from_ties(
        self, student: np.ndarray, time: np.ndarray, notes: list[str]
    ) -> np.ndarray | None:
        """Return each answer's step number, or None if no student has two equal timestamps."""
        is_run_start = ragged.mark_run_starts(student, time)
        if is_run_start.all():
            return None
        if self.ties == "in turn":  # numbered, so that `to_frame()` is read back the same
            return reindex_steps(student, np.arange(len(student)))
        is_tied = ~_find_singleton_runs(is_run_start)
        resolution = "timestamp" if np.any(time[is_tied] % _MINUTE) else "whole minute"
        notes.append(
            f"{format_count(int(is_tied.sum()), 'answer')} share a {resolution} with another of "
            "their student's. Each such group is one step, whose answers do not see each other; if "
            "they were given one after another, pass step=False"
        )
        return reindex_steps(student, time)

    def _convert_step_column(self, rows: np.ndarray) -> np.ndarray:
        student, step = self.student.codes[rows], np.asarray(self.columns["step"])[rows]
        if ((step[1:] < step[:-1]) & (student[1:] == student[:-1])).any():
            starts = np.flatnonzero(ragged.mark_run_starts(student, step))
            runs = pd.DataFrame({"student": student[starts], "step": step[starts]})
            if (is_reopened := runs.duplicated()).any():
                raise DataError(
                    f"{self.describe_row(rows[starts[is_reopened.idxmax()]])}: this step comes "
                    "back after the student began another. Answers that share a step were given "
                    "together, so they must be consecutive in time.",
                    Hint("If the column means something else, pass {}.", Option("step", False)),
                )
        return reindex_steps(student, step)


def group_rows(*columns: np.ndarray) -> "pd.api.typing.DataFrameGroupBy":
    """Group the rows that have the same values in all `columns`, in order of appearance."""
    frame = pd.DataFrame(dict(enumerate(columns)))
    return frame.groupby(list(frame), sort=False)


def find_first_rows(*columns: np.ndarray) -> np.ndarray:
    """For each row, the index of the first row with the same values in all `columns`."""
    group = group_rows(*columns).ngroup().to_numpy()
    return np.unique(group, return_index=True)[1][group]


def _find_step_starts(student: np.ndarray, steps: np.ndarray | None) -> np.ndarray:
    return np.ones(len(student), bool) if steps is None else ragged.mark_run_starts(student, steps)


def _is_possibly_skill_level(catalog: Catalog) -> bool:
    skill_count = len(catalog.skills)
    return not skill_count or len(catalog.questions) <= _MAX_QUESTIONS_PER_SKILL * skill_count


def _sort_rows_by_code(codes: np.ndarray) -> np.ndarray:
    """Return a stable `argsort` of `codes`.

    Sorting integers that pack each code with its row index is several times faster.
    """
    rows = np.arange(len(codes), dtype=np.int32)
    if not (codes[1:] < codes[:-1]).any():
        return rows
    keys = codes.astype(np.int64)
    keys <<= _ROW_BITS
    keys |= rows
    keys.sort()
    return keys.astype(np.int32)  # the low bits


def _find_singleton_runs(is_run_start: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that form a run of length 1."""
    return is_run_start & np.append(is_run_start[1:], True)
