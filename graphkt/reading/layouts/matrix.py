"""A response matrix with one row per student and one column per question, and its Q-matrix."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.data.ids import MISSING_STRINGS, as_id
from graphkt.errors import DataError
from graphkt.reading.column_roles import make_header_scorer
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common.grid import Grid
from graphkt.reading.layouts.common.sequences import generate_student_ids, get_named_roles
from graphkt.reading.layouts.q_matrix import build_skills_table, read_q_matrix
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table


def _can_read(document: Document) -> bool:
    options = document.options
    if options.roles.get("question") or options.roles.get("correct"):
        return False
    # The last of the first rows may be truncated.
    rows = document.first_rows[:-1] if len(document.first_rows) > 2 else document.first_rows
    try:
        grid = Grid.from_rows(document, rows)
    except DataError:
        return False
    has_known_names = make_header_scorer({})(grid.column_names or [])
    if not grid.is_binary or grid.cells.shape[1] < 2 or has_known_names:
        return False
    # With a named column of students it is a gradebook, unless a Q-matrix comes with it.
    return not grid.has_corner or read_q_matrix(options) is not None


def _reshape_matrix(document: Document) -> ReshapedTable:
    grid = Grid.from_rows(document, document.iter_rows())
    row_count, column_count = grid.cells.shape
    q_matrix = read_q_matrix(document.options)
    questions = grid.column_names or [str(index + 1) for index in range(column_count)]
    if q_matrix and not grid.column_names and len(q_matrix.row_names or ()) == column_count:
        questions = q_matrix.row_names or questions
    students = grid.row_names or _generate_row_names(document, row_count)
    row, column = np.divmod(np.arange(row_count * column_count), column_count)
    columns = {
        "student": pc.take(students, row),
        "question": pc.take(questions, column),
        "correct": pa.array(grid.cells.ravel(), pa.string()),
    }
    first_column = 2 if grid.row_names else 1

    def describe_location(index: int) -> str:
        row_index, column_index = divmod(index, column_count)
        return f"row {grid.row_numbers[row_index]}, cell {column_index + first_column}"

    columns = {name: pa.chunked_array([cells]) for name, cells in columns.items()}
    table = Table(str(document.path or document.name), columns, describe_location)
    table.notes.append(
        f"read as a response matrix, {'with' if grid.column_names else 'without'} a header "
        f"and {'with' if grid.row_names else 'without'} row names"
    )
    reshaped = reshape_unordered(table, document.options)
    skills = build_skills_table(q_matrix, questions) if q_matrix else None
    return replace(reshaped, questions=skills)


def _generate_row_names(document: Document, row_count: int) -> list[str]:
    source = document.source
    if isinstance(source, pd.DataFrame) and source.index.is_unique and len(source) == row_count:
        return list(map(as_id, source.index))
    return generate_student_ids(document, row_count)


def reshape_unordered(table: Table, options: ReadOptions) -> ReshapedTable:
    """Make each student's answers one step: they have no order, so none may predict another."""
    is_missing = pc.is_in(pc.utf8_lower(table.columns["correct"]), pa.array(MISSING_STRINGS))
    table = table.drop_rows(is_missing.to_numpy(), "for questions that the student was not asked")
    if options.roles.get("step") is not False:
        table.columns["step"] = table.columns["student"]
        table.notes.append(
            "the answers have no order, so each student's are one step, and none is predicted "
            "from another. To take them in the order of the file, pass step=False"
        )
    return ReshapedTable(table, ReadOptions(get_named_roles(table), repeats="attempts"))


MATRIX = Layout("matrix", _can_read, _reshape_matrix)
