"""Identification of each row's student by id, email address or name."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.data.ids import MISSING_STRINGS, as_id
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.column_roles import resolve_column_name
from graphkt.reading.document import Document
from graphkt.reading.table import Table, is_text

# Simplified column names, in order of preference.
ID_COLUMNS = str.split(
    "studentid userid learnerid pupilid candidateid uid sid id emailaddress email studentemail "
    "username idnumber studentnumber studentno pupilno candidatenumber rollnumber rollno sisid "
    "sisuserid sisloginid"
)
NAME_COLUMNS = str.split(
    "firstname givenname forename student studentname name fullname yourname pupil pupilname "
    "learner user candidate lastname surname familyname"
)
STUDENT_COLUMN_NOTE = " is known by "  # part of the note that names the students' column
QUIZ_COLUMNS = ("quiz", "quizname", "test", "assessment", "assignment", "exam")
CLASS_COLUMNS = ("class", "section", "sectionnames", "group", "period")


def to_strings(column: pa.ChunkedArray) -> np.ndarray:
    if not is_text(column):
        return np.array([as_id(cell) for cell in column.to_pylist()], object)
    unique_cells = column.unique()
    strings = np.array([as_id(cell) for cell in unique_cells.to_pylist()], object)
    return strings[pc.index_in(column, unique_cells).to_numpy()]


def join_columns(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Return each row's cells in `columns`, joined by single spaces."""
    if not columns:
        return np.full(len(table), "", object)
    rows = zip(*(to_strings(table.columns[name]) for name in columns), strict=True)
    return np.array([" ".join(" ".join(row).split()) for row in rows], object)


def read_students(
    document: Document,
    table: Table,
    id_columns: Sequence[str] = (),
    name_columns: Sequence[str] = (),
) -> np.ndarray:
    """Return each row's id or email, or its name if it has neither (names may not be unique).

    `id_columns` and `name_columns` are fallbacks for a header that is not in English.
    """
    choice = document.options.roles.get("student")
    if isinstance(choice, str) and choice != "step":
        return to_strings(table.columns[resolve_column_name(table, choice, "student")])
    id_columns = [*table.find_columns(*ID_COLUMNS), *id_columns]
    name_columns = table.find_columns(*NAME_COLUMNS) or name_columns
    students = join_columns(table, name_columns)
    if choice is not None:
        return students
    if not id_columns and not name_columns:
        raise DataError(
            f"{table.source} has no column of ids, emails or names; its columns are "
            f"{table.header[:40]}.",
            Hint(
                "Name one with {}, or pass {} if each row is a different student.",
                Option("student"),
                Option("student", "step"),
            ),
        )
    has_id = np.zeros(len(table), bool)
    if id_columns:
        candidates = {name: _normalize_ids(table.columns[name]) for name in id_columns}
        best_column = max(candidates, key=lambda name: np.count_nonzero(candidates[name]))
        has_id = candidates[best_column] != ""
        students = np.where(has_id, candidates[best_column], students)
        if has_id.any():
            table.notes.append(f"a student{STUDENT_COLUMN_NOTE}{best_column!r}")
    if name_columns and not has_id.all():
        subject = "a student without an id" if has_id.any() else "a student"
        table.notes.append(f"{subject}{STUDENT_COLUMN_NOTE}{' and '.join(map(repr, name_columns))}")
    return students


def _normalize_ids(column: pa.ChunkedArray) -> np.ndarray:
    """Return the ids, "" where missing. Emails are lowercased, since users vary their case."""
    cells = ("" if cell.lower() in MISSING_STRINGS else cell for cell in to_strings(column))
    return np.array([cell.lower() if "@" in cell else cell for cell in cells], object)


def find_email_columns(table: Table, candidates: Iterable[str]) -> list[str]:
    """Return the `candidates` whose values are all email addresses, whatever their names."""
    values = {name: set(to_strings(table.columns[name])) - {""} for name in candidates}
    return [name for name, cells in values.items() if cells and all("@" in cell for cell in cells)]
