"""Splitting of a student's rows into the lines of pyKT's sequence files."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

MIN_CHUNK_LENGTH = 3


class Chunk(NamedTuple):
    """One line of a sequence file: the rows in `history`, followed by those in `rows`."""

    rows: range
    history: range = range(0)
    context_length: int = 0  # the number of leading rows that are not scored

    @property
    def length(self) -> int:
        return len(self.history) + len(self.rows)

    def slice_rows(self, start: int, stop: int, context_length: int) -> "Chunk":
        history_length = len(self.history)
        rows = self.rows[max(start - history_length, 0) : max(stop - history_length, 0)]
        return Chunk(rows, self.history[start:stop], context_length)


_Splitter = Callable[[Chunk, int], Iterator[Chunk]]
StudentChunks = Iterable[tuple[int, Chunk]]  # each chunk with its student's index


def split_consecutive(sequence: Chunk, length: int) -> Iterator[Chunk]:
    """Yield disjoint chunks of `length` rows. Like pyKT, omit a very short last one."""
    for start in range(sequence.context_length // length * length, sequence.length, length):
        chunk = sequence.slice_rows(start, start + length, max(sequence.context_length - start, 0))
        if chunk.length >= MIN_CHUNK_LENGTH and chunk.context_length < chunk.length:
            yield chunk


def split_sliding(sequence: Chunk, length: int) -> Iterator[Chunk]:
    """Yield the first `length` rows, then a window of `length` that ends at each later row."""
    if sequence.context_length < length:
        yield sequence.slice_rows(0, length, sequence.context_length)
    for stop in range(max(length, sequence.context_length) + 1, sequence.length + 1):
        yield sequence.slice_rows(stop - length, stop, length - 1)


def split_by_question(rows: range, is_repeat: np.ndarray) -> Iterator[Chunk]:
    """Yield chunks in which a scored row never follows another skill of the same answer."""
    positions = np.arange(len(rows))
    answer_starts = np.maximum.accumulate(np.where(is_repeat, 0, positions)).tolist()
    is_chunk_start = is_repeat | np.append(True, is_repeat[:-1])
    for start, stop in pairwise([*positions[is_chunk_start].tolist(), len(rows)]):
        history = rows[: answer_starts[start]]
        if len(history) + stop - start > 1:
            yield Chunk(rows[start:stop], history, max(len(history), 1))


def split_lines(lines: StudentChunks, splitter: _Splitter, length: int) -> StudentChunks:
    return ((student, chunk) for student, sequence in lines for chunk in splitter(sequence, length))


def split_consecutive_if_long(sequence: Chunk, length: int) -> Iterator[Chunk]:
    """Split only from `length` rows on: pyKT's files by question keep sequences of two rows."""
    return split_consecutive(sequence, length) if sequence.length >= length else iter([sequence])
