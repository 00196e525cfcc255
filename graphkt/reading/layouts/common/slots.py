"""Gradebooks with several columns for one question, such as `Q1 score`, `Q1 max` and `Q1 time`."""

from collections import Counter
from typing import NamedTuple

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError
from graphkt.reading.layouts.common.headings import split_slot

_MARK_SUFFIXES = ("", "score", "mark", "marks", "points", "pts", "correct", "result", "grade")
_MAXIMUM_SUFFIXES = ("max", "maximum", "maxscore", "maxpoints", "maxmarks", "outof", "possible")


class MarkColumn(NamedTuple):
    title: str
    maximum_column: str | None = None  # the column of the question's maximum


def find_mark_columns(columns: list[str], source: str) -> dict[str, MarkColumn | None]:
    """Return the `columns` that hold marks. The value is None for a question's only column."""
    parts = {name: split_slot(name) for name in columns}
    by_slot: dict[str, dict[str, str]] = {}
    for name, (slot, suffix) in parts.items():
        by_slot.setdefault(slot, {})[normalize_column_name(suffix)] = name
    # Unlike a field name, a title such as `Q1: area` or `Q1: volume` does not recur in other slots.
    suffix_counts = Counter(suffix for group in by_slot.values() for suffix in group)
    mark_columns_by_name: dict[str, MarkColumn | None] = {}
    for name, (slot, _) in parts.items():
        group = by_slot[slot]
        is_one_question = all(
            suffix_counts[suffix] > 1 or suffix in _MARK_SUFFIXES + _MAXIMUM_SUFFIXES
            for suffix in group
        )
        if len(group) == 1 or not is_one_question:
            mark_columns_by_name[name] = None
            continue
        candidates = [column for suffix, column in group.items() if suffix in _MARK_SUFFIXES]
        if len(candidates) > 1 and "" in group:  # the column without a suffix holds the response
            candidates.remove(group[""])
        if len(candidates) != 1:
            raise DataError(
                f"{source} has the columns {list(group.values())} for one question. Call the one "
                f"with its marks '{slot} score', or give each question a number of its own"
            )
        if name == candidates[0]:
            maximum_column = next((group[key] for key in _MAXIMUM_SUFFIXES if key in group), None)
            mark_columns_by_name[name] = MarkColumn(slot, maximum_column)
    return mark_columns_by_name
