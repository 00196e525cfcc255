"""Helpers for layouts that store each student's answers as lists."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.errors import DataError
from graphkt.reading.column_roles import RoleChoices
from graphkt.reading.document import Document
from graphkt.reading.formats.dataframe import to_chunked_array
from graphkt.reading.table import Table
from graphkt.utils import ragged

_OPTIONAL_ROLES = ("skills", "timestamp", "response_time", "answer_id", "order")


def get_named_roles(table: Table) -> RoleChoices:
    """Map each role to the column of the same name, or to False if `table` has none."""
    step = {"step"} & table.columns.keys()  # with False, tied answers would see each other
    roles = ("student", "question", "correct", *_OPTIONAL_ROLES, *step)
    return {role: role if role in table.columns else False for role in roles}


def generate_student_ids(document: Document, student_count: int) -> list[str]:
    """Return ids for anonymous students. The file name in them keeps different files apart."""
    return [f"{document.name}/{number}" for number in range(1, student_count + 1)]


def split_cells(cells: Sequence[str | None] | pa.ChunkedArray) -> pa.ListArray:
    text = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else pa.array(cells)
    return pc.split_pattern(text.cast(pa.large_string()), ",")


def get_list_lengths(lists: pa.ListArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def expand_sequences(
    source: str,
    describe_location: Callable[[int], str],
    scalars: Mapping[str, Sequence[str] | pa.ChunkedArray],
    lists: dict[str, pa.ListArray],
) -> Table:
    """Return a table with one row per item of `lists["correct"]`.

    `scalars` holds one value per list, which is repeated. A null list gives empty cells.
    """
    lengths = get_list_lengths(lists["correct"])
    offsets = ragged.compute_offsets(lengths)
    list_index = ragged.compute_list_indices(offsets)
    columns = {name: pc.take(values, list_index) for name, values in scalars.items()}
    for name, values in lists.items():
        is_present = values.is_valid().to_numpy(zero_copy_only=False)
        if (is_mismatched := is_present & (get_list_lengths(values) != lengths)).any():
            index = int(np.argmax(is_mismatched))
            raise DataError(
                f"{source}, {describe_location(index)}: the list for {name} has "
                f"{len(values[index])} values, but that of the answers has {lengths[index]}"
            )
        if is_present.any():
            has_item = is_present[list_index]
            items = pa.array(np.cumsum(has_item) - 1, mask=~has_item)
            columns[name] = pc.utf8_trim_whitespace(values.flatten().take(items))

    def describe_answer(row: int) -> str:
        index = int(list_index[row])
        return f"{describe_location(index)}, answer {row - offsets[index] + 1}"

    columns = {name: to_chunked_array(column) for name, column in columns.items()}
    return Table(source, columns, describe_answer)


@dataclass(frozen=True)
class LineBlocks:
    """A text file with the same number of lines for each student."""

    source: str
    lines_per_student: int
    lines: list[str]
    line_numbers: list[int]  # of `lines` in the file, from 1

    @classmethod
    def from_document(
        cls, document: Document, lines_per_student: int, skip: int = 0
    ) -> "LineBlocks":
        """Read the non-blank lines of `document`, after the first `skip` of them."""
        nonblank_lines = list(iter_nonblank_lines(document.iter_lines()))[skip:]
        if not nonblank_lines:
            raise DataError(f"{document.path} has no answers")
        if remainder := len(nonblank_lines) % lines_per_student:
            raise DataError(
                f"{document.path}, line {nonblank_lines[-remainder][0]}: the last student has "
                f"{remainder} of {lines_per_student} lines. "
                "The file is truncated, or an earlier line is missing"
            )
        line_numbers, lines = zip(*nonblank_lines, strict=True)
        return cls(str(document.path), lines_per_student, list(lines), list(line_numbers))

    def get_lines(self, index: int) -> list[str]:
        """Return the line at the 0-based `index` of each student's block."""
        return self.lines[index :: self.lines_per_student]

    def describe_location(self, student: int) -> str:
        start = student * self.lines_per_student
        stop = start + self.lines_per_student
        return f"lines {self.line_numbers[start]} to {self.line_numbers[stop - 1]}"

    def check_counts(self, counts: Sequence[str], answers: pa.ListArray) -> None:
        lengths = get_list_lengths(answers)
        for student, (expected, actual) in enumerate(zip(counts, lengths, strict=True)):
            if expected.strip() != str(actual):
                raise DataError(
                    f"{self.source}, {self.describe_location(student)}: the count of answers is "
                    f"{expected[:30]!r}, but the list has {actual}"
                )


def iter_nonblank_lines(lines: Iterable[str]) -> Iterable[tuple[int, str]]:
    """Yield the non-blank lines with their 1-based numbers, without trailing empty cells."""
    stripped = (line.rstrip(",;\t\n ").lstrip() for line in lines)
    return ((line_number, line) for line_number, line in enumerate(stripped, 1) if line)
