"""`Table`: columns of raw cells that can report their source position, and header detection."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.data.column_names import normalize_column_name
from graphkt.data.source_rows import SourceRows
from graphkt.errors import DataError, Hint
from graphkt.utils.logging import format_count

HEADER_SEARCH_ROWS = 50
SAMPLE_ROWS = 100_000
_MIN_ROWS_TO_RELEASE = 10_000_000  # for fewer rows, releasing memory is not worth the time
DUPLICATE_SUFFIX = "′"  # appended to a name once for each preceding column of that name
HeaderScorer = Callable[[list[str]], int]  # counts the known column names in a row


@dataclass
class Table:
    """The unparsed columns of one source, with the notes on how it was read."""

    source: str
    columns: dict[str, pa.ChunkedArray]
    locate: Callable[[int], str]  # maps a source row index to a position such as "line 7"
    notes: list[str] = field(default_factory=list)
    separator: str = ""
    source_indices: np.ndarray | None = None  # each row's source index, once rows were dropped
    source_rows: SourceRows | None = None
    question_texts: dict[str, str] = field(default_factory=dict)  # by question id
    roles: dict[str, str] = field(default_factory=dict)  # column names, set by `resolve_roles`

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def header(self) -> list[str]:
        """The column names as the file has them, including duplicates."""
        return [name.rstrip(DUPLICATE_SUFFIX) for name in self.columns]

    def find_columns(self, *names: str) -> list[str]:
        """Return the first column that matches each of `names` once normalized, in their order."""
        columns = {normalize_column_name(column): column for column in reversed(self.columns)}
        return [columns[name] for name in map(normalize_column_name, names) if name in columns]

    def find_column(self, *names: str) -> str | None:
        """Return the first of `find_columns`, or None."""
        return next(iter(self.find_columns(*names)), None)

    def take_sample(self) -> "Table":
        """Return the first `SAMPLE_ROWS` rows for trial parsing, with separate notes."""
        columns = {name: column[:SAMPLE_ROWS] for name, column in self.columns.items()}
        return replace(self, columns=columns, notes=[])

    def describe_position(self, row: int) -> str:
        """Return the position of `row` in the source, such as "line 7"."""
        return self.locate(int(row if self.source_indices is None else self.source_indices[row]))

    def describe_row(self, row: int) -> str:
        """Return the source and position of `row`, such as "answers.csv, line 7"."""
        return f"{self.source}, {self.describe_position(row)}"

    def build_cell_error(self, row: int, column: str, problem: str, *hints: Hint) -> DataError:
        """Return an error that gives the position and value of a cell, followed by `problem`.

        If there are `hints`, `problem` should end with a period.
        """
        value = self.columns[column][int(row)].as_py()
        value_text = "an empty cell" if value in (None, "") else repr(value)[:80]
        location = f"{self.describe_row(row)}, column {column!r}"
        return DataError(f"{location}: {value_text} {problem}", *hints)

    def reject_rows(self, is_invalid: np.ndarray, column: str, problem: str, *hints: Hint) -> None:
        """Raise `build_cell_error` for the first row where `is_invalid` is true, if any."""
        if is_invalid.any():
            raise self.build_cell_error(int(np.argmax(is_invalid)), column, problem, *hints)

    def drop_rows(self, is_dropped: np.ndarray, reason: str) -> "Table":
        """Return the table without the `is_dropped` rows, noting their count and `reason`."""
        if not is_dropped.any():
            return self
        keep = pa.array(~is_dropped)
        origin = self.source_indices
        if origin is None:
            origin = np.arange(len(self), dtype=np.int32)
        return replace(
            self,
            columns={name: column.filter(keep) for name, column in self.columns.items()},
            notes=[*self.notes, f"dropped {format_count(int(is_dropped.sum()), 'row')} {reason}"],
            source_indices=origin[~is_dropped],
            source_rows=None if self.source_rows is None else self.source_rows[~is_dropped],
        )

    def release_columns(self) -> None:
        """Free the columns after parsing. `describe_row` still works afterwards."""
        row_count = len(self)
        self.columns.clear()
        release_arrow_memory(row_count)


def release_arrow_memory(row_count: int) -> None:
    """Release the freed memory in Arrow's pool, which NumPy cannot use, if `row_count` is large."""
    if row_count > _MIN_ROWS_TO_RELEASE:
        pa.default_memory_pool().release_unused()


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def find_blank_cells(column: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the cells of `column` that are null, NaN, empty or whitespace."""
    missing = pc.is_null(column, nan_is_null=True)
    if is_text(column):
        missing = pc.or_kleene(missing, pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)))
    return missing.to_numpy()


class HeaderCandidate(NamedTuple):
    """The rank of a row as a header. The greater of two is the more likely header."""

    known_name_count: int
    cell_count: int  # the number of non-empty cells


def find_best_header(
    rows: Iterable[list[str]], header_scorer: HeaderScorer
) -> tuple[HeaderCandidate, int]:
    """Return the rank and index of the most likely header in `rows`. The first wins a tie."""
    first_rows = islice(rows, HEADER_SEARCH_ROWS)
    ranks = [HeaderCandidate(header_scorer(row), sum(map(bool, row))) for row in first_rows]
    return (max(ranks), ranks.index(max(ranks))) if ranks else (HeaderCandidate(0, 0), 0)


def deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` made unique. A blank name becomes as many spaces as its 1-based position."""
    name_counts: Counter[str] = Counter()
    unique_names = []
    for position, name in enumerate(names, 1):
        suffix = DUPLICATE_SUFFIX * name_counts[name.strip()]
        name_counts[name.strip()] += 1
        unique_name = name.rstrip() + suffix if suffix else name
        unique_names.append(unique_name if name.strip() else " " * position)
    return unique_names


def select_names(names: list[str], selected_names: Collection[str] | None) -> list[str]:
    """Return the `names` whose lowercase form is in `selected_names`, with their duplicates.

    Returns all `names` if `selected_names` is None or matches none of them.
    """
    if selected_names is None:
        return names
    return [
        name for name in names if name.rstrip(DUPLICATE_SUFFIX).strip().lower() in selected_names
    ] or names
