"""Detection of duplicate answers in two logs without a common clock, by aligning sequences.

A duplicate has the same questions with nearly all the same labels. A retaken quiz has the same
questions too, but far fewer of its labels agree.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from graphkt.utils import ragged

_MIN_AGREEMENT = 0.97
_MIN_COVERAGE = 0.8
_MIN_RUN_LENGTH = 3  # shorter runs recur by coincidence
_MIN_PAIR_COUNT = 4
_SUFFICIENT_PAIR_COUNT = 8
_CONCLUSIVE_RUN_LENGTH = 30
_MIN_STUDENT_FRACTION = 0.05  # an export duplicates many students' answers, not a few
_HASH_BASE = 0x9E3779B97F4A7C15


@dataclass(frozen=True, eq=False)
class CommonRows:
    """One log's rows of the students that both logs have."""

    offsets: np.ndarray
    rows: np.ndarray  # indices in that log
    question: np.ndarray  # indices that are common to both logs
    correct: np.ndarray

    @cached_property
    def student(self) -> np.ndarray:
        return ragged.compute_list_indices(self.offsets)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def find_end_times(self, clock: np.ndarray) -> np.ndarray:
        """Return each student's maximum of `clock`, which has a value for each row."""
        return np.fmax.reduceat(clock, self.offsets[:-1])

    def to_keyed_frame(self, mask: np.ndarray, key: np.ndarray | int) -> pd.DataFrame:
        """Return the rows in `mask` as a table: student, question, `key`, attempt and label."""
        keys = {"student": self.student, "question": self.question, "key": key}
        frame = pd.DataFrame(keys)[mask]
        frame["attempt"] = frame.groupby(list(keys), sort=False).cumcount()
        return frame.assign(correct=self.correct[mask])


def lookup_old_labels(new: pd.DataFrame, old: pd.DataFrame) -> np.ndarray:
    """Return the label of the matching row of `old` for each row of `new`, or NaN.

    Both tables come from `CommonRows.to_keyed_frame`.
    """
    pairs = new.drop(columns="correct").merge(old, "left")
    return np.asarray(pairs["correct"], float)


@dataclass(frozen=True, eq=False)
class Alignment:
    """For each student, the number of paired rows of two logs, and of pairs with equal labels."""

    pair_counts: np.ndarray
    agreement_counts: np.ndarray
    is_significant: np.ndarray  # whether there are too many pairs for a coincidence

    @classmethod
    def from_attempts(
        cls, old: CommonRows, new: CommonRows, is_candidate: np.ndarray
    ) -> "Alignment":
        """Pair each question's n-th attempts, for the students in the mask `is_candidate`.

        This is robust to sorting and to a missing row.
        """
        mask = is_candidate[new.student]
        old_frame = old.to_keyed_frame(is_candidate[old.student], 0)
        labels = lookup_old_labels(new.to_keyed_frame(mask, 0), old_frame)
        student = new.student[mask]
        pair_counts = np.bincount(student, ~np.isnan(labels), len(is_candidate))
        agreement_counts = np.bincount(student, labels == new.correct[mask], len(is_candidate))
        covers_old = pair_counts >= np.maximum(_MIN_COVERAGE * old.lengths, _MIN_RUN_LENGTH)
        covers_new = pair_counts >= np.maximum(_MIN_COVERAGE * new.lengths, _SUFFICIENT_PAIR_COUNT)
        return cls(pair_counts, agreement_counts, covers_old | covers_new)

    def flag_students(
        self, is_candidate: np.ndarray, min_pair_count: int = _MIN_PAIR_COUNT
    ) -> np.ndarray:
        """Return a mask of the students in `is_candidate` whose pairs indicate duplicates."""
        is_selected = self.is_significant & is_candidate
        pair_count = self.pair_counts[is_selected].sum()
        min_student_count = _MIN_STUDENT_FRACTION * len(is_candidate)
        is_common = pair_count >= min_pair_count and is_selected.sum() >= min_student_count
        if is_common and self.agreement_counts[is_selected].sum() >= _MIN_AGREEMENT * pair_count:
            return is_selected
        agrees = self.agreement_counts >= _MIN_AGREEMENT * self.pair_counts
        return is_selected & agrees & (self.pair_counts >= _CONCLUSIVE_RUN_LENGTH)


@dataclass(frozen=True, eq=False)
class PrefixAlignment(Alignment):
    """Pairs the longest run of one log's questions that is a prefix of the other log.

    The run must reach the end of the student's rows in either log.
    """

    @classmethod
    def from_prefix(
        cls, first: CommonRows, second: CommonRows, is_candidate: np.ndarray, strict: bool = False
    ) -> "PrefixAlignment":
        """Align `first` with the start of `second`, for the students in `is_candidate`.

        With `strict`, a run must be a suffix of `first`, and all its labels must agree.
        """
        second_starts = second.offsets[:-1]
        is_run_start = first.question == second.question[second_starts][first.student]
        starts = np.flatnonzero(is_candidate[first.student] & is_run_start)
        student = first.student[starts]
        remaining_counts = first.offsets[student + 1] - starts
        lengths = np.minimum(remaining_counts, second.lengths[student])
        runs = starts, second_starts[student], lengths
        is_match = _compare_runs(first.question, second.question, *runs)
        has_equal_labels = _compare_runs(first.correct, second.correct, *runs)
        if strict:
            is_match &= has_equal_labels & (lengths == remaining_counts)
        ranked = np.lexsort((starts, has_equal_labels, lengths))
        ranked = ranked[is_match[ranked]]
        start = first.offsets[:-1].copy()
        length = np.zeros(len(is_candidate), np.int64)
        start[student[ranked]] = starts[ranked]  # the best run is assigned last
        length[student[ranked]] = lengths[ranked]

        offsets, rows = ragged.concatenate_ranges(start, start + length)
        _, paired_rows = ragged.concatenate_ranges(second_starts, second_starts + length)
        run_student = ragged.compute_list_indices(offsets)
        agrees = first.correct[rows] == second.correct[paired_rows]
        agreement_counts = np.bincount(run_student, agrees, len(length))
        is_other_question = first.question[rows] != first.question[start][run_student]
        is_varied = np.bincount(run_student, is_other_question, len(length)) > 0
        return cls(length, agreement_counts, is_varied & (length >= _MIN_RUN_LENGTH))

    def has_run_for_all(self, first: CommonRows, is_candidate: np.ndarray) -> bool:
        """Return whether every candidate student has a run, which makes short runs significant."""
        lengths = self.pair_counts[is_candidate]
        is_whole = np.array_equal(lengths, first.lengths[is_candidate])
        is_significant = is_whole or lengths.sum() >= _SUFFICIENT_PAIR_COUNT
        return bool(len(lengths) and lengths.all() and is_significant)


def _compare_runs(
    a: np.ndarray, b: np.ndarray, a_starts: np.ndarray, b_starts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return whether each run of `a` equals its run of `b`, by polynomial hashes in linear time."""
    if not len(lengths):
        return np.zeros(0, bool)
    powers = np.cumprod(np.full(max(len(a), len(b)), _HASH_BASE, np.uint64))

    def hash_runs(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(values) + 1, np.uint64)
        np.cumsum(values.astype(np.uint64) * powers[: len(values)], out=sums[1:])
        return sums[starts + lengths] - sums[starts]

    return hash_runs(a, a_starts) * powers[b_starts] == hash_runs(b, b_starts) * powers[a_starts]
