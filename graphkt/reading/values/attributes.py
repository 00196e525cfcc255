"""Parsers for the attribute columns of a question table: vectors, and decimal-comma numbers."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.data.ids import Column
from graphkt.errors import DataError
from graphkt.reading.table import Table, find_blank_cells, is_text
from graphkt.reading.values import cells

_LIST_LITERAL = r"(?s)^\s*\[.*\]\s*$"
_DECIMAL_COMMAS = r"\d,\d+\s*[;\s]\s*[+-]?\d|\d,\d+,\s|[;\s]\d+,\d"  # as in [0,1; 0,2]
_LIST_TYPES = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def parse_attribute(table: Table, name: str, decimal: str | None) -> Column:
    """Parse the column `name` as vectors, numbers or labels, whichever its cells hold."""
    column = table.columns[name]
    if (vectors := _parse_vectors(table, name)) is not None:
        return vectors
    decimal_pattern = "[.,]" if decimal == "," else ","
    if is_text(column) and _has_match(column, rf"^\s*[+-]?[\d.]*{decimal_pattern}\d"):
        with suppress(DataError):
            return cells.parse_numbers(table, name, decimal)
    return cells.parse_extra_column(column)


def _has_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _parse_vectors(table: Table, name: str) -> np.ndarray | None:
    """Return the column `name` as `[rows, width]`, or None unless its cells are numeric lists."""
    lists = table.columns[name]
    if is_text(lists):
        lists = _parse_list_literals(table, name)
    if lists is None or not isinstance(lists.type, _LIST_TYPES):
        return None
    flat_values = cells.cast_to_floats(pc.list_flatten(lists))
    if flat_values is None or not len(flat_values):
        return None
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    is_filled = lengths > 0
    width = lengths[is_filled][0]
    is_ragged = is_filled & (lengths != width)
    if is_ragged.any() and np.array_equal(flat_values, flat_values.round()):
        return None  # lists of ids, which a factorization machine can read
    table.reject_rows(is_ragged, name, f"does not have {width} numbers, as the first vector has")
    vectors = np.full((len(lengths), width), np.nan, np.float32)
    vectors[is_filled] = flat_values.reshape(-1, width)
    is_invalid = np.logical_not(np.isfinite(vectors).all(axis=1) | np.isnan(vectors).all(axis=1))
    table.reject_rows(is_invalid, name, "is a vector with a missing or infinite number")
    return vectors


def _parse_list_literals(table: Table, name: str) -> pa.ChunkedArray | None:
    """Split cells such as `[0.1, 0.2]`, `[0.1 0.2]` or `[0,1; 0,2]` into lists of strings.

    Returns None unless every non-blank cell of the column `name` is in brackets.
    """
    column = table.columns[name]
    column = pc.if_else(find_blank_cells(column), None, column)
    if not pc.all(pc.match_substring_regex(column, _LIST_LITERAL)).as_py():
        return None
    is_truncated = pc.match_substring_regex(column, r"\d\s+\.\.\.\s+[-\d]").fill_null(False)
    problem = "was shortened with '...' on export. Export vectors as lists"
    table.reject_rows(is_truncated.to_numpy(), name, problem)
    if _has_match(column, _DECIMAL_COMMAS) and not _has_match(column, r"\."):
        column = pc.replace_substring_regex(column, r"(\d),(\d)", r"\1.\2")
    items = pc.utf8_trim(column, "[] \t\r\n")
    return pc.split_pattern_regex(pc.if_else(pc.equal(items, ""), None, items), r"[,;\s]+")
