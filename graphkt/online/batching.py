"""Batching of many learners' rows into as few passes of their model as possible."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphkt.base.predictor import PinnedFit
from graphkt.data import Catalog, Ids, IndexedQuestions, Labels
from graphkt.data.catalog import QuestionDescription
from graphkt.data.ids import Column
from graphkt.features.student_sums import State, TraceResult
from graphkt.log import Log
from graphkt.online.rows import DESCRIPTION_KEYS, Row, build_column
from graphkt.online.state import LearnerState
from graphkt.utils import ragged
from graphkt.utils.threads import limit_threads

MAX_BATCH_ROWS = 100_000
_MAX_BATCH_LEARNERS = 2048
_MIN_ROWS_FOR_THREADS = 256
_NON_COLUMN_KEYS = {"question", "correct", *DESCRIPTION_KEYS}


class TraceRequest(NamedTuple):
    state: LearnerState  # for its student, and its descriptions of new questions
    start: State
    rows: Sequence[Row]
    is_sequential: bool = False  # whether a row sees those before it, or only `start`


class QuestionOverrides(NamedTuple):
    """A learner's descriptions of some questions. Learners with equal ones can share a batch."""

    descriptions: frozenset[tuple[str, QuestionDescription]] = frozenset()
    attribute_catalog: Catalog | None = None

    @classmethod
    def from_state(cls, state: LearnerState, questions: Iterable[str]) -> "QuestionOverrides":
        known = state.descriptions
        pairs = [(q, known[q]) for q in questions if q in known] if known else None
        return cls(frozenset(pairs), state.attribute_catalog) if pairs else _NO_OVERRIDES

    def index_questions(self, fit: PinnedFit, catalog: Catalog) -> IndexedQuestions:
        descriptions = dict(self.descriptions)
        if self.attribute_catalog is not None:
            catalog = catalog.merge_metadata(self.attribute_catalog, descriptions)
        return fit.questions.index_questions(catalog, descriptions)


_NO_OVERRIDES = QuestionOverrides()


def compute_probabilities(fit: PinnedFit, requests: Sequence[TraceRequest]) -> list[np.ndarray]:
    """Return the probabilities of the rows of each of `requests`."""
    results = {}
    for indices, offsets, (probabilities, _) in _trace_batches(fit, requests):
        for index, start, stop in zip(indices, offsets, offsets[1:], strict=False):
            results[index] = probabilities[start:stop]
    return [results[index] for index in range(len(requests))]


def compute_next_states(fit: PinnedFit, requests: Sequence[TraceRequest]) -> list[State]:
    """Return the trace state after the rows of each of `requests`."""
    results: dict[int, State] = {}
    for indices, _, (_, states) in _trace_batches(fit, requests):
        results.update(zip(indices, states, strict=True))
    return [results[index] for index in range(len(requests))]


def _trace_batches(
    fit: PinnedFit, requests: Sequence[TraceRequest]
) -> Iterator[tuple[list[int], list[int], TraceResult]]:
    """Yield for each batch: its indices into `requests`, their row offsets, and the result."""
    groups: dict[tuple[QuestionOverrides, frozenset[str], bool], list[int]] = {}
    for index, (state, _, rows, is_sequential) in enumerate(requests):
        overrides = QuestionOverrides.from_state(state, (str(row["question"]) for row in rows))
        # To a model, a missing column is not the same as a blank cell.
        groups.setdefault((overrides, frozenset().union(*rows), is_sequential), []).append(index)
    for (overrides, keys, _), group in groups.items():
        for indices in _split_group(group, requests):
            batch = [requests[index] for index in indices]
            log = build_log(batch, keys)
            if len(log.question) >= _MIN_ROWS_FOR_THREADS:
                limit_threads()
            items = overrides.index_questions(fit, log.catalog)
            traced = fit.trace_batch(log, items, [request.start for request in batch])
            yield indices, log.offsets.tolist(), traced


def _split_group(indices: list[int], requests: Sequence[TraceRequest]) -> Iterator[list[int]]:
    start = row_count = 0
    for stop, index in enumerate(indices, 1):
        row_count += len(requests[index].rows)
        is_full = row_count >= MAX_BATCH_ROWS or stop - start == _MAX_BATCH_LEARNERS
        if is_full or stop == len(indices):
            yield indices[start:stop]
            start, row_count = stop, 0


def build_log(requests: list[TraceRequest], keys: frozenset[str]) -> Log:
    """Return a log with a student for each of `requests`, and the columns `keys` of their rows."""
    rows = [row for request in requests for row in request.rows]
    question = Labels.from_strings([row["question"] for row in rows])  # type: ignore[misc]
    correct = np.array([row.get("correct", 0) for row in rows], np.int8)
    columns: dict[str, Column] = {
        name: build_column(name, [row.get(name) for row in rows])
        for name in keys - _NON_COLUMN_KEYS
    }
    students = Ids([request.state.student for request in requests])
    offsets = ragged.compute_offsets(np.array([len(request.rows) for request in requests]))
    catalog = Catalog.from_question_ids(question.ids)
    history = np.zeros(len(students), np.int64)
    steps = np.arange(len(rows)) if requests[0].is_sequential else np.zeros(len(rows))
    columns["step"] = steps.astype(np.int32)
    blind = "correct" not in keys
    return Log(students, catalog, offsets, question.codes, correct, history, columns, blind=blind)
