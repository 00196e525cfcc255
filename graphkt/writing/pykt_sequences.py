"""Conversion of a log to pyKT's columns, and their serialization as CSV."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphkt import storage
from graphkt.data.catalog import Catalog
from graphkt.data.ids import Ids
from graphkt.log.log import Log
from graphkt.reading.layouts.pykt import PADDING, SKILL_SEPARATOR
from graphkt.utils import ragged
from graphkt.writing.pykt_windows import Chunk, StudentChunks, split_by_question

_COLUMN_ORDER = (
    "questions", "concepts", "responses", "timestamps", "usetimes", "selectmasks", "is_repeat",
    "qidxs", "rest", "orirow", "cidxs",
)  # fmt: skip
_UNTAGGED = "untagged"
_MILLISECONDS = 1000
_PADDING = f"{PADDING},".encode()
_BUFFER_BYTES = 1 << 20

_Formatter = Callable[[Chunk], bytes]  # formats a column's values, with a comma after each


@dataclass(frozen=True)
class QuestionConcepts:
    """The skills of each question, as a ragged array. pyKT needs at least one per question."""

    skills: Ids
    offsets: np.ndarray
    skill_indices: np.ndarray

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> "QuestionConcepts":
        question_count = len(catalog.questions)
        if not len(catalog.skills):
            return cls(catalog.questions, np.arange(question_count + 1), np.arange(question_count))
        lengths = np.diff(catalog.offsets)
        skills = catalog.skills if lengths.all() else catalog.skills.union([_UNTAGGED])
        untagged_offsets = catalog.offsets[:-1][lengths == 0]
        skill_indices = np.insert(catalog.tags, untagged_offsets, skills.find([_UNTAGGED])[0])
        return cls(skills, ragged.compute_offsets(np.maximum(lengths, 1)), skill_indices)

    def join_skills(self) -> np.ndarray:
        lists = (self.skill_indices[start:stop] for start, stop in pairwise(self.offsets))
        return np.array([SKILL_SEPARATOR.join(map(str, indices)) for indices in lists], object)


@dataclass(frozen=True)
class PyKTSequences:
    """pyKT's columns, with a value for each position."""

    folds: np.ndarray
    first_uid: int
    offsets: np.ndarray
    columns: dict[str, np.ndarray]

    @classmethod
    def from_log(
        cls, log: Log, tags: QuestionConcepts, folds: np.ndarray, first_uid: int
    ) -> "PyKTSequences":
        columns = {
            "questions": log.question,
            "concepts": tags.join_skills()[log.question],
            "responses": log.correct,
        }
        if log.times is not None and np.isfinite(log.times).all():
            columns["timestamps"] = np.round(log.times * _MILLISECONDS).astype(np.int64)
        if "response_time" in log.columns:
            response_times = np.nan_to_num(np.asarray(log.columns["response_time"]))
            columns["usetimes"] = np.round(response_times * _MILLISECONDS).astype(np.int64)
        return cls(folds, first_uid, log.offsets, columns)

    def expand_skills(self, tags: QuestionConcepts) -> "PyKTSequences":
        """Return the sequences with one position for each skill of each answer."""
        questions = self.columns["questions"]
        starts, concepts = ragged.take_lists(tags.offsets, tags.skill_indices, questions)
        answer_index = ragged.compute_list_indices(starts)
        columns = {name: values[answer_index] for name, values in self.columns.items()}
        columns["concepts"] = concepts
        columns["is_repeat"] = (~ragged.mark_run_starts(answer_index)).astype(np.int8)
        return replace(self, offsets=starts[self.offsets], columns=columns)

    def add_concept_indices(self) -> "PyKTSequences":
        return replace(self, columns=self.columns | {"cidxs": np.arange(self.offsets[-1])})

    def add_question_indices(self) -> "PyKTSequences":
        answer_index = np.cumsum(1 - self.columns["is_repeat"], dtype=np.int64) - 1
        answer_stops = np.searchsorted(answer_index, answer_index, "right")
        index_columns = {
            "qidxs": answer_index,
            "rest": answer_stops - np.arange(len(answer_index)) - 1,
            "orirow": ragged.compute_list_indices(self.offsets),
        }
        return replace(self, columns=self.columns | index_columns)

    def iter_student_lines(self) -> StudentChunks:
        return enumerate(Chunk(range(*span)) for span in pairwise(self.offsets.tolist()))

    def iter_question_lines(self) -> StudentChunks:
        for student, (rows, *_) in self.iter_student_lines():
            is_repeat = self.columns["is_repeat"][rows.start : rows.stop] == 1
            for chunk in split_by_question(rows, is_repeat):
                yield student, chunk

    @cached_property
    def _formatters(self) -> dict[str, _Formatter]:
        return {name: _create_formatter(values) for name, values in self.columns.items()}

    def write(self, path: Path, lines: StudentChunks, length: int | None = None) -> None:
        """Write `lines` to `path`. If `length` is set, pad them to it and add `selectmasks`."""
        formatters = self._formatters | ({"selectmasks": _format_mask} if length else {})
        names = [name for name in _COLUMN_ORDER if name in formatters]
        column_formatters = [formatters[name] for name in names]
        with (
            storage.write_atomically(path) as temporary_path,
            temporary_path.open("wb", _BUFFER_BYTES) as file,
        ):
            file.write(",".join(["fold", "uid", *names]).encode() + b"\n")
            for student, chunk in lines:
                padding = _PADDING * (length - chunk.length if length else 0)
                cells = b'","'.join(
                    [(format_chunk(chunk) + padding)[:-1] for format_chunk in column_formatters]
                )
                file.write(b'%d,%d,"%b"\n' % (self.folds[student], self.first_uid + student, cells))


def _create_formatter(values: np.ndarray) -> _Formatter:
    """Return a formatter that slices one string of all `values`, since chunks overlap."""
    strings = pa.array(values).cast(pa.large_string())
    string_list = pa.LargeListArray.from_arrays([0, len(strings)], strings)
    joined = pc.binary_join(string_list, pa.scalar(",", strings.type))[0]
    text = joined.as_buffer().to_pybytes() + b","
    starts = ragged.compute_offsets(pc.binary_length(strings).to_numpy() + 1).data

    def format_chunk(chunk: Chunk) -> bytes:
        rows, history, _ = chunk
        history_text = text[starts[history.start] : starts[history.stop]]
        return history_text + text[starts[rows.start] : starts[rows.stop]]

    return format_chunk


def _format_mask(chunk: Chunk) -> bytes:
    return _PADDING * chunk.context_length + b"1," * (chunk.length - chunk.context_length)
