"""The online interface for many students, whose updates and predictions are batched."""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TypeVar

import numpy as np
import pandas as pd

from graphkt.arguments import checked, require
from graphkt.data.ids import Id, as_ids, parse_id
from graphkt.errors import ArgumentError, DataError, StoredFileError
from graphkt.online.engine import OnlineEngine
from graphkt.online.events import Event, parse_events
from graphkt.online.learner import Learner
from graphkt.online.rows import DESCRIPTION_KEYS, Records, Row, convert_to_records, parse_rows
from graphkt.online.state import LearnerState
from graphkt.online.steps import parse_step
from graphkt.reading.query_pairs import to_pairs_source
from graphkt.storage import Bytes
from graphkt.utils.logging import format_count, log_info

_Key = TypeVar("_Key")
_EVENT_KEYS = ("student", "question", "correct", "step", "answer_id")


class Learners(Mapping[str, Learner]):
    """Learners by student. Get them from `model.learners()` or `model.load_learners()`.

    Its calls return what the same calls on each `Learner` would, in far fewer passes of the model.
    Several threads may share it.
    """

    def __init__(self, engine: OnlineEngine, states: Iterable[LearnerState]) -> None:
        self._engine = engine
        self._lock = threading.RLock()
        self._learners: dict[str, Learner] = {}
        for state in states:
            if not state.student:
                raise DataError("a state names no student: create it with model.learner(student)")
            if state.student in self._learners:
                raise DataError(f"there are two states of student {state.student!r}")
            self._store_states([state])

    @classmethod
    def _from_bytes(
        cls, engine: OnlineEngine, states: Iterable[Bytes] | Mapping[str, Bytes]
    ) -> "Learners":
        if isinstance(states, Bytes):
            raise ArgumentError("states must be a list or a dict: for one, use load_learner")
        loaded = []
        for key, content in states.items() if isinstance(states, Mapping) else enumerate(states):
            if not isinstance(content, Bytes):
                raise ArgumentError(f"states[{key!r}] must be bytes, not {type(content).__name__}")
            try:
                state = engine.load_state(content)
            except StoredFileError as error:
                raise StoredFileError(f"states[{key!r}]: {error.message}", *error.hints) from error
            if isinstance(states, Mapping):
                _require_same_student(key, state)
            loaded.append(state)
        return cls(engine, loaded)

    def __setitem__(self, student: Id, learner: Learner) -> None:
        """Give `student` the state of `learner`, such as one rebuilt for a late answer."""
        require("the learner", learner, Learner)
        _require_same_student(student, learner._state)
        if learner._engine.fit.identity != self._engine.fit.identity:
            raise DataError("this learner is of another model, or of another fit of this one")
        with self._lock:
            self._store_states([learner._state])

    def __getitem__(self, student: Id) -> Learner:
        return self._learners[parse_id(student, "student")]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._learners))

    def __len__(self) -> int:
        return len(self._learners)

    @checked
    def observe(self, answers: pd.DataFrame | Iterable[Mapping[str, object]]) -> np.ndarray:
        """Count `answers`: all of them or, after an error, none. A new student gets a learner.

        Args:
            answers: A table, or a list of dicts, of `student`, `question`, `correct` and any
                keywords of `Learner.observe`. A student's answers count in the order of their
                timestamps, or else of the rows.

        Returns:
            For each row, False if its `answer_id` was already counted.
        """
        records = convert_to_records(answers, ("student", "question", "correct"))
        rows = self._parse_rows("observe", records)
        events: list[Event] = []
        try:
            for event in parse_events(records, rows):
                events.append(event)
        except DataError as error:
            raise type(error)(f"row {len(events)}: {error.message}", *error.hints) from None
        groups = _group_indices(_parse_students(records))
        for indices in groups.values():
            if len(indices) > 1 and not any(math.isnan(events[index].time) for index in indices):
                indices.sort(key=lambda index: events[index].time)
        with self._lock:
            by_student = [[events[index] for index in indices] for indices in groups.values()]
            states, flags = self._engine.observe(self._get_states(groups), by_student)
            self._store_states(states)
        are_new = np.zeros(len(events), bool)
        are_new[list(chain(*groups.values()))] = list(chain(*flags))
        return are_new

    @checked
    def predict(self, pairs: pd.DataFrame | Iterable[object]) -> pd.DataFrame:
        """Return `student`, `question` and the `probability` of a correct answer, were it asked
        next.

        Args:
            pairs: A table, or a list of dicts, of `student`, `question` and any keywords of
                `Learner.predict`; or a list of `(student, question)`. A list of questions, or a
                table without students, applies to every learner.
        """
        table = to_pairs_source(pairs, self._learners)
        if not isinstance(table, pd.DataFrame):
            raise ArgumentError("pairs must be a DataFrame or a list")
        index = table.index if "student" in table else None
        records = convert_to_records(table, ["question"])
        questions = as_ids([record["question"] for record in records], "question")
        # Labels and answer ids are ignored, so rows that are about to be observed are accepted.
        rows = self._parse_rows("predict", records)
        for row, question in zip(rows, questions, strict=True):
            row["question"] = question
        steps = [parse_step(record.get("step")) for record in records]
        if index is None:
            all_students = list(self)
            students = [student for student in all_students for _ in rows]
            rows *= len(all_students)
            steps *= len(all_students)
            questions *= len(all_students)
        else:
            students = _parse_students(records)
        probabilities = self._predict_rows(students, steps, rows)
        return pd.DataFrame(
            {"student": students, "question": questions, "probability": probabilities}, index
        )

    def _predict_rows(
        self, students: list[str], steps: list[str | None], rows: list[Row]
    ) -> np.ndarray:
        probabilities = np.zeros(len(rows))
        if new := [student for student in dict.fromkeys(students) if student not in self._learners]:
            log_info(
                f"{format_count(len(new), 'student')} without a learner will be treated as new, "
                f"such as {new[0]!r}"
            )
        with self._lock:
            for step, step_indices in _group_indices(steps).items():
                groups = _group_indices([students[index] for index in step_indices], step_indices)
                by_student = [[rows[index] for index in indices] for indices in groups.values()]
                states, predicted = self._engine.predict(self._get_states(groups), by_student, step)
                self._store_states(state for state in states if state.student in self._learners)
                probabilities[list(chain(*groups.values()))] = np.concatenate(predicted)
        return probabilities

    def to_bytes(self) -> dict[str, bytes]:
        """Return each student's state, as `Learner.to_bytes` does."""
        with self._lock:
            states = self._engine.flush_pending(self._get_states(self._learners))
            self._store_states(states)
        return {state.student: self._engine.serialize_state(state) for state in states}

    def _parse_rows(self, call: str, records: Records) -> list[Row]:
        """Validate and parse the further columns of `records`, for the method named `call`."""
        names = [name for name in dict.fromkeys(chain(*records)) if name not in _EVENT_KEYS]
        self._engine.validate_columns(call, names, (*_EVENT_KEYS, *DESCRIPTION_KEYS))
        return parse_rows(records, names)

    def _get_states(self, students: Iterable[str]) -> list[LearnerState]:
        learners = self._learners
        return [learners[s]._state if s in learners else LearnerState(s) for s in students]

    def _store_states(self, states: Iterable[LearnerState]) -> None:
        for state in states:
            if learner := self._learners.get(state.student):
                learner._state = state
            else:
                self._learners[state.student] = Learner._from_state(self._engine, state, self._lock)

    def __getstate__(self) -> tuple[OnlineEngine, list[LearnerState]]:
        """For `copy` and `multiprocessing`."""
        with self._lock:
            return self._engine, self._get_states(self._learners)

    def __setstate__(self, state: tuple[OnlineEngine, list[LearnerState]]) -> None:
        Learners.__init__(self, *state)

    def __repr__(self) -> str:
        answers = format_count(sum(learner.num_answers for learner in self.values()), "answer")
        model = type(self._engine.fit.model).__name__
        return f"Learners({format_count(len(self), 'student')}, {answers}, {model})"


def _require_same_student(student: Id, state: LearnerState) -> None:
    if not state.student or parse_id(student, "student") != state.student:
        raise DataError(
            f"the state under {student!r} is that of {state.student or 'no student'!r}: create it "
            "with model.learner(student)"
        )


def _parse_students(records: Records) -> list[str]:
    students = as_ids([record["student"] for record in records], "student")
    if "" in students:
        raise DataError(f"row {students.index('')} names no student")
    return students


def _group_indices(keys: list[_Key], indices: Iterable[int] | None = None) -> dict[_Key, list[int]]:
    """Group `indices`, by default the positions in `keys`, by their entry in `keys`."""
    groups: dict[_Key, list[int]] = {}
    for key, index in zip(keys, indices or range(len(keys)), strict=True):
        groups.setdefault(key, []).append(index)
    return groups
