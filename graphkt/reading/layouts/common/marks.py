"""Parsing of marks: numbers, fractions, percentages, and words for right, wrong or absent."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.data.ids import MISSING_STRINGS
from graphkt.reading.layouts.common.roster import to_strings
from graphkt.reading.table import Table
from graphkt.reading.values import cells

NUMBER = r"\d+(?:[.,]\d+)?"
_FRACTION = re.compile(rf"(?P<score>[^/]*)/\s*(?P<maximum>{NUMBER})")
_ABSENT = ("--", "–", "—", "ab", "abs", "absent", "ex", "exc", "excused", "exempt", "missing")
_NO_MARK = (*_ABSENT, "requiresgrading", "notyetgraded")
_RIGHT = (*cells.CORRECT_WORDS, "✓", "✔")
_WRONG = (*cells.INCORRECT_WORDS, "✗", "✘")
_WORD_SCORES = dict.fromkeys(_NO_MARK, np.nan) | dict.fromkeys(_RIGHT, 1) | dict.fromkeys(_WRONG, 0)


def parse_number(text: str) -> float:
    """Parse `text`, which must match `NUMBER`."""
    return float(text.replace(",", "."))


def is_mark(cell: str) -> bool:
    is_number = re.fullmatch(rf"-?{NUMBER}\s*(%|/\s*{NUMBER})?", cell)
    return bool(is_number) or cell.lower() in _RIGHT + _WRONG


def is_binary_mark(cell: str) -> bool:
    """Return whether `cell` means right, wrong or missing."""
    word = "".join(cell.lower().split())
    is_known_word = word in _WORD_SCORES or word in MISSING_STRINGS
    return is_known_word or bool(re.fullmatch(r"[01]([.,]0+)?", word))


def read_marks(
    table: Table, name: str, decimal: str | None, maximum: float = np.nan
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's score and maximum in the column `name`, NaN where the file has none.

    `maximum` applies to the cells that do not state their own.
    """
    codes, unique_cells = pd.factorize(to_strings(table.columns[name]))
    unique_maxima = np.full(len(unique_cells), maximum)
    unique_is_relative = np.zeros(len(unique_cells), bool)
    for code, cell in enumerate(unique_cells):
        unique_is_relative[code] = cell.endswith("%") or cell.lower() in _RIGHT
        if fraction := _FRACTION.fullmatch(cell):
            unique_cells[code] = fraction["score"]
            unique_maxima[code] = parse_number(fraction["maximum"])
    maxima, is_relative = unique_maxima[codes], unique_is_relative[codes]
    score_cells = pa.chunked_array([unique_cells], pa.string()).take(codes)
    score_table = replace(table, columns={name: score_cells})
    scores = cells.parse_numbers(score_table, name, decimal, _WORD_SCORES)
    table.reject_rows(np.isinf(scores), name, "is not a mark")
    maxima[is_relative & np.isnan(maxima)] = 1
    return np.where(is_relative, scores * maxima, scores), maxima
