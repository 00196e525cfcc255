"""A matrix of cells with optional row and column names: a response matrix or a Q-matrix."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphkt.data.ids import MISSING_STRINGS, as_id
from graphkt.errors import DataError
from graphkt.reading.document import Document

_WORD = re.compile(r'"[^"]*"|\S+')
_NUMBER = re.compile(r"[-+\d.,e]*\d|true|false", re.IGNORECASE)
_BINARY_VALUE = re.compile(r"[01]([.,]0*)?(e\+00)?|true|false", re.IGNORECASE)

_NumberedRows = list[tuple[int, list[str]]]  # each row with its 1-based number in the source


def _is_binary_cell(cell: str) -> bool:
    return cell.lower() in MISSING_STRINGS or bool(_BINARY_VALUE.fullmatch(cell))


def _is_name_list(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and not all(map(_is_binary_cell, cells))


def _split_nonblank_rows(document: Document, rows: Iterable[list[str]]) -> _NumberedRows:
    """Return the non-blank rows. Text without another separator is split at whitespace."""
    cells = [[cell.strip() for cell in row] for row in rows]
    if document.is_text and all(len(row) <= 1 for row in cells):
        cells = [[word.strip('"') for word in _WORD.findall("".join(row))] for row in cells]
    return [(row_number, row) for row_number, row in enumerate(cells, 1) if any(row)]


@dataclass(frozen=True)
class Grid:
    cells: np.ndarray  # text, [rows, columns]
    row_numbers: list[int]  # of each row in the source, from 1
    row_names: list[str] | None
    column_names: list[str] | None
    has_corner: bool  # whether the header has a cell above the row names

    @classmethod
    def from_rows(cls, document: Document, rows: Iterable[list[str]]) -> "Grid":
        nonblank_rows = _skip_title_rows(_split_nonblank_rows(document, rows))
        if not nonblank_rows:
            raise DataError(f"{document.name} is empty")
        first_row = nonblank_rows[0][1]
        other_rows = [row for _, row in nonblank_rows[1:]] or [first_row]
        width = len(other_rows[0])
        first_cells = [row[0] for row in other_rows]
        lacks_corner = len(first_row) == width - 1  # as written by R's write.table
        has_name_column = _is_name_list(first_cells) and first_row[0] not in first_cells
        has_row_names = lacks_corner or has_name_column
        has_header = (
            document.path is None
            or lacks_corner
            or _is_name_list(first_row[has_row_names:])
            or (has_row_names and not first_row[0])
        )
        header = [""] * lacks_corner + first_row
        body = nonblank_rows[has_header:]
        for row_number, row in body:
            if len(row) != len(header):
                raise DataError(
                    f"{document.name}, row {row_number} has {len(row)} cells, but row "
                    f"{nonblank_rows[0][0]} has {len(header)}. "
                    "Write NA where a question was not asked"
                )
        cells = np.array([row for _, row in body], object).reshape(len(body), len(header))
        return cls(
            cells=cells[:, int(has_row_names) :],
            row_numbers=[row_number for row_number, _ in body],
            row_names=list(map(as_id, cells[:, 0])) if has_row_names else None,
            column_names=list(map(as_id, header[has_row_names:])) if has_header else None,
            has_corner=has_header and has_row_names and not lacks_corner,
        )

    @property
    def is_binary(self) -> bool:
        return self.cells.size > 0 and all(map(_is_binary_cell, set(self.cells.flat)))


def _skip_title_rows(rows: _NumberedRows) -> _NumberedRows:
    """Drop the leading rows that hold only words, except for the header."""
    is_data = (
        any(map(_NUMBER.fullmatch, row)) or all(map(_is_binary_cell, row)) for _, row in rows
    )
    data_start = next((index for index, has_data in enumerate(is_data) if has_data), 0)
    if not data_start:
        return rows
    previous_row, width = rows[data_start - 1][1], len(rows[data_start][1])
    is_header = width - 1 <= sum(map(bool, previous_row)) <= len(previous_row) <= width
    return rows[data_start - is_header :]
