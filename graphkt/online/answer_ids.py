"""Idempotency keys: the answer ids that a learner has counted."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import INEXACT_ID_MESSAGE, MAX_FLOAT_ID, as_labels
from graphkt.data.source_rows import NO_ANSWER_ID, hash_answer_ids
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.utils import ragged

_CHECKSUM_MASK = 0x7FFF


def compute_answer_checksum(question: str, correct: int) -> int:
    """Return the value that distinguishes a repeated delivery from another answer under the same
    id. States store it, so its definition is part of the file format."""
    return 2 * (zlib.crc32(question.encode()) & _CHECKSUM_MASK) + correct


def find_id_column(names: Iterable[str]) -> str | None:
    return next((name for name in names if normalize_column_name(name) == "answerid"), None)


def hash_id_column(log: Log, exact: bool = False) -> np.ndarray | None:
    """Hash the column `answer_id`, which `read_log` leaves without a role. With `exact`, ids that
    floats may have rounded raise `DataError`."""
    name = find_id_column([*log.columns, *log.catalog.attributes])
    column = None if name is None else log.column(name)
    if exact and isinstance(column, np.ndarray) and (np.abs(column) >= MAX_FLOAT_ID).any():
        raise DataError(f"{log.name}: an {name} {INEXACT_ID_MESSAGE}")
    return None if column is None else hash_answer_ids(as_labels(column))


class AnswerIdSet(NamedTuple):
    hashes: np.ndarray = np.zeros(0, np.uint64)  # sorted
    checksums: np.ndarray = np.zeros(0, np.uint16)

    @classmethod
    def from_log(cls, log: Log) -> Iterator["AnswerIdSet"]:
        """Return one set for each student of `log`."""
        hashes = hash_id_column(log)
        if hashes is None and log.source is not None:
            hashes = log.source.answer_ids
        if hashes is None:
            return iter([cls()] * log.num_students)
        student = log.student
        rows = np.lexsort((hashes, student))
        is_first = ragged.mark_run_starts(student[rows], hashes[rows])
        rows = rows[is_first & (hashes[rows] != NO_ANSWER_ID)]
        questions, inverse = np.unique(log.question[rows], return_inverse=True)
        if_wrong = [compute_answer_checksum(name, 0) for name in log.catalog.questions[questions]]
        checksums = (np.array(if_wrong, int)[inverse] + log.correct[rows]).astype(np.uint16)
        hashes = hashes[rows]
        spans = pairwise(student[rows].searchsorted(np.arange(log.num_students + 1)).tolist())
        return (cls(hashes[start:stop], checksums[start:stop]) for start, stop in spans)

    def get_checksum(self, answer_hash: np.uint64) -> int | None:
        index = self.hashes.searchsorted(answer_hash)
        is_counted = index < len(self.hashes) and self.hashes[index] == answer_hash
        return int(self.checksums[index]) if is_counted else None

    def merge(self, checksums: Mapping[np.uint64, int]) -> "AnswerIdSet":
        """Return the set with the new entries `checksums`, whose keys are hashes."""
        hashes = np.concatenate([self.hashes, np.fromiter(checksums, np.uint64)])
        values = np.concatenate([self.checksums, np.fromiter(checksums.values(), np.uint16)])
        order = hashes.argsort(kind="stable")  # which is fast on nearly sorted input
        return AnswerIdSet(hashes[order], values[order])
