"""Detection of answers that a log lists several times without an id, which leaks their labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from graphkt.errors import DataError, Hint, Option
from graphkt.reading.options import REPEATS_OPTIONS
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

_SAMPLE_ROWS = 200_000
_MIN_DOUBLED_FRACTION = 0.9
_MIN_RUN_COUNT = 2  # of each label
_MIN_REPEAT_COUNT = 30  # of each label, in a log that is only partly doubled
_MIN_CERTAIN_AGREEMENT = 0.98

_COPY_AGREEMENT = 0.95  # below 1, since two skills may also follow each other in separate answers
_MIN_PAIR_LABEL_COUNT = 5
_MIN_DETECTION_LOG_RATIO = 10.0
_MIN_MERGE_LOG_RATIO = 1.0  # low, since a false step hides one label and a missed copy leaks one
_MIN_COPY_COUNT = 100
_MIN_COPY_FRACTION = 0.01  # of all rows

_MIN_SEQUENCE_LABEL_COUNT = 4  # of each label, so that a sequence rarely recurs by chance
_MIN_DUPLICATE_SEQUENCES = 5
_MIN_DUPLICATE_FRACTION = 0.007  # it is 0.017 in ASSIST09 with copies, and under 0.002 without
_MIN_RATIO_TO_SHUFFLED = 4

ASSIST09_EXAMPLE = "as in the old ASSIST09 files, which list an answer once for each of its skills"


@dataclass(frozen=True)
class DuplicateDetector:
    """Detects consecutive copies of an answer under the same question."""

    question: np.ndarray
    correct: np.ndarray
    distinguishing_keys: list[np.ndarray]  # rows that differ in any of these are not copies
    describe_row: Callable[[int], str]

    def drop_duplicates(self, rows: np.ndarray, notes: list[str], merge: bool) -> np.ndarray:
        """Return the time-ordered `rows` without copies, if the log is fully or partly doubled.

        Raises `DataError` if there are copies and `merge` is False.
        """
        is_doubled = self._is_doubled(rows[:_SAMPLE_ROWS])
        blocks = (rows[start : start + _SAMPLE_ROWS] for start in range(0, len(rows), _SAMPLE_ROWS))
        if not is_doubled and not any(map(self._is_partly_doubled, blocks)):
            return rows
        is_run_start = self._find_run_starts(rows)
        if not merge:
            evidence = "such repeats hardly ever change the label"
            if is_doubled:
                evidence = "nearly every answer has such a duplicate"
            raise DataError(
                f"{self.describe_row(rows[np.argmin(is_run_start)])}: "
                f"{np.count_nonzero(~is_run_start):,} of {len(rows):,} rows repeat the row before, "
                f"and {evidence}. A model would copy the label, so scores would be too high.",
                Hint(
                    "Pass {} if they are copies, as when a column of skills was dropped, or {} "
                    "if each is an attempt.",
                    *REPEATS_OPTIONS,
                ),
            )
        is_original = self._find_attempts(rows, is_run_start) if is_doubled else is_run_start
        copy_count = int(np.count_nonzero(~is_original))
        notes.append(f"merged {format_count(copy_count, 'repeated row')} that copy the last")
        return rows[is_original]

    def _find_attempts(self, rows: np.ndarray, is_run_start: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` that start an attempt.

        A run twice as long as its question's typical run is two attempts.
        """
        lengths = np.diff(np.flatnonzero(is_run_start), append=len(rows))
        by_question = pd.Series(lengths).groupby(self.question[rows[is_run_start]])
        quantile = 1 - _MIN_DOUBLED_FRACTION
        copy_counts = by_question.transform("quantile", quantile, interpolation="lower")
        index_in_run = np.arange(len(rows)) - ragged.find_run_starts(is_run_start)
        return index_in_run % np.maximum(copy_counts.to_numpy(), 2).repeat(lengths) == 0

    def _find_run_starts(self, rows: np.ndarray, by_label: bool = True) -> np.ndarray:
        """Return a mask of the `rows` that differ from the preceding row."""
        keys = [self.question, *self.distinguishing_keys, *([self.correct] if by_label else [])]
        return ragged.mark_run_starts(*(key[rows] for key in keys))

    def _is_doubled(self, rows: np.ndarray) -> bool:
        """Whether nearly all `rows` of both labels are duplicated.

        A student who drills one question repeats right answers, but not every wrong one too.
        """
        starts = np.flatnonzero(self._find_run_starts(rows))
        has_duplicate, label = np.diff(starts, append=len(rows)) > 1, self.correct[rows[starts]]
        return all(
            len(runs) >= _MIN_RUN_COUNT and runs.mean() >= _MIN_DOUBLED_FRACTION
            for runs in (has_duplicate[label == 0], has_duplicate[label == 1])
        )

    def _is_partly_doubled(self, rows: np.ndarray) -> bool:
        repeat_indices = np.flatnonzero(~self._find_run_starts(rows, by_label=False))
        previous = self.correct[rows[repeat_indices - 1]]
        repeated = self.correct[rows[repeat_indices]]
        return has_label_agreement(previous, repeated, _MIN_REPEAT_COUNT, _MIN_CERTAIN_AGREEMENT)


def has_label_agreement(
    original: np.ndarray, repeated: np.ndarray, min_count: int, min_agreement: float
) -> bool:
    """Whether `repeated` copies `original`, tested on right and wrong answers separately."""
    return all(
        len(agrees) >= min_count and agrees.mean() >= min_agreement
        for agrees in (repeated[original == 0] == 0, repeated[original == 1] == 1)
    )


@dataclass(frozen=True)
class SkillCopyDetector:
    """Detects copies of an answer under several skills, where the skills serve as the questions.

    All arrays are in the log's order.
    """

    student: np.ndarray
    question: np.ndarray
    correct: np.ndarray
    time: np.ndarray | None
    is_step_start: np.ndarray  # whether each row starts a step
    describe_row: Callable[[int], str]

    def resolve_steps(self, notes: list[str], merge: bool) -> np.ndarray:
        """Return `is_step_start`, with each copy joined to the step of the preceding row.

        Raises:
            DataError: There are copies, and `merge` is False or they are not consecutive.
        """
        sample_size = min(len(self.student), _SAMPLE_ROWS)
        pairs = self._score_pairs(sample_size)
        copy_count = np.count_nonzero(pairs["is_certain"])
        if copy_count < (1 if merge else max(_MIN_COPY_COUNT, _MIN_COPY_FRACTION * sample_size)):
            self._check_duplicate_sequences(sample_size)
            return self.is_step_start
        if not merge:
            raise DataError(
                f"{self.describe_row(pairs['is_certain'].idxmax())}: {copy_count:,} of the first "
                f"{sample_size:,} rows follow a question or skill whose label they nearly always "
                f"repeat, {ASSIST09_EXAMPLE}. A model would copy such labels, which on "
                "ASSIST09 raises DKT's AUC from 0.76 to 0.83.",
                Hint(
                    "Pass {} to make such rows one step, so that they do not see each other, or {} "
                    "to keep them as separate answers.",
                    *REPEATS_OPTIONS,
                ),
                Hint("If a column identifies the answers, name it with {}.", Option("answer_id")),
            )
        pairs = self._score_pairs(len(self.student))
        copies = pairs.index[pairs["log_ratio"] > _MIN_MERGE_LOG_RATIO]
        notes.append(
            f"joined {format_count(len(copies), 'row')} to the step of the row before, since that "
            "pair of questions or skills nearly always shares its label"
        )
        is_step_start = self.is_step_start.copy()
        is_step_start[copies] = False
        return is_step_start

    def _score_pairs(self, row_count: int) -> pd.DataFrame:
        """Score each row that follows another question by all occurrences of that question pair.

        `log_ratio` is the log-likelihood ratio of copying against the log's overall agreement of
        consecutive labels. It is the same for every occurrence, so steps do not reveal labels.
        """
        keys = [key[:row_count] for key in (self.student, self.time) if key is not None]
        is_candidate = self.is_step_start[:row_count] & ~ragged.mark_run_starts(*keys)
        rows = np.flatnonzero(is_candidate & ragged.mark_run_starts(self.question[:row_count]))
        pair_keys = self.question[rows - 1].astype(np.int64) << 32 | self.question[rows]
        pair, distinct_pairs = pd.factorize(pair_keys)
        previous = self.correct[rows - 1]
        cell = 4 * pair + 2 * (previous == 1) + (previous == self.correct[rows])
        # Axes: the pair, the previous label, and whether the label is repeated.
        counts = np.bincount(cell, minlength=4 * len(distinct_pairs)).reshape(-1, 2, 2)
        totals = counts.sum(axis=0) + 1
        baseline = totals / totals.sum(axis=1, keepdims=True)
        copying = np.array([1 - _COPY_AGREEMENT, _COPY_AGREEMENT])
        # A label that the whole log repeats at least as often as a copy does is no evidence.
        weights = np.log(copying / baseline) * (baseline[:, 1:] < _COPY_AGREEMENT)
        log_ratio = (counts * weights).sum(axis=(1, 2))
        label_counts = counts.sum(axis=2)
        is_certain = (
            (log_ratio > _MIN_DETECTION_LOG_RATIO)
            & (label_counts >= _MIN_PAIR_LABEL_COUNT).all(axis=1)
            & (counts[:, :, 1] >= _MIN_CERTAIN_AGREEMENT * label_counts).all(axis=1)
        )
        return pd.DataFrame({"log_ratio": log_ratio[pair], "is_certain": is_certain[pair]}, rows)

    def _check_duplicate_sequences(self, row_count: int) -> None:
        """Raise `DataError` if students often have one label sequence under two skills.

        That is how copies appear in a file sorted by skill.
        """
        if self.time is not None or not self.is_step_start[:row_count].all():
            return
        rows = np.lexsort([self.question[:row_count], self.student[:row_count]])
        student, correct = self.student[rows], self.correct[rows]
        starts = np.flatnonzero(ragged.mark_run_starts(student, self.question[rows]))
        stops = np.append(starts[1:], row_count)
        right_counts = np.add.reduceat(correct, starts, dtype=np.int64)
        minority_counts = np.minimum(right_counts, stops - starts - right_counts)
        is_long = minority_counts >= _MIN_SEQUENCE_LABEL_COUNT
        spans = zip(starts[is_long], stops[is_long], strict=True)
        sequences = [correct[start:stop].tobytes() for start, stop in spans]
        sequence_students = student[starts[is_long]]
        shuffled_students = np.random.default_rng(0).permutation(sequence_students)
        duplicate_count, shuffled_count = (
            len(sequences) - len(set(zip(students.tolist(), sequences, strict=True)))
            for students in (sequence_students, shuffled_students)
        )
        threshold = max(
            _MIN_DUPLICATE_SEQUENCES + _MIN_RATIO_TO_SHUFFLED * shuffled_count,
            _MIN_DUPLICATE_FRACTION * len(sequences),
        )
        if duplicate_count >= threshold:
            raise DataError(
                f"{self.describe_row(0)} onwards: {duplicate_count:,} times, a student has the "
                f"same long sequence of labels under two questions or skills, {ASSIST09_EXAMPLE}. "
                "The copies are not consecutive, as in a file sorted by skill, so they cannot be "
                "merged.",
                Hint(
                    "Pass {} to score each row as an answer, which a model may have seen before. "
                    "kt.datasets.ASSIST09 has each answer once.",
                    Option("repeats", "attempts"),
                ),
            )
