"""pyKT's CSV files: one row per student or per chunk of a sequence, with lists in the cells."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError
from graphkt.log.overlap import Repeats
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import ReshapedTable
from graphkt.reading.layouts.common import skill_copies
from graphkt.reading.layouts.common.sequences import expand_sequences, get_named_roles, split_cells
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table

PADDING = "-1"
SKILL_SEPARATOR = "_"
KEYS_FILE = "keyid2idx.json"
_LIST_COLUMNS = {
    "questions": "question",
    "concepts": "skills",
    "responses": "correct",
    "timestamps": "timestamp",
    "usetimes": "response_time",
    "isrepeat": "is_repeat",
    "selectmasks": "selectmasks",
}
_ID_COLUMNS = {"student": "uid", "question": "questions", "skills": "concepts"}
_UNIT_SEPARATOR = "\x1f"  # separates skills, whose names may have any printable character

RawIds = dict[str, dict[str, str]]  # for each of pyKT's columns, the original id by index


def has_columns(document: Document) -> bool:
    items = ("questions", "concepts")
    if not any(document.find_header("fold", "uid", "responses", item) for item in items):
        return False
    # A plain table may use the same names. Its cells hold no lists.
    return any("," in cell for row in document.first_rows for cell in row)


def read_answers(document: Document) -> Table:
    """Return one row per answer in `document`, with pyKT's indices as ids."""
    wide_table = document.read_table(
        lambda row: len({"uid", *_LIST_COLUMNS}.intersection(map(normalize_column_name, row)))
    )
    cells = {normalize_column_name(name): column for name, column in wide_table.columns.items()}
    if not ({"uid", "responses"} <= cells.keys() and cells.keys() & {"questions", "concepts"}):
        raise DataError(
            f"{wide_table.source} lacks pyKT's columns uid, responses, and questions or concepts; "
            f"its columns are {wide_table.header[:40]}"
        )
    scalars = {"student": cells["uid"]} | ({"fold": cells["fold"]} if "fold" in cells else {})
    roles = _LIST_COLUMNS.items()
    lists = {role: split_cells(cells[name]) for name, role in roles if name in cells}
    table = expand_sequences(wide_table.source, wide_table.describe_position, scalars, lists)
    table.notes = [*wide_table.notes, "read as pyKT's sequences"]
    if not len(table):
        raise DataError(f"{wide_table.source} has a header but no answers")
    table = table.drop_rows(_is_equal(table.columns["correct"], PADDING), "of padding")
    masks = table.columns.pop("selectmasks", None)
    if "qidxs" in cells or (masks is not None and _is_equal(masks, PADDING).any()):
        raise DataError(
            f"{wide_table.source} is one of pyKT's window files, which repeat each answer as the "
            "history of later ones. Read test_quelevel.csv or test.csv, or their directory"
        )
    return _merge_skill_rows(table) if "is_repeat" in table.columns else table


def _is_equal(column: pa.ChunkedArray, text: str) -> np.ndarray:
    return pc.equal(column, text).fill_null(False).to_numpy()


def _merge_skill_rows(table: Table) -> Table:
    """Merge the rows that `is_repeat` marks into one row per answer, and join their skills."""
    is_repeat = _is_equal(table.columns.pop("is_repeat"), "1")
    # A chunk may start inside a question whose first skill is not in this file.
    for name in table.columns.keys() & {"student", "question"}:
        column = table.columns[name]
        is_repeat = is_repeat & np.append(False, pc.equal(column[1:], column[:-1]).to_numpy())
    merged = table.drop_rows(is_repeat, "that repeat an answer for a further skill (is_repeat)")
    if "skills" in table.columns:
        offsets = np.append(np.flatnonzero(~is_repeat), len(table))
        skills = table.columns["skills"].combine_chunks()
        lists = pa.LargeListArray.from_arrays(offsets, skills)
        joined = pc.binary_join(lists, pa.scalar(SKILL_SEPARATOR, skills.type))
        merged.columns["skills"] = pa.chunked_array([joined])
    return merged


def reshape_answers(
    table: Table, options: ReadOptions, raw_ids: RawIds | None = None
) -> ReshapedTable:
    """Restore the ids and skills of `table`, which pyKT escaped, joined and indexed."""
    separator = options.skill_separator or _UNIT_SEPARATOR
    columns = dict(table.columns)
    keys = dict(_ID_COLUMNS)
    if "question" not in columns and "skills" in columns:
        columns["question"] = columns["skills"]
        keys["question"] = keys["skills"]
        table.notes.append("the file has no questions, so each concept is also a question")
    for role in keys.keys() & columns.keys():
        role_separator = separator if role == "skills" else SKILL_SEPARATOR
        role_ids = (raw_ids or {}).get(keys[role])
        unique_cells = pc.unique(columns[role]).drop_null()
        texts = (
            role_separator.join(_restore_ids(cell, role_ids, table.source))
            for cell in unique_cells.to_pylist()
        )
        indices = pc.index_in(columns[role].cast(unique_cells.type), unique_cells)
        columns[role] = pc.take(pa.array(texts, pa.large_string()), indices)
    table = replace(table, columns=columns)
    repeats: Repeats = "attempts"
    if columns.keys() >= {"question", "skills"}:  # some copies of these files lack is_repeat
        repeats = skill_copies.infer_repeats(table, options.repeats)
    defaults = ReadOptions(
        get_named_roles(table), skill_separator=separator, time_unit="ms", repeats=repeats
    )
    return ReshapedTable(table, defaults, millisecond_columns=("response_time",))


def _restore_ids(cell: object, raw_ids: dict[str, str] | None, source: str) -> list[str]:
    parts = str(cell).strip().split(SKILL_SEPARATOR)
    if raw_ids is not None:
        if unknown := [part for part in parts if part not in raw_ids]:
            raise DataError(
                f"{source}: {KEYS_FILE} has no id for the number {min(unknown)}, so it belongs "
                "to other files. To keep pyKT's numbers, move it out of the directory"
            )
        parts = [raw_ids[part] for part in parts]
    return [part.replace("####", "_").replace("@@@@", ",") for part in parts]


def read_raw_ids(directory: Path) -> RawIds | None:
    """Return the original ids from the `KEYS_FILE` in `directory`, or None if it has none."""
    path = directory / KEYS_FILE
    if not path.is_file():
        return None
    try:
        indices = json.loads(path.read_bytes())
        keys = indices.keys() & _ID_COLUMNS.values()
        return {key: {str(index): raw_id for raw_id, index in indices[key].items()} for key in keys}
    except (ValueError, AttributeError) as error:
        raise DataError(f"{path} is not pyKT's table of ids: {error}") from error
