"""Anki's review log, from the FSRS tools or from Anki's `revlog` table."""

import numpy as np
import pyarrow as pa

from graphkt.reading.column_roles import ColumnChoice, RoleChoices, list_candidate_columns
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import events
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.values import cells

_FSRS_COLUMNS = {
    "question": "cardid",
    "correct": "reviewrating",
    "timestamp": "reviewtime",
    "response_time": "reviewduration",
}
_REVLOG_COLUMNS = {"question": "cid", "correct": "ease", "timestamp": "id", "response_time": "time"}
_BUTTONS = {"manual": "0", "again": "1", "hard": "2", "good": "3", "easy": "4"}
_MANUAL_TYPES = ("4", "5")  # a due date set manually, and one set by rescheduling
_FILTERED_TYPE = "3"  # a review in a filtered deck; with a `factor` of 0, a preview


def _can_read(document: Document) -> bool:
    headers = (("cardid", "reviewrating", "reviewtime"), ("id", "cid", "ease", "ivl"))
    has_labels = document.find_header("correct") or document.find_header("iscorrect")
    return not has_labels and any(document.find_header(*names) for names in headers)


def _reshape_reviews(document: Document) -> ReshapedTable:
    user_roles = document.options.roles
    names = _REVLOG_COLUMNS if document.find_header("cid", "ease") else _FSRS_COLUMNS
    table = events.read_event_table(document, names.values())
    table.notes.append("read as Anki's review log: 1 is Again, 2 Hard, 3 Good and 4 Easy")
    rating_column = events.require_column(
        table, "correct", user_roles.get("correct"), names["correct"]
    )
    is_rating = rating_column == table.find_column(names["correct"])
    is_manual = np.zeros(len(table), bool)
    if is_rating:
        table.columns[rating_column] = events.map_text(
            table.columns[rating_column], lambda word: _BUTTONS.get(word.lower(), word)
        )
        ratings = cells.parse_numbers(table, rating_column, document.options.decimal)
        is_valid = np.isin(ratings, range(len(_BUTTONS))) | np.isnan(ratings)
        table.reject_rows(~is_valid, rating_column, "is not one of Anki's ratings, 1 to 4")
        is_manual |= ratings == int(_BUTTONS["manual"])
    if type_column := table.find_column("reviewstate", "type"):
        is_manual |= events.is_one_of(table.columns[type_column], _MANUAL_TYPES)
    table = table.drop_rows(is_manual, "of manual changes and rescheduling")
    table = events.require_answers(_drop_previews(table))
    roles: RoleChoices = {role: table.find_column(name) for role, name in names.items()}
    roles["student"] = _resolve_student_role(table, document)
    pass_mark = float(_BUTTONS["hard"]) if is_rating else None
    defaults = ReadOptions(roles, pass_mark=pass_mark)
    return ReshapedTable(table, defaults, millisecond_columns=(names["response_time"],))


def _drop_previews(table: Table) -> Table:
    """Drop previews, which Anki excludes from scheduling and statistics."""
    type_column, factor_column = (table.find_column(name) for name in ("type", "factor"))
    if not type_column or not factor_column:
        return table
    is_filtered = events.is_one_of(table.columns[type_column], (_FILTERED_TYPE,))
    is_preview = is_filtered & events.is_one_of(table.columns[factor_column], ("0",))
    return table.drop_rows(is_preview, "of previews in a filtered deck")


def _resolve_student_role(table: Table, document: Document) -> ColumnChoice:
    """Return the default for `student`. A collection has one learner, so it rarely has a column."""
    is_explicit = document.options.roles.get("student") is not None
    if is_explicit or list_candidate_columns(table, "student"):
        return None
    if not document.is_one_of_several:
        return False
    table.columns["student"] = pa.chunked_array([pa.repeat(document.name, len(table))])
    table.notes.append("each file is a student; if all are one student's, pass student=False")
    return "student"


ANKI = Layout("anki", _can_read, _reshape_reviews)
