"""The reader for CSV and other delimited text, which tolerates title rows and uneven rows."""

import csv
import io
from collections import Counter, deque
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyarrow.csv import InvalidRow

from graphkt.errors import DataError
from graphkt.reading.formats.downcast import collect_batches, concatenate_chunks, downcast_array
from graphkt.reading.formats.streams import BLOCK_BYTES, Utf8Stream, open_decompressed
from graphkt.reading.table import (
    HEADER_SEARCH_ROWS,
    HeaderScorer,
    Table,
    deduplicate_names,
    find_best_header,
    is_text,
    select_names,
)
from graphkt.utils.logging import format_count

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ("\t", ";", "|", ",")  # a comma comes last, since it may be a decimal mark


class Dialect(NamedTuple):
    separator: str
    skipped_lines: int  # before the header
    names: list[str]
    header_rows: int  # 1, or 0 if the file has none


def split_rows(text: str, separator: str) -> "Reader":
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def parse_first_rows(text_prefix: str, separator: str) -> list[list[str]]:
    return list(islice(split_rows(text_prefix, separator), HEADER_SEARCH_ROWS))


def detect_separator(text_prefix: str, header_scorer: HeaderScorer) -> str:
    """Return the separator that gives the most known names, then the most rows of equal width."""

    def score_separator(separator: str) -> tuple[int, int]:
        rows = parse_first_rows(text_prefix, separator)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        header, _ = find_best_header(rows, header_scorer)
        return header.known_name_count, max(widths.values(), default=0)

    present = [separator for separator in SEPARATORS if separator in text_prefix] or [","]
    return max(present, key=score_separator) if len(present) > 1 else present[0]


def detect_dialect(
    text_prefix: str, path: Path, header_scorer: HeaderScorer, names: list[str] | None
) -> Dialect:
    """Detect the separator and header in `text_prefix`. With `names`, the file has no header."""
    separator = detect_separator(text_prefix, header_scorer)
    if names is not None:
        return Dialect(separator, 0, names, header_rows=0)
    header, header_index = find_best_header(parse_first_rows(text_prefix, separator), header_scorer)
    if not header.cell_count:
        raise DataError(f"{path} is empty")
    rows = split_rows(text_prefix, separator)
    for _ in range(header_index):
        next(rows)
    skipped_lines = rows.line_num  # a row may span several lines
    return Dialect(separator, skipped_lines, deduplicate_names(next(rows)), header_rows=1)


def _iter_batches(
    stream: Utf8Stream, dialect: Dialect, column_names: list[str], uneven_rows: list[InvalidRow]
) -> Iterator[pa.Table]:
    """Yield the data rows as string batches. Rows of another width are added to `uneven_rows`."""

    def record_uneven_row(row: InvalidRow) -> str:
        uneven_rows.append(row)
        return "skip"

    column_types = dict.fromkeys(dialect.names, pa.string())
    reader = pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(
            use_threads=False,  # Arrow reports row numbers only when single-threaded
            block_size=BLOCK_BYTES,
            skip_rows=dialect.skipped_lines,
            column_names=dialect.names,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=record_uneven_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=column_types, include_columns=column_names),
    )
    yield reader.schema.empty_table()
    for batch_index, batch in enumerate(reader):
        yield pa.table(batch.slice(0 if batch_index else dialect.header_rows))


def from_delimited(
    stream: Utf8Stream,
    dialect: Dialect,
    selected_names: Collection[str] | None,
    numeric_names: Collection[str],
) -> Table:
    path = stream.path
    separator, skipped_lines, names, header_rows = dialect
    uneven_rows: list[InvalidRow] = []
    batches = _iter_batches(stream, dialect, select_names(names, selected_names), uneven_rows)
    columns = collect_batches(batches, numeric_names)
    if uneven_rows:
        columns = _insert_uneven_rows(columns, uneven_rows, dialect, path)
    header_breaks = sum(name.count("\n") for name in names)
    first_line = skipped_lines + header_rows + header_breaks + 1
    multiline_rows, break_counts = _count_line_breaks(columns)

    def describe_position(row: int) -> str:
        return f"line {first_line + row + break_counts[multiline_rows < row].sum()}"

    is_well_formed = cache(lambda: _has_valid_quoting(stream, dialect))
    # A cell that encloses whole rows has about one row's separators on each of its lines.
    for name, column in columns.items() if len(multiline_rows) else ():
        for row, cell in zip(multiline_rows, column.take(multiline_rows).to_pylist(), strict=True):
            extra_lines = str(cell or "").rstrip().splitlines()[1:]
            if not extra_lines or cell.count(separator) < len(extra_lines) * (len(names) - 1.5):
                continue
            if _can_split_into_rows(cell, names.index(name), dialect) or not is_well_formed():
                raise DataError(
                    f"{path}, {describe_position(row)}, column {name!r}: a quote opens at "
                    f"{cell[:30]!r} and encloses the next "
                    f"{format_count(len(extra_lines), 'line')}. "
                    "Close it, or remove it. If these lines are one cell, load the file with "
                    "pandas and pass the DataFrame."
                )
    header = f"with the header on line {skipped_lines + 1}" if header_rows else "without a header"
    note = f"read as {stream.encoding or 'utf-8'} text, separated by {separator!r}, {header}"
    return Table(str(path), columns, describe_position, notes=[note], separator=separator)


def _has_valid_quoting(stream: Utf8Stream, dialect: Dialect) -> bool:
    """Whether every quoted cell is closed directly before a separator or a line's end."""
    with open_decompressed(stream.path) as file:
        decoded = Utf8Stream(file, stream.path, stream.encoding)
        text = io.TextIOWrapper(decoded, "utf-8-sig", newline="")  # type: ignore[type-var]
        lines = islice(text, dialect.skipped_lines, None)
        try:
            deque(csv.reader(lines, delimiter=dialect.separator, strict=True), maxlen=0)
        except csv.Error:
            return False
    return True


def _can_split_into_rows(cell: str, column_index: int, dialect: Dialect) -> bool:
    """Whether `cell` is exactly the rows between two stray quotes, such as ditto marks."""
    if f"{dialect.separator} " in cell:  # punctuation in prose
        return False
    row_separators = len(dialect.names) - 1
    counts = [line.count(dialect.separator) for line in cell.split("\n")]
    middle = [row_separators] * (len(counts) - 2)
    return counts == [row_separators - column_index, *middle, column_index]


def _count_line_breaks(columns: dict[str, pa.ChunkedArray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that span several lines, and their line break counts."""
    break_counts = np.zeros(len(next(iter(columns.values()))), np.int32)
    for column in filter(is_text, columns.values()):
        # Searching the raw buffer is much faster than searching each cell.
        if any(b"\n" in chunk.buffers()[2].to_pybytes() for chunk in column.chunks):
            break_counts += pc.count_substring(column, "\n").fill_null(0).to_numpy()
    return np.flatnonzero(break_counts), break_counts[break_counts > 0]


def _insert_uneven_rows(
    columns: dict[str, pa.ChunkedArray], uneven_rows: list[InvalidRow], dialect: Dialect, path: Path
) -> dict[str, pa.ChunkedArray]:
    """Insert the `uneven_rows`, which may lack cells or have extra empty ones, into `columns`."""
    separator, skipped_lines, names, header_rows = dialect
    rows = []
    for row in uneven_rows:
        cells = next(split_rows(row.text, separator))
        if any(cell.strip() for cell in cells[len(names) :]):
            raise DataError(
                f"{path}, line {row.number}: {row.text[:80]!r} has {len(cells)} cells, but the "
                f"header has {len(names)}. Put quotes around values that contain {separator!r}."
            )
        rows.append(dict(zip(names, cells, strict=False)))
    even_rows = pa.table(columns)
    was_uneven = np.zeros(len(even_rows) + len(rows), bool)
    was_uneven[[row.number - skipped_lines - header_rows - 1 for row in uneven_rows]] = True
    order = np.argsort(np.argsort(was_uneven, kind="stable"))
    for name, column in columns.items():
        added = pa.array([row.get(name) for row in rows], pa.string())
        if not is_text(column):
            added = downcast_array(added, is_numeric=pa.types.is_floating(column.type))
        columns[name] = concatenate_chunks([*column.chunks, added]).take(order)
    return columns
