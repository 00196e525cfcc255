"""A table with a row for each answer."""

import re

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.column_roles import make_header_scorer
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable

_LABEL_VALUES = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no"}
_NUMBERED_COLUMN = re.compile(r"column\d+")


def _reshape_table(document: Document) -> ReshapedTable:
    rows = [row for row in document.first_rows if any(row)]
    if rows and (document.is_text or document.is_workbook):
        names = [f"column {number}" for number in range(1, max(map(len, rows)) + 1)]
        if _has_numbered_roles(document):
            return ReshapedTable(document.read(document.header_scorer, names=names))
        if (label_index := _find_headerless_label_column(rows)) is not None:
            raise DataError(
                f"{document.path} has no header: its first row is {rows[0][:10]}.",
                Hint(
                    "Add one, or name the columns by number, as in {}, {}, {}.",
                    Option("student", "column 1"),
                    Option("question", "column 2"),
                    Option("correct", names[label_index]),
                ),
                Hint("If a row is not one answer, name the format with {}.", Option("layout")),
            )
    if document.options.keep is None or not rows:
        return ReshapedTable(document.read_table())
    header = max(rows, key=document.header_scorer)
    names = [name.strip().lower() for name in header if document.options.should_read_column(name)]
    return ReshapedTable(document.read_table(selected_names=names))


def _has_numbered_roles(document: Document) -> bool:
    """Return whether the user named a column such as `column 1` that the header lacks."""
    role_columns = [normalize_column_name(name) for name in document.options.roles.values() if name]
    numbered = list(filter(_NUMBERED_COLUMN.fullmatch, role_columns))
    return bool(numbered) and document.find_header(*numbered) is None


def _find_headerless_label_column(rows: list[list[str]]) -> int | None:
    """Return the index of the last column that is binary in every row, if there is no header."""
    first_row = [cell.strip().lower() for cell in rows[0]]
    candidates = [index for index, cell in enumerate(first_row) if cell in _LABEL_VALUES]
    is_range = first_row == list(map(str, range(len(first_row))))  # as pandas names unnamed columns
    if not candidates or is_range or any(map(make_header_scorer({}), rows)):
        return None
    complete_rows = [row for row in rows if len(row) == len(first_row)]
    for index in reversed(candidates):
        if all(row[index].strip().lower() in {*_LABEL_VALUES, ""} for row in complete_rows):
            return index
    return None


TABLE = Layout("table", lambda document: True, _reshape_table)
