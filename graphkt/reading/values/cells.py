"""Parsers from raw cells to ids, numbers, labels and skills. Each unique cell is parsed once."""

import ast
import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.data.ids import (
    INEXACT_ID_MESSAGE,
    MAX_FLOAT_ID,
    MISSING_STRINGS,
    Column,
    Ids,
    LabelLists,
    Labels,
    as_id,
    take_first_present,
)
from graphkt.errors import Hint, Option
from graphkt.reading.table import Table, is_text

CORRECT_WORDS = ("true", "t", "yes", "y", "correct", "right")
INCORRECT_WORDS = ("false", "f", "no", "n", "incorrect", "wrong")
# Infinite, so that a word is right or wrong whatever the maximum and the pass mark are.
WORD_SCORES = dict.fromkeys(CORRECT_WORDS, np.inf) | dict.fromkeys(INCORRECT_WORDS, -np.inf)
_SPREADSHEET_ERROR = re.compile(r"#[^\W\d]\S*")  # #DIV/0!, #VALUE!, #NV and so on
_NO_SKILL_NAMES = ("noskill", "no skill", "no_skill")
_BLOCK_ROWS = 1 << 23  # rows per cast, so that a long column is not in memory twice
_COMMA_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_POINT_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
_NOT_AN_ANSWER = "is not 1/0, true/false, yes/no or correct/incorrect."
_DECIMAL_HINT = Hint("Pass {} or {}.", Option("decimal", ","), Option("decimal", "."))


def factorize_cells(column: pa.ChunkedArray) -> tuple[np.ndarray, list[object]]:
    """Return each row's index into the unique cells of `column` (-1 for null), and those cells."""
    if pa.types.is_nested(column.type):
        rows = column.to_pylist()
        hashable = [tuple(cell) if isinstance(cell, list) else str(cell or "") for cell in rows]
        code_by_cell = {cell: code for code, cell in enumerate(dict.fromkeys(hashable))}
        return np.array([code_by_cell[cell] for cell in hashable], np.int32), list(code_by_cell)
    chunks = column.dictionary_encode().chunks
    if not chunks:
        return np.zeros(0, np.int32), []
    codes = np.concatenate([chunk.indices.fill_null(-1).to_numpy() for chunk in chunks])
    cells = chunks[-1].dictionary
    if is_text(column):  # a space after the separator stops Arrow from parsing the quotes
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)"$', r"\1")
    return codes, cells.to_pylist()


def parse_labels(column: pa.ChunkedArray) -> Labels:
    """Return `column` as labels, with each cell normalized to an id."""
    codes, cells = factorize_cells(column)
    if pa.types.is_integer(column.type):
        return Labels(codes, Ids(map(str, cells)))
    names = [
        ";".join(map(as_id, cell)) if isinstance(cell, tuple) else as_id(cell) for cell in cells
    ]
    labels = Labels.from_strings([*names, ""])  # the null code, -1, indexes the empty name
    return Labels(codes, labels.ids) if len(labels.ids) == len(names) else labels[codes]


def parse_codes(table: Table, name: str) -> np.ndarray:
    """Return each row's label code in the column `name`, or -1 where it is blank."""
    return parse_labels(table.columns[name]).codes


def count_unique_rows(*columns: np.ndarray) -> int:
    """Return the number of unique rows in these `columns` of codes."""
    key = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        key = pd.factorize(key * (int(codes.max(initial=0)) + 2) + codes)[0]
    return int(key.max(initial=-1)) + 1


def parse_exact_ids(table: Table, name: str) -> Labels:
    """Return the column `name` as ids. Raises `DataError` for floats too large to be exact."""
    column = table.columns[name]
    if pa.types.is_floating(column.type):
        table.reject_rows(np.abs(column.to_numpy()) >= MAX_FLOAT_ID, name, INEXACT_ID_MESSAGE)
    return parse_labels(column)


def parse_required_ids(table: Table, name: str) -> Labels:
    """Return the column `name` as ids. Raises `DataError` if one is missing or inexact."""
    ids = parse_exact_ids(table, name)
    table.reject_rows(ids.codes < 0, name, "is not an id")
    return ids


def parse_extra_column(column: pa.ChunkedArray) -> Column:
    """Parse a `column` without a role: floats stay numeric, and other types become labels."""
    if pa.types.is_floating(column.type):
        return column.to_numpy().astype(np.float64)
    return parse_labels(column)


def parse_skill_lists(column: pa.ChunkedArray, separator: str) -> LabelLists:
    """Parse each cell of `column` as skills: a list, a list literal or `separator`-joined text."""
    codes, cells = factorize_cells(column)
    cells = [None if as_id(cell).lower() in _NO_SKILL_NAMES else cell for cell in cells]
    literals = [_parse_list_literal(cell) for cell in cells if as_id(cell)]
    if literals and all(items is not None for items in literals):
        cells = [tuple(_parse_list_literal(cell) or ()) for cell in cells]
    lists = (cell if isinstance(cell, tuple) else as_id(cell).split(separator) for cell in cells)
    return LabelLists.from_lists(codes, lists)


def _parse_list_literal(cell: object) -> list[object] | None:
    """Return the items of a `cell` such as `['a', 'b']`, as pandas writes a list, or None."""
    if not (isinstance(cell, str) and cell.strip().startswith("[")):
        return None
    try:
        items = ast.literal_eval(cell.strip())
    except (ValueError, SyntaxError):
        return None
    return items if isinstance(items, list) else None


def cast_to_floats(column: pa.ChunkedArray) -> np.ndarray | None:
    """Cast `column` to floats, or return None if its cells need parsing."""
    if pa.types.is_duration(column.type):
        return column.to_numpy() / np.timedelta64(1, "s")
    try:
        if is_text(column):
            column = pc.if_else(pc.equal(column, ""), None, column)
        column[:100].cast(pa.float64(), safe=False)  # fail early: a long failing cast is slow
        if len(column) <= _BLOCK_ROWS:
            return column.cast(pa.float64(), safe=False).to_numpy()
        values = np.empty(len(column))
        for start in range(0, len(column), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            values[block] = column[block].cast(pa.float64(), safe=False).to_numpy()
        return values
    except pa.ArrowException:
        return None


def parse_numbers(
    table: Table,
    name: str,
    decimal: str | None = None,
    words: dict[str, float] | None = None,
    hint: Hint | None = None,
) -> np.ndarray:
    """Parse the column `name` as floats, with NaN for missing cells.

    `decimal` is the decimal mark, detected if None. `words` maps lowercase text to values. `hint`
    is added to the error for an invalid cell.
    """
    values = None if decimal == "," else cast_to_floats(table.columns[name])
    if values is not None and not (words and np.isinf(values).any()):
        return values
    codes, cells = factorize_cells(table.columns[name])
    texts = ["".join(unicodedata.normalize("NFKC", as_id(cell)).split()).lower() for cell in cells]
    if not is_text(table.columns[name]):
        decimal = "."
    decimal = decimal or _detect_decimal_mark(texts, table.separator)
    parsed = np.full(len(cells) + 1, np.nan)  # the null code, -1, indexes the last entry
    for code, text in enumerate(texts):
        try:
            parsed[code] = words[text] if words and text in words else _parse_number(text, decimal)
        except ValueError:
            problem = _NOT_AN_ANSWER if words else "is not a number."
            hints = [hint] if hint else []
            if decimal is None and _COMMA_THOUSANDS.fullmatch(text):
                problem = "could have a decimal or a thousands comma."
                hints.insert(0, _DECIMAL_HINT)
            row = int(np.argmax(codes == code))
            raise table.build_cell_error(row, name, problem, *hints) from None
    return parsed[codes]


def _detect_decimal_mark(texts: list[str], separator: str) -> str | None:
    """Infer the decimal mark from `texts` or the field `separator`. Returns None if ambiguous."""
    if any("," in text and not _COMMA_THOUSANDS.fullmatch(text) for text in texts):
        return ","
    if any("." in text.strip(".") or text.count(",") > 1 for text in texts):
        return "."
    return "," if separator == ";" else None


def _parse_number(text: str, decimal: str | None) -> float:
    if is_missing(text):
        return np.nan
    if text.endswith("%"):
        return _parse_number(text[:-1], decimal) / 100
    if ":" in text:  # a duration such as 0:01:30
        parts = reversed(text.split(":"))
        return sum(_parse_number(part, decimal) * 60**power for power, part in enumerate(parts))
    if decimal == "," and ("." not in text or _POINT_THOUSANDS.fullmatch(text)):
        text = text.replace(".", "").replace(",", ".")
    elif decimal == "." and _COMMA_THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    return float(text) if np.isfinite(float(text)) else np.nan


def to_float_column(column: Column, name: str) -> np.ndarray:
    """Return a log's `column` as floats, for a model that uses it as a numeric feature."""
    if not isinstance(column, Labels):
        return column
    if not len(column.ids):
        return np.full(len(column), np.nan)
    table = Table("the log", {name: pa.chunked_array([column.ids.names])}, lambda _: "some row")
    return np.append(parse_numbers(table, name), np.nan)[column.codes]


def is_missing(text: str) -> bool:
    is_placeholder = text.lower() in (*MISSING_STRINGS, "inf", "-inf")
    return is_placeholder or bool(_SPREADSHEET_ERROR.fullmatch(text))


def find_missing_cells(column: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the cells of `column` that are empty or a placeholder such as `NA`."""
    codes, cells = factorize_cells(column)
    return np.array([*(is_missing(as_id(cell)) for cell in cells), True])[codes]


def take_first_per_label(column: Column, groups: Labels) -> Column:
    """Return the first non-missing value of `column` for each id of `groups`.

    Labels that are then unused are dropped.
    """
    first_values = take_first_present(column, groups.codes, len(groups.ids))
    return first_values.drop_unused_ids() if isinstance(first_values, Labels) else first_values
