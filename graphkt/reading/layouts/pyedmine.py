"""pyedmine's files: a line of field names, then for each student a line for each field."""

import re

import pyarrow.compute as pc

from graphkt.errors import DataError
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common.sequences import (
    LineBlocks,
    expand_sequences,
    get_named_roles,
    split_cells,
)
from graphkt.reading.layouts.q_matrix import load_skills_table
from graphkt.reading.options import ReadOptions

_FIELDS = re.compile(r"\s*([\w,]*\buser_id\b[\w,]*);([\w,]*\bcorrect(?:ness)?_seq\b[\w,]*)")
_ROLES = {
    "user_id": "student",
    "question_seq": "question",
    "concept_seq": "skills",
    "correctness_seq": "correct",
    "correct_seq": "correct",
    "time_seq": "timestamp",
    "use_time_seq": "response_time",
}
_Q_MATRIX_FILE = "Q_table.npy"


def _reshape_sequences(document: Document) -> ReshapedTable:
    if not (fields := _FIELDS.match(document.text_prefix)):
        raise DataError(
            f"{document.name} does not start with pyedmine's line of fields, such as "
            "'user_id,seq_len;question_seq,correctness_seq'"
        )
    scalar_fields, list_fields = (
        [_ROLES.get(name, name) for name in group.split(",")] for group in fields.groups()
    )
    names = scalar_fields + list_fields
    blocks = LineBlocks.from_document(document, len(names), skip=1)
    lines = {name: blocks.get_lines(index) for index, name in enumerate(names)}
    scalars = {name: lines[name] for name in scalar_fields if name != "seq_len"}
    lists = {name: split_cells(lines[name]) for name in list_fields}
    table = expand_sequences(blocks.source, blocks.describe_location, scalars, lists)
    table.notes.append("read as pyedmine's sequences")
    if (mask := table.columns.pop("mask_seq", None)) is not None:
        table = table.drop_rows(pc.equal(mask, "0").to_numpy(), "of padding")
    questions = None
    if document.path and (q_matrix_path := document.path.with_name(_Q_MATRIX_FILE)).is_file():
        questions = load_skills_table(q_matrix_path)
        table.notes.append(
            f"the skills are those of {_Q_MATRIX_FILE}, unless questions= gives others"
        )
    defaults = ReadOptions(get_named_roles(table), questions=questions, repeats="attempts")
    return ReshapedTable(table, defaults)


PYEDMINE = Layout(
    "pyedmine", lambda document: bool(_FIELDS.match(document.text_prefix)), _reshape_sequences
)
