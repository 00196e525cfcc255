"""A pyKT file, or a pyKT directory, which holds the same answers up to a dozen times."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from graphkt.reading import directories
from graphkt.reading.document import Document
from graphkt.reading.layouts import pykt
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.table import Table
from graphkt.utils import ragged

_SPLITS = ("train_valid", "test")
# In order of preference. The chunked files come last, since they omit some answers.
_SUFFIXES = ("_quelevel", "", "_sequences_quelevel", "_sequences")


def _find_split_files(document: Document) -> list[Path]:
    """Return the most complete file of each split."""
    if document.path is None or not document.is_directory:
        return []
    tables, _ = directories.list_directory(document.path)
    by_name = {path.name.partition(".")[0]: path for path in tables}
    candidates = (
        [by_name[split + suffix] for suffix in _SUFFIXES if split + suffix in by_name]
        for split in _SPLITS
    )
    return [paths[0] for paths in candidates if paths]


def _can_read(document: Document) -> bool:
    files = [Document(path, document.options) for path in _find_split_files(document)]
    return all(map(pykt.has_columns, files or [document]))


def _reshape_sequences(document: Document) -> ReshapedTable:
    files = _find_split_files(document)
    if not files:
        return pykt.reshape_answers(pykt.read_answers(document), document.options)
    tables = [pykt.read_answers(Document(path, document.options)) for path in files]
    table = _concatenate_tables(tables, str(document.path))
    names = " and ".join(path.name for path in files)
    table.notes.insert(0, f"read as pyKT's directory, from {names} alone")
    raw_ids = pykt.read_raw_ids(files[0].parent)
    if raw_ids is not None:
        table.notes.append(f"the ids are those of {pykt.KEYS_FILE}")
    return pykt.reshape_answers(table, document.options, raw_ids)


def _concatenate_tables(tables: list[Table], source: str) -> Table:
    arrow_tables = [pa.table(table.columns) for table in tables]
    combined = pa.concat_tables(arrow_tables, promote_options="permissive")
    starts = ragged.compute_offsets(np.array([len(table) for table in tables]))

    def describe_location(row: int) -> str:
        index = int(np.searchsorted(starts, row, "right")) - 1
        return tables[index].describe_row(row - starts[index]).removeprefix(source).lstrip("/\\")

    notes = [f"{Path(table.source).name}: {note}" for table in tables for note in table.notes]
    columns = {name: combined[name] for name in combined.column_names}
    return Table(source, columns, describe_location, notes)


PYKT = Layout("pykt", _can_read, _reshape_sequences)
