"""Hashes of the answers that a model was fitted on, to detect them in a log that is scored."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphkt.data.answers import MIN_EPOCH_SECONDS
from graphkt.errors import Hint, Option
from graphkt.log import Log
from graphkt.log.joins import get_retry_mask
from graphkt.storage import storable
from graphkt.utils import ragged
from graphkt.utils.jit import compiled

_WINDOW = 8
_WINDOW_SAMPLING_PERIOD = 4
_CORRECT_BIT, _DATED_BIT = 1, 2  # of an outcome; its other bits are its question's hash
# Other students under the same ids, or the same ones a day later, match some answers by
# coincidence. A copy matches nearly all.
_MIN_MATCHES = 8
_MIN_MATCHES_AFTER_HISTORY = 30
_LIKELY_COPY, _CERTAIN_COPY = 0.5, 0.9  # fractions of the answers that match by prefix
_MIN_RECURRING_FRACTION = 0.98
_LIKELY_COPY_WINDOWS, _CERTAIN_COPY_WINDOWS = 1 / 3, 0.8  # fractions of matching windows

OVERLAP_HINTS = (
    Hint(
        "If these are other students under the same ids, as when two cohorts are both numbered "
        "from 1, read this log with {}.",
        Option("cohort", "a name"),
    ),
    Hint("If the same students gave them later, show that with timestamps."),
    Hint("Or pass all their earlier answers as history: new.after(old).", is_python_only=True),
)


@dataclass(frozen=True, eq=False)
class OverlapResult:
    """Masks over the rows of a log. A row that is neither seen nor unverified is new."""

    seen: np.ndarray
    unverified: np.ndarray  # its student gave the same answer in training, perhaps another time
    is_certain: bool = False  # whether the seen rows are too many, or too exact, for coincidence

    @property
    def in_sample(self) -> bool | None:
        """Whether any row was fitted on; None if that cannot be determined."""
        return True if self.seen.any() else None if self.unverified.any() else False

    @classmethod
    def from_log(
        cls, log: Log, fits: Iterable["TrainingHashes | MissingHashes"]
    ) -> "OverlapResult":
        """Find the overlap of `log` with the training answers of all `fits`."""
        seen, unverified = np.zeros((2, len(log.question)), bool)
        is_certain = False
        starts, stops = log.offsets[:-1], log.offsets[1:]
        for hashes in fits:
            students = np.flatnonzero(hashes.has_students(log))
            if len(students):
                _, rows = ragged.concatenate_ranges(starts[students], stops[students])
                overlap = hashes.find_overlap(log.take(students))
                seen[rows] |= overlap.seen
                unverified[rows] |= overlap.unverified
                is_certain |= overlap.is_certain
        seen &= ~get_retry_mask(log)
        return cls(seen, unverified & ~seen, is_certain)


@storable("Seen", 2, "timed students lengths answers windows outcome_offsets outcomes")
@dataclass(frozen=True, eq=False)
class TrainingHashes:
    """The hashes of one fit's answers.

    With a date, an answer is identified by its student, question and time. Without, by its prefix:
    the student's whole history up to it or, if the start was cut off, a window of the last few
    answers. After reordering, only its outcome remains: the student, the question and the label.
    """

    timed: bool  # whether all the answers had dates
    students: np.ndarray
    lengths: np.ndarray
    answers: np.ndarray
    windows: np.ndarray
    outcome_offsets: np.ndarray | None  # by student; None if the outcomes are unknown
    outcomes: np.ndarray | None

    @classmethod
    def from_log(cls, log: Log) -> "TrainingHashes":
        students, is_dated = log.students.hashes, _get_dated_mask(log)
        order = np.argsort(students)
        row_outcomes = _hash_outcomes(log) | is_dated * np.uint8(_DATED_BIT)
        starts, stops = log.own_starts[order], log.offsets[1:][order]
        outcomes = _deduplicate_outcomes(starts, stops, row_outcomes)
        answers, windows = _hash_answers(log, students, is_dated)
        if log.history.any():
            is_target = log.is_target
            answers, windows, is_dated = answers[is_target], windows[is_target], is_dated[is_target]
        windows = windows[windows > 0]
        answers.sort()
        windows.sort()
        lengths = np.diff(log.offsets) - log.history
        timed = bool(is_dated.all())
        return cls(timed, students[order], lengths[order], answers, windows, *outcomes)

    def has_students(self, log: Log) -> np.ndarray:
        """Return, for each student of `log`, whether some answer under that id was fitted on."""
        return _is_in_sorted(log.students.hashes, self.students)

    def find_overlap(self, log: Log) -> OverlapResult:
        """Classify the rows of `log`, all of whose students must pass `has_students`."""
        students, is_dated, is_target = log.students.hashes, _get_dated_mask(log), log.is_target
        indices, student = np.searchsorted(self.students, students), log.student
        prefixes, windows = _hash_answers(log, students, np.zeros_like(is_dated))
        by_prefix = _is_in_sorted(prefixes, self.answers)
        by_time = is_dated & _is_in_sorted(_hash_answers(log, students, is_dated)[0], self.answers)

        def count_by_student(mask: np.ndarray) -> np.ndarray:
            return np.bincount(student[mask], minlength=len(students))

        # Rows after a history that holds every fitted answer are new.
        lengths = self.lengths[indices]
        has_full_history = count_by_student((by_time | by_prefix) & ~is_target) >= lengths
        is_candidate = is_target & ~has_full_history[student]
        recurs, recurs_undated, had_other_label = self._find_recurrences(log, indices[student])

        def is_recurring(mask: np.ndarray, min_matches: int) -> bool:
            informative_count = np.sum(recurs & mask & ~had_other_label)
            has_min_fraction = np.sum(recurs & mask) >= _MIN_RECURRING_FRACTION * mask.sum()
            return bool(has_min_fraction and informative_count >= min_matches)

        unverified = recurs & is_candidate & (recurs_undated | ~is_dated)
        if is_recurring(is_target & ~is_candidate, _MIN_MATCHES_AFTER_HISTORY):
            unverified |= recurs & is_target
        if (by_time & is_target).any():
            return OverlapResult((by_time | by_prefix) & is_target, unverified, is_certain=True)

        match_count = np.sum(by_prefix & is_candidate)
        fraction = match_count / max(np.minimum(count_by_student(is_candidate), lengths).sum(), 1)
        if fraction > _LIKELY_COPY:
            is_certain = fraction >= _CERTAIN_COPY and match_count >= _MIN_MATCHES
            return OverlapResult(by_prefix & is_candidate, unverified, bool(is_certain))

        windows = windows[is_candidate & (windows > 0)]
        window_matches = int(_is_in_sorted(windows, self.windows).sum())
        window_fraction = window_matches / len(windows) if window_matches > 1 else 0
        is_likely_copy = is_recurring(is_candidate, _MIN_MATCHES)
        is_likely_copy |= window_fraction > _LIKELY_COPY_WINDOWS
        if window_fraction > _CERTAIN_COPY_WINDOWS or (is_likely_copy and unverified.any()):
            return OverlapResult(recurs & is_candidate, unverified, is_certain=True)
        if is_likely_copy:  # other timestamps prove nothing: they may be in another time zone
            unverified |= recurs & is_candidate
        return OverlapResult(np.zeros_like(is_target), unverified)

    def _find_recurrences(
        self, log: Log, student: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return for each row: whether its `student` gave that answer to that question in
        training, whether they did so without a date, and whether they gave the other answer."""
        if self.outcomes is None:  # a file of format 1 has none, so any answer may have occurred
            all_rows = np.ones(len(student), bool)
            return all_rows.copy(), all_rows & (not self.timed), all_rows

        def is_fitted(outcomes: np.ndarray) -> np.ndarray:
            return np.asarray(_has_outcome(self.outcome_offsets, self.outcomes, student, outcomes))

        same = _hash_outcomes(log)
        other = same ^ _CORRECT_BIT
        recurs_undated = is_fitted(same)
        had_other_label = is_fitted(other) | is_fitted(other | _DATED_BIT)
        return recurs_undated | is_fitted(same | _DATED_BIT), recurs_undated, had_other_label


@storable("Unrecorded", 1, "")
class MissingHashes:
    """Replaces the hashes in a model that was saved without them, so every row is unverified."""

    def has_students(self, log: Log) -> np.ndarray:
        return np.ones(log.num_students, bool)

    def find_overlap(self, log: Log) -> OverlapResult:
        return OverlapResult(seen=np.zeros(len(log.question), bool), unverified=log.is_target)


def _get_dated_mask(log: Log) -> np.ndarray:
    """Small timestamps are counts or offsets, which any other cohort has as well."""
    return np.zeros(len(log.question), bool) if log.times is None else log.times > MIN_EPOCH_SECONDS


def _is_in_sorted(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    if not len(known):
        return np.zeros(len(keys), bool)
    return np.asarray(known[np.searchsorted(known[:-1], keys)] == keys)


def _hash_outcomes(log: Log) -> np.ndarray:
    questions = log.catalog.questions.hashes.astype(np.uint32) << 2
    return np.asarray(questions[log.question] | (log.correct == 1))


def _hash_answers(
    log: Log, students: np.ndarray, is_dated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash of each row's time if `is_dated`, else of its prefix; and of its window."""
    times = np.zeros(0) if log.times is None else np.asarray(log.times, np.float64)
    questions = log.catalog.questions.hashes
    rows = log.question, log.correct, is_dated, times
    return _hash_rows(log.offsets, students, questions, *rows)  # type: ignore[no-any-return]


@compiled()
def _deduplicate_outcomes(
    starts: np.ndarray, stops: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(len(starts) + 1, np.int64)
    distinct = np.empty(len(outcomes), np.uint32)
    count = 0
    for student in range(len(starts)):
        for outcome in np.sort(outcomes[starts[student] : stops[student]]):
            if count == offsets[student] or outcome != distinct[count - 1]:
                distinct[count] = outcome
                count += 1
        offsets[student + 1] = count
    return offsets, distinct[:count]


@compiled()
def _has_outcome(
    offsets: np.ndarray, known: np.ndarray, student: np.ndarray, outcomes: np.ndarray
) -> np.ndarray:
    result = np.empty(len(outcomes), np.bool_)
    for row in range(len(outcomes)):
        student_outcomes = known[offsets[student[row]] : offsets[student[row] + 1]]
        index = np.searchsorted(student_outcomes, outcomes[row])
        result[row] = index < len(student_outcomes) and student_outcomes[index] == outcomes[row]
    return result


@compiled()
def _hash_pair(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state ^ value) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(29))


@compiled()
def _hash_rows(
    offsets: np.ndarray,
    students: np.ndarray,
    questions: np.ndarray,
    question: np.ndarray,
    correct: np.ndarray,
    is_dated: np.ndarray,
    times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    answers = np.empty(len(question), np.uint64)
    windows = np.zeros(len(question), np.uint64)
    last_rows = np.full(len(questions), -1)
    for student in range(len(students)):
        prefix, start = students[student], offsets[student]
        for row in range(start, offsets[student + 1]):
            question_hash, previous_row = questions[question[row]], last_rows[question[row]]
            prefix = _hash_pair(prefix, question_hash + np.uint64(correct[row]))
            if not is_dated[row]:
                answers[row] = prefix
            elif previous_row >= start and times[previous_row] == times[row]:
                # A second attempt on the same date.
                answers[row] = _hash_pair(answers[previous_row], question_hash)
            else:
                milliseconds = np.uint64(np.int64(np.rint(times[row] * 1000)))
                answers[row] = _hash_pair(
                    _hash_pair(students[student], milliseconds), question_hash
                )
            last_rows[question[row]] = row
            if row - start >= _WINDOW:
                window, changes = students[student], 0
                for other_row in range(row - _WINDOW + 1, row + 1):
                    outcome = questions[question[other_row]] + np.uint64(correct[other_row])
                    window = _hash_pair(window, outcome)
                    changes += question[other_row] != question[other_row - 1]
                # A run on one question recurs by coincidence.
                if changes > _WINDOW // 2 and window % np.uint64(_WINDOW_SAMPLING_PERIOD) == 0:
                    windows[row] = window
    return answers, windows
