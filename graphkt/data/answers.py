"""The arrays of a log, and the per-row properties derived from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from graphkt.data.catalog import Catalog
from graphkt.data.ids import Column, Ids, Labels, is_vectors
from graphkt.data.source_rows import SourceRows
from graphkt.errors import DataError
from graphkt.utils import ragged

UNKNOWN = -1  # in `correct`: an unlabeled answer, which can only be predicted
MIN_EPOCH_SECONDS = 1e8  # smaller timestamps are counts or offsets, not dates
SECONDS_PER_DAY = 86_400
ByStudent = np.ndarray | float  # a value for each student, or one for all


@dataclass(frozen=True, eq=False, repr=False)
class Answers:
    """Rows grouped by student, in each student's time order. `Log` adds the public operations."""

    students: Ids
    catalog: Catalog
    offsets: np.ndarray  # student s has the rows offsets[s]:offsets[s + 1]
    question: np.ndarray
    correct: np.ndarray  # 1, 0 or UNKNOWN
    history: np.ndarray  # the number of history rows of each student
    columns: dict[str, Column] = field(default_factory=dict)  # timestamp (seconds), step, others
    blind: bool = False  # if True, predictions may use only the history's labels
    name: str = "log"
    source: SourceRows | None = None

    def __len__(self) -> int:
        return len(self.question) - int(self.history.sum())

    @property
    def num_students(self) -> int:
        return len(self.students)

    @property
    def num_questions(self) -> int:
        return len(self.catalog.questions)

    @property
    def num_skills(self) -> int:
        return len(self.catalog.skills)

    @cached_property
    def labelled(self) -> bool:
        """Whether every row's label is known."""
        return bool(self.correct.min(initial=0) != UNKNOWN)

    @property
    def student(self) -> np.ndarray:
        """Each row's student index."""
        return ragged.compute_list_indices(self.offsets)

    @property
    def position(self) -> np.ndarray:
        """Each row's position among the rows of its student, from 0."""
        return np.arange(len(self.question)) - self.offsets[self.student]

    @property
    def own_starts(self) -> np.ndarray:
        """The index of each student's first target row, which follows their history."""
        return self.offsets[:-1] + self.history

    @property
    def labelled_stops(self) -> np.ndarray:
        """The end index of each student's labelled rows. Unlabelled rows always come last."""
        if self.labelled:
            return self.offsets[1:]
        unlabeled_students = self.student[self.correct == UNKNOWN]
        return self.offsets[1:] - np.bincount(unlabeled_students, minlength=self.num_students)

    @property
    def is_target(self) -> np.ndarray:
        """A mask of the target rows: the log's answers, as opposed to its history."""
        if not self.history.any():
            return np.ones(len(self.question), bool)
        return self.position >= self.history[self.student]

    def scored(self, skip_first: bool = True) -> np.ndarray:
        """Return a mask of the rows that metrics cover: by default, all target rows but a student's
        first.

        `skip_first` has no effect in a blind log, where the first answer is like any other. Nor
        does it skip a first step of several answers, since none of them is the first.
        """
        is_scored = self.is_target
        if skip_first and not self.blind:
            first = self.offsets[:-1]
            if "step" in self.columns:
                step, last = np.asarray(self.columns["step"]), self.offsets[1:] - 1
                first = first[(first == last) | (step[first] != step[np.minimum(first + 1, last)])]
            is_scored[first] = False
        return is_scored

    @property
    def times(self) -> np.ndarray | None:
        """Each row's timestamp in seconds, or NaN. None if the log has no timestamps."""
        return np.asarray(self.columns["timestamp"]) if "timestamp" in self.columns else None

    @property
    def step_start(self) -> np.ndarray:
        """For each row, the index of the first row of its step."""
        if "step" not in self.columns:
            return np.arange(len(self.question), dtype=np.int32)
        step = np.asarray(self.columns["step"])
        return ragged.find_run_starts(ragged.mark_run_starts(self.student, step))

    @cached_property
    def horizon(self) -> np.ndarray:
        """For each row, the index of the first row that its prediction may not use."""
        if self.labelled and not self.blind:
            return self.step_start
        if self.blind and not self.history.any():
            return self.offsets[:-1].astype(np.int32)[self.student]
        stops = self.labelled_stops
        if self.blind:
            stops = np.minimum(stops, self.own_starts)
        # A partly masked step is masked entirely.
        step_start = np.append(self.step_start, np.int32(len(self.question)))
        return np.minimum(step_start[:-1], step_start[stops][self.student])

    def last_before(self, values: np.ndarray, first: ByStudent) -> np.ndarray:
        """Return, for each row, the entry of `values` at the last row before its `horizon`.

        A row without such a row gets `first`: a scalar, or an array with a value for each student.
        """
        student = self.student
        has_previous = self.horizon > self.offsets[student]
        default = first[student] if isinstance(first, np.ndarray) else first
        return np.where(has_previous, values[self.horizon - 1], default)

    def column(self, name: str) -> Column | None:
        """Return the column `name`, with a value for every row, or None if the log lacks it."""
        if name in self.columns:
            return self.columns[name]
        if name in self.catalog.attributes:
            if is_vectors(self.catalog.attributes[name]):
                raise DataError(f"{name!r} holds a vector for each question, so it is not a column")
            return self.catalog.attributes[name][self.question]
        if name == "correct":
            labels = self.correct.astype(np.int64)
            return labels if self.labelled else np.where(labels == UNKNOWN, np.nan, labels)
        if name == "student":
            return Labels(self.student, self.students)
        if name == "question":
            return Labels(self.question, self.catalog.questions)
        return self.catalog.join_skill_ids()[self.question] if name == "skills" else None

    @property
    def column_names(self) -> list[str]:
        skills = ["skills"] if self.num_skills else []
        attributes = [name for name, c in self.catalog.attributes.items() if not is_vectors(c)]
        names = ["student", "question", "correct", *skills, *self.columns, *attributes]
        return list(dict.fromkeys(names))

    def take(self, students: np.ndarray, stops: np.ndarray | None = None) -> Self:
        """Return the rows of the student indices `students`, each up to its row in `stops`."""
        stops = self.offsets[students + 1] if stops is None else stops
        return self._with_rows(students, *ragged.concatenate_ranges(self.offsets[students], stops))

    def select_rows(
        self, students: np.ndarray, lengths: np.ndarray, rows: np.ndarray, history: np.ndarray
    ) -> Self:
        """Return a log of `rows`, in which `students[i]` has `lengths[i]` consecutive rows.

        The first `history[i]` of those are history. Steps are reindexed.
        """
        log = self._with_rows(students, ragged.compute_offsets(lengths), rows)
        if "step" in log.columns:
            log.columns["step"] = reindex_steps(log.student, np.asarray(log.columns["step"]))
        return replace(log, history=history)

    def permute_students(self, seed: int) -> np.ndarray:
        """Return the student indices in a random order that is independent of the file's order."""
        by_id = np.array(sorted(range(self.num_students), key=self.students.names.__getitem__))
        return by_id[np.random.default_rng(seed).permutation(self.num_students)]

    def _with_rows(
        self, students: np.ndarray, offsets: np.ndarray, rows: np.ndarray | slice
    ) -> Self:
        return replace(
            self,
            students=Ids(self.students[students]),
            offsets=offsets,
            question=self.question[rows],
            correct=self.correct[rows],
            history=self.history[students],
            columns={name: column[rows] for name, column in self.columns.items()},
            source=self.source and self.source[rows],
        )


def reindex_steps(student: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return each row's step index: runs of equal `step`, counted from 0 for each `student`."""
    run_index = np.cumsum(ragged.mark_run_starts(student, step), dtype=np.int32)
    return run_index - run_index[ragged.find_run_starts(ragged.mark_run_starts(student))]


def is_date_only(times: np.ndarray) -> bool:
    """Return whether all `times` are midnights, which cannot tell a retry from a duplicate row."""
    return not (np.any(times[:1000] % SECONDS_PER_DAY) or np.any(times % SECONDS_PER_DAY))
