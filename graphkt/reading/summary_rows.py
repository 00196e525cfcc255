"""Detection of total and average rows in a table that has one row per answer."""

import re

import numpy as np

from graphkt.data.ids import Labels
from graphkt.errors import DataError
from graphkt.reading.table import Table
from graphkt.reading.values import cells

_TOTAL = r"(?:grand |class |sub-?)?totals?|totale|totaal|gesamt(?:ergebnis)?"
_SUMMARY = (
    rf"{_TOTAL}|.+ total|sum|summe|suma|somme|soma|razem|合计|合計|итого|overall"
    r"|(?:class |overall )?(?:average|avg|mean|median)|moyenne|promedio|m[eé]dia|durchschnitt"
)


def find_summary_rows(
    table: Table, student: Labels, question: Labels, decimal: str | None
) -> np.ndarray:
    """Return a mask of the rows that aggregate others.

    `Mean` may be a surname and `sum` a question, so such a label needs an empty cell beside it.
    """
    is_summary = _match_labels(student, _TOTAL)
    for labels, other in ((student, question), (question, student)):
        if (is_blank := other.codes < 0).any():
            is_summary |= is_blank & _match_labels(labels, _SUMMARY)
    is_subtotal = _match_labels(question, _TOTAL) & ~is_summary & (student.codes >= 0)
    if is_subtotal.any():
        try:
            scores = cells.parse_numbers(table, table.roles["correct"], decimal, cells.WORD_SCORES)
        except DataError:
            return is_summary  # `scores.parse_scores` reports the cell
        scores = np.nan_to_num(scores, posinf=1, neginf=0)
        is_answer = ~is_subtotal & ~is_summary & (student.codes >= 0)
        sums = np.bincount(student.codes[is_answer], scores[is_answer], len(student.ids))
        if np.allclose(scores[is_subtotal], sums[student.codes[is_subtotal]]):
            is_summary |= is_subtotal
    return is_summary


def _match_labels(labels: Labels, pattern: str) -> np.ndarray:
    regex = re.compile(rf"(?:{pattern})\s*:?", re.IGNORECASE)
    is_match = np.array([*map(bool, map(regex.fullmatch, labels.ids)), False])
    return is_match[labels.codes] if is_match.any() else np.zeros(len(labels), bool)
