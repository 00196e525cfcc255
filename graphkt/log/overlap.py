"""Detection of the answers that two logs share, as successive cumulative exports do."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from graphkt.data.answers import UNKNOWN, Answers, is_date_only
from graphkt.data.source_rows import NO_ANSWER_ID
from graphkt.errors import DataError, Hint, Option
from graphkt.log.sequence_alignment import Alignment, CommonRows, PrefixAlignment, lookup_old_labels
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

Repeats = Literal["merge", "attempts"] | None
_MIN_ROWS_ON_SHARED_DATE = 3
_MIN_NEAR_DUPLICATE_PAIRS = 8
_MIN_MISTAKE_COUNT = 20  # needed to overrule timestamps that mark the answers as new


class _Conflict(NamedTuple):
    """A reason why two logs cannot be joined. `problem` follows a student's id in the error."""

    problem: str
    hints: tuple[Hint, ...] = ()


_MERGE, _ATTEMPTS = Option("repeats", "merge"), Option("repeats", "attempts")
_UNLABELED = _Conflict("has answers without labels in the earlier log.")
_OUT_OF_ORDER = _Conflict(
    "has answers in the later log from before the earlier log ends.",
    (
        Hint("Put the logs in time order or, to interleave them, read their tables as one."),
        Hint(
            "If these are late answers, read both logs with timestamps and a unique {}.",
            Option("answer_id"),
        ),
        Hint(
            "If their timestamps differ in clock or precision, read both with {} and {}.",
            Option("timestamp", False),
            Option("order", False),
        ),
    ),
)
_OTHER_ID = _Conflict(
    "has an answer to the same question at the same time in both, under different answer ids.",
    (
        Hint(
            "Pass {} if the later log holds only new answers, or {} if it repeats answers under "
            "new ids.",
            _ATTEMPTS,
            _MERGE,
        ),
    ),
)
_OTHER_LABEL = _Conflict(
    "has one answer in both, but correct in one and incorrect in the other.",
    (Hint("If the later export corrects the earlier one, use it alone."),),
)
_AMBIGUOUS = _Conflict(
    "has the same answers in both, and no exact timestamps show whether they are duplicates.",
    (
        Hint(
            "Pass {} if the later log repeats answers, as a cumulative export does, or {} if they "
            "are new attempts.",
            _MERGE,
            _ATTEMPTS,
        ),
    ),
)
_NEAR_DUPLICATE = _Conflict(
    "has the same answers in both, but the later log does not continue from them: its times, its "
    "order or a few rows differ.",
    (
        Hint("If it is a more complete export, use it alone."),
        Hint("If they are new attempts, pass {}.", _ATTEMPTS),
    ),
)


class LogOverlap:
    """The overlap of the logs `earlier` and `later`.

    Attributes:
        is_duplicate: A mask of the rows of `later` that `earlier` holds.
        is_late: A mask of the new rows of `later` that precede their student's last row of
            `earlier`. They are accepted only if answer ids show that they are new.
        notes: Descriptions of the result, for the user.

    Raises:
        DataError: A join would duplicate or reorder an answer.
    """

    def __init__(self, earlier: Answers, later: Answers, repeats: Repeats) -> None:
        self.earlier, self.later, self.repeats = earlier, later, repeats
        self.is_duplicate = np.zeros(len(later.question), bool)
        self.is_late = np.zeros(len(later.question), bool)
        self.notes: list[str] = []
        student_map = earlier.students.find(later.students)
        self.students = np.flatnonzero(student_map >= 0)
        if not len(self.students):
            return
        self.question_map = earlier.catalog.questions.find(later.catalog.questions)
        new_questions = np.flatnonzero(self.question_map < 0)
        self.question_map[new_questions] = earlier.num_questions + new_questions
        in_earlier = student_map[self.students]
        starts, stops = earlier.offsets[in_earlier], earlier.offsets[in_earlier + 1]
        offsets, rows = ragged.concatenate_ranges(starts, stops)
        self.old = CommonRows(offsets, rows, earlier.question[rows], earlier.correct[rows])
        starts, stops = later.own_starts[self.students], later.offsets[self.students + 1]
        offsets, rows = ragged.concatenate_ranges(starts, stops)
        question = self.question_map[later.question[rows]]
        self.new = CommonRows(offsets, rows, question, later.correct[rows])
        self._check_labels()
        is_candidate = ~self._has_earlier_as_history()
        matches = self._match_answer_ids()
        if repeats != "attempts" and is_candidate.any():
            is_duplicate = self._find_duplicates_by_id(matches, is_candidate)
            if is_duplicate is None:
                matches, is_duplicate = None, self._find_duplicates(is_candidate)
            self.is_duplicate[self.new.rows[is_duplicate]] = True
        self._check_order(None if matches is None else matches < 0)
        if row_count := int(self.is_duplicate.sum()):
            answers = format_count(row_count, "answer")
            self.notes.append(f"counted once {answers} that both logs hold")

    def _raise_if_any(self, students: np.ndarray, conflict: _Conflict) -> None:
        """Raise `DataError` with `conflict` for the first of `students`, a mask or indices."""
        if len(selected := self.students[students]):
            name = self.later.students.names[selected[0]]
            raise DataError(
                f"the later answers ({self.later.name}) cannot follow the earlier log "
                f"({self.earlier.name}), which is not their history: student {name!r} "
                f"{conflict.problem}",
                *conflict.hints,
            )

    def _get_join_keys(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the old and the new rows' key `name`, such as "order", if both logs have it."""
        old, new = _get_join_key(self.earlier, name), _get_join_key(self.later, name)
        return None if old is None or new is None else (old[self.old.rows], new[self.new.rows])

    def _check_labels(self) -> None:
        ends_unknown = self.old.correct[self.old.offsets[1:] - 1] == UNKNOWN
        starts_known = self.new.correct[self.new.offsets[:-1]] != UNKNOWN
        self._raise_if_any(ends_unknown & starts_known, _UNLABELED)

    def _check_order(self, has_new_id: np.ndarray | None) -> None:
        if clocks := self._get_join_keys("timestamp") or self._get_join_keys("order"):
            is_backdated = clocks[1] < self.old.find_end_times(clocks[0])[self.new.student]
            is_backdated &= ~self.is_duplicate[self.new.rows]
            if has_new_id is not None:
                self.is_late[self.new.rows] = is_backdated & has_new_id
                is_backdated &= ~has_new_id
            self._raise_if_any(self.new.student[is_backdated], _OUT_OF_ORDER)

    def _match_answer_ids(self) -> np.ndarray | None:
        """Return, for each new row, the old row with its student and answer id, or -1.

        Returns None unless every row has a timestamp and an id that identifies it in both logs. An
        id that recurs with another question or timestamp does not: each export may count its rows
        from 1.
        """
        times = self._get_join_keys("timestamp")
        if times is None or any(np.isnan(values).any() for values in times):
            return None
        keys = []
        for log, common in ((self.earlier, self.old), (self.later, self.new)):
            ids = None if log.source is None else log.source.answer_ids
            if ids is None or (ids[common.rows] == NO_ANSWER_ID).any():
                return None
            keys.append(pd.MultiIndex.from_arrays([common.student, ids[common.rows]]))
        if not (keys[0].is_unique and keys[1].is_unique):
            return None
        matches = keys[0].get_indexer(keys[1])
        differs = self.old.question[matches] != self.new.question
        differs |= times[0][matches] != times[1]
        return None if differs[matches >= 0].any() else matches

    def _find_duplicates_by_id(
        self, matches: np.ndarray | None, is_candidate: np.ndarray
    ) -> np.ndarray | None:
        """Return a mask of the duplicate new rows, or None if timestamps must decide.

        `matches` is the result of `_match_answer_ids`.
        """
        if matches is None:
            return None
        old, new = self.old, self.new
        is_duplicate = matches >= 0
        if is_duplicate.any():
            has_other_label = is_duplicate & (old.correct[matches] != new.correct)
            self._raise_if_any(new.student[has_other_label], _OTHER_LABEL)
            return np.asarray(is_duplicate)
        # No id is in both logs: either all rows are new, or each export makes its own ids.
        times = self._get_join_keys("timestamp")
        assert times is not None
        old_times, new_times = times
        old_end = old.find_end_times(old_times)[new.student]
        has_match = ~np.isnan(self._lookup_labels(old_times, new_times, new_times <= old_end))
        if has_match.any():
            shares_last_date = is_date_only(new_times) and (new_times >= old_end).all()
            if self.repeats is None and not shares_last_date:
                self._raise_if_any(new.student[has_match], _OTHER_ID)
            return None
        self._reject_shifted_clock(is_candidate)
        return np.asarray(is_duplicate)

    def _has_earlier_as_history(self) -> np.ndarray:
        """Return a mask of the students whose history in `later` starts with their old rows."""
        old = self.old
        starts = self.later.offsets[self.students]
        is_long_enough = self.later.history[self.students] >= old.lengths
        is_compared = is_long_enough[old.student]
        _, rows = ragged.concatenate_ranges(starts, starts + is_long_enough * old.lengths)
        differs = self.question_map[self.later.question[rows]] != old.question[is_compared]
        differs |= self.later.correct[rows] != old.correct[is_compared]
        return is_long_enough & (np.bincount(old.student[is_compared], differs, len(starts)) == 0)

    def _find_duplicates(self, is_candidate: np.ndarray) -> np.ndarray:
        """Return a mask of the duplicate new rows of the students in the mask `is_candidate`."""
        ids = self._get_join_keys("answer_id")
        if ids and (is_duplicate := self._match_by_key(*ids, is_candidate[self.new.student])).any():
            return is_duplicate
        for name in ("timestamp", "order"):
            clocks = self._get_join_keys(name)
            if clocks and not any(np.isnan(clock).any() for clock in clocks):
                return self._find_duplicates_by_clock(*clocks, is_candidate)
        return self._find_duplicates_by_sequence(is_candidate)

    def _lookup_labels(
        self, old_keys: np.ndarray, new_keys: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """Return the label of the old row that `_match_by_key` finds for each new row, or NaN."""
        old, new = self.old, self.new
        labels = np.full(len(new.rows), np.nan)
        if mask.any():
            candidates = old.to_keyed_frame(np.isin(old_keys, new_keys[mask]), old_keys)
            labels[mask] = lookup_old_labels(new.to_keyed_frame(mask, new_keys), candidates)
        return labels

    def _match_by_key(
        self, old_keys: np.ndarray, new_keys: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """Return a mask of the new rows in `mask` with an old row's student, question and key."""
        labels = self._lookup_labels(old_keys, new_keys, mask)
        has_match = ~np.isnan(labels)
        self._raise_if_any(self.new.student[has_match & (labels != self.new.correct)], _OTHER_LABEL)
        return has_match

    def _find_duplicates_by_clock(
        self, old_times: np.ndarray, new_times: np.ndarray, is_candidate: np.ndarray
    ) -> np.ndarray:
        old, new = self.old, self.new
        old_end = np.where(is_candidate, old.find_end_times(old_times), -np.inf)
        self._raise_if_any(new.find_end_times(new_times) < old_end, _OUT_OF_ORDER)
        is_early = new_times <= old_end[new.student]
        if not is_early.any():
            self._reject_shifted_clock(is_candidate)
            return is_early
        has_backdated_rows = (new_times < old_end[new.student]).any()
        if has_backdated_rows or self.repeats == "merge" or not is_date_only(new_times):
            return self._match_by_key(old_times, new_times, is_early)
        # Only the last date is in both, and a date cannot tell a duplicate from a new attempt.
        shares_date = new_times[new.offsets[:-1]] == old_end
        old_counts = np.bincount(old.student, old_times == old_end[old.student])[shares_date]
        strict = PrefixAlignment.from_prefix(old, new, shares_date, strict=True)
        if (strict.pair_counts[shares_date] < old_counts).any():
            return self._find_duplicates_by_sequence(shares_date)
        if old_counts.sum() < _MIN_ROWS_ON_SHARED_DATE:
            self._raise_if_any(shares_date, _AMBIGUOUS)
        return self._match_by_key(old_times, new_times, is_early)

    def _reject_shifted_clock(self, is_candidate: np.ndarray) -> None:
        """Raise if the new rows repeat even the old mistakes, as after a change of time zone."""
        new = self.new
        alignment = Alignment.from_attempts(self.old, new, is_candidate)
        is_duplicated = alignment.flag_students(is_candidate)
        mistake_count = np.sum(is_duplicated[new.student] & (new.correct == 0))
        if is_duplicated.sum() > is_candidate.sum() / 2 and mistake_count >= _MIN_MISTAKE_COUNT:
            self._raise_if_any(is_duplicated, _NEAR_DUPLICATE)

    def _find_duplicates_by_sequence(self, is_candidate: np.ndarray) -> np.ndarray:
        """Find duplicates without timestamps, where only `repeats` tells them from new attempts."""
        old, new = self.old, self.new
        strict = PrefixAlignment.from_prefix(old, new, is_candidate, strict=True)
        unordered = Alignment.from_attempts(old, new, is_candidate)
        alignments = [
            PrefixAlignment.from_prefix(old, new, is_candidate),
            PrefixAlignment.from_prefix(new, old, is_candidate),
            unordered,
        ]
        if self.repeats is None:
            if strict.has_run_for_all(old, is_candidate):
                self._raise_if_any(is_candidate, _AMBIGUOUS)
            for alignment in alignments:
                self._raise_if_any(alignment.flag_students(is_candidate), _AMBIGUOUS)
            if repeated_count := int(strict.pair_counts.sum()):
                self.notes.append(
                    f"kept as new {format_count(repeated_count, 'answer')} with which the later "
                    "log repeats the end of a student's earlier answers, which may be a "
                    'coincidence; if they are duplicates, pass repeats="merge"'
                )
            return np.zeros(len(new.rows), bool)
        for alignment in alignments:
            self._raise_if_any(alignment.flag_students(strict.pair_counts == 0), _NEAR_DUPLICATE)
        # If most students' runs are only a suffix of their history, the other rows are new.
        is_sliding = np.mean((strict.pair_counts > 0) & (strict.pair_counts < old.lengths)) > 0.5
        is_mostly_unpaired = unordered.pair_counts > 2 * strict.pair_counts
        is_near_duplicate = unordered.flag_students(is_mostly_unpaired, _MIN_NEAR_DUPLICATE_PAIRS)
        if not is_sliding or is_near_duplicate.mean() > 0.5:
            self._raise_if_any(is_near_duplicate, _NEAR_DUPLICATE)
        position = np.arange(len(new.rows)) - new.offsets[new.student]
        return position < strict.pair_counts[new.student]


def _get_join_key(log: Answers, name: str) -> np.ndarray | None:
    if name == "timestamp":
        return log.times
    return None if log.source is None else log.source.join_keys.get(name)
