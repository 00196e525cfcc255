"""Reading a file of any supported format, or a DataFrame, into a `Table`."""

import csv
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from graphkt.data.source_rows import SourceRows
from graphkt.errors import DataError, DataNotFoundError
from graphkt.reading import directories
from graphkt.reading.formats import delimited, excel, parquet, streams
from graphkt.reading.formats.dataframe import from_frame
from graphkt.reading.table import (
    DUPLICATE_SUFFIX,
    HeaderScorer,
    Table,
    find_blank_cells,
    is_text,
    select_names,
)

Source: TypeAlias = str | os.PathLike | pd.DataFrame
_PREFIX_BYTES = 120_000  # less than the longest cell that the csv module accepts
_ARCHIVE_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_READ_ERRORS = (OSError, ValueError, LookupError, csv.Error, *_ARCHIVE_ERRORS)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')


def read_table(
    source: Source,
    header_scorer: HeaderScorer,
    encoding: str | None = None,
    selected_names: Collection[str] | None = None,
) -> Table:
    """Read `source` into a table. See `SourceContent.read`."""
    return SourceContent(source, encoding).read(header_scorer, selected_names)


def read_text_file(path: Path) -> str:
    return SourceContent(path).read_text()


class SourceContent:
    """The content of a file, a directory or a DataFrame, read lazily."""

    def __init__(
        self, source: Source, encoding: str | None = None, sheet: str | None = None
    ) -> None:
        if not isinstance(source, str | os.PathLike | pd.DataFrame):
            raise DataError(f"expected a path or a DataFrame, not {type(source).__name__}")
        self.source = source
        self.encoding = encoding
        self.sheet = sheet
        self.path = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
        self.name = "DataFrame" if self.path is None else self.path.absolute().name
        self.is_directory = self.path is not None and source != "" and self.path.is_dir()
        if self.path is not None and not (self.is_directory or self.path.is_file()):
            raise DataNotFoundError(f"there is no file at {self.path}")
        if sheet is not None and self.path is None:
            raise DataError(f"sheet={sheet!r} is for a workbook, but the source is a DataFrame")
        if sheet is not None and not (self.is_workbook or self.is_directory):
            raise DataError(f"{self.path} is not a workbook, so it has no sheet {sheet!r}")

    @contextmanager
    def _translate_read_errors(self) -> Iterator[Path]:
        """Yield the path, and convert read errors into a `DataError` that names the file."""
        assert self.path is not None
        try:
            yield self.path
        except DataError:
            raise
        except _READ_ERRORS as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                raise streams.build_encoding_error(self.path, self.encoding) from error
            raise DataError(f"{self.path} cannot be read: {error}") from error

    @cached_property
    def suffix(self) -> str:
        """The lowercase suffix of the decompressed content; empty unless the source is a file."""
        if self.path is None or self.is_directory:
            return ""
        with self._translate_read_errors() as path:
            return streams.get_content_suffix(path)

    @cached_property
    def parquet_files(self) -> list[Path]:
        """The Parquet file, or the files of a directory that is one table; otherwise empty."""
        if not self.is_directory:
            return [self.path] if self.path and self.suffix in parquet.SUFFIXES else []
        with self._translate_read_errors() as path:
            files = directories.list_directory(path)[0]
            return files if files and parquet.has_common_schema(files) else []

    @property
    def is_workbook(self) -> bool:
        return self.suffix in excel.SUFFIXES

    @property
    def is_text(self) -> bool:
        is_file = self.path is not None and not self.is_directory
        return is_file and not (self.is_workbook or self.parquet_files)

    @cached_property
    def is_json(self) -> bool:
        return self.suffix in directories.JSON_SUFFIXES or bool(_JSON_START.match(self.text_prefix))

    @contextmanager
    def _open_utf8(self) -> Iterator[streams.Utf8Stream]:
        with self._translate_read_errors() as path:
            if not self.is_text:
                raise DataError(f"{path} is not a text file")
            with streams.open_decompressed(path) as stream:
                yield streams.Utf8Stream(stream, path, self.encoding)

    @cached_property
    def text_prefix(self) -> str:
        """The first characters of a text file; otherwise empty."""
        if not self.is_text:
            return ""
        with self._open_utf8() as stream:
            return stream.read(_PREFIX_BYTES).decode("utf-8-sig", "replace")

    def read_text(self) -> str:
        if self.path is None:
            raise DataError("this layout needs a text file, but the source is a DataFrame")
        with self._open_utf8() as stream:
            return stream.read().decode("utf-8-sig")

    @cached_property
    def frame_table(self) -> Table:
        """A DataFrame's columns, and the named levels of its index."""
        source = self.source
        assert isinstance(source, pd.DataFrame)
        levels = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(levels) if levels else source
        table = from_frame(frame, "the DataFrame", lambda row: f"row {source.index[row]}")
        table.source_rows = SourceRows(source.index, np.arange(len(source), dtype=np.int32))
        return table

    @cached_property
    def sheets(self) -> excel.Sheets:
        with self._translate_read_errors() as path:
            return excel.read_sheets(path, self.sheet)

    @cached_property
    def json_values(self) -> dict[str, object]:
        """The items of a JSON array, the JSON lines, or the single value, keyed by position."""
        text = self.read_text()
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise self._build_json_error(error, error.lineno) from error
            return dict(self._iter_json_lines(text))
        values = value if isinstance(value, list) else [value]
        return {f"record {position}": item for position, item in enumerate(values, 1)}

    def _iter_json_lines(self, text: str) -> Iterator[tuple[str, object]]:
        for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
            try:
                if line.strip():
                    yield f"line {line_number}", json.loads(line)
            except json.JSONDecodeError as error:
                raise self._build_json_error(error, line_number) from error

    def _build_json_error(self, error: json.JSONDecodeError, line_number: int) -> DataError:
        excerpt = error.doc[error.pos :][:40].strip()
        problem = f"this is not JSON ({error.msg} at {excerpt!r})"
        return DataError(f"{self.path}, line {line_number}: {problem}")

    def read(
        self,
        header_scorer: HeaderScorer,
        selected_names: Collection[str] | None = None,
        numeric_names: Collection[str] = (),
        names: list[str] | None = None,
        first_column_name: str = "",
    ) -> Table:
        """Return the table under the row that `header_scorer` ranks highest, or under `names`.

        `selected_names` lists the columns to read, in lowercase. `numeric_names` lists numeric
        columns, which a large file need not hold as text. `first_column_name` names an unnamed
        first column.
        """
        if isinstance(self.source, pd.DataFrame):
            table = replace(self.frame_table, notes=[])
        else:
            with self._translate_read_errors() as path:
                table = self._read_file(path, header_scorer, selected_names, numeric_names, names)
        table.columns = {
            first_column_name if name == " " and first_column_name else name: table.columns[name]
            for name in select_names(list(table.columns), selected_names)
        }
        return _drop_filler_rows(table)

    def _read_file(
        self,
        path: Path,
        header_scorer: HeaderScorer,
        selected_names: Collection[str] | None,
        numeric_names: Collection[str],
        names: list[str] | None,
    ) -> Table:
        if self.parquet_files:
            return parquet.from_parquet(path, self.parquet_files, selected_names, numeric_names)
        if self.is_directory:
            raise DataError(f"{path} is a directory: pass the path of one table")
        if self.is_workbook:
            return excel.from_sheets(self.sheets, path, header_scorer, names)
        if self.is_json:
            return self._read_json(path)
        dialect = delimited.detect_dialect(self.text_prefix, path, header_scorer, names)
        with self._open_utf8() as stream:
            return delimited.from_delimited(stream, dialect, selected_names, numeric_names)

    def _read_json(self, path: Path) -> Table:
        for position, value in self.json_values.items():
            if not isinstance(value, dict):
                raise DataError(f"{path}, {position}: {repr(value)[:80]} is not a JSON object")
        frame = pd.DataFrame(list(self.json_values.values()), dtype=object)
        table = from_frame(frame, str(path), list(self.json_values).__getitem__)
        return replace(table, notes=["read as JSON"])


def _drop_filler_rows(table: Table) -> Table:
    """Return `table` without empty rows, repeated header rows and unnamed columns."""
    table = table.drop_rows(_find_blank_rows(table, table.columns), "with no values")
    if table.source_rows is None:  # a file's rows are numbered as pandas would read them
        rows = np.arange(len(table), dtype=np.int32)
        table = replace(table, source_rows=SourceRows(pd.RangeIndex(len(table)), rows))
    names = [name for name in table.columns if name.strip()]
    if len(names) < len(table.columns):
        is_blank = _find_blank_rows(table, names)
        table = table.drop_rows(is_blank, "with values only in columns that have no name")
    table = replace(table, columns={name.strip(): table.columns[name] for name in names})
    is_header = np.ones(len(table), bool)
    for name, cells in zip(names, table.columns.values(), strict=True):
        if is_header.any():
            header_cell = name.rstrip(DUPLICATE_SUFFIX)
            is_header &= is_text(cells) and pc.equal(cells, header_cell).fill_null(False).to_numpy()
    return table.drop_rows(is_header, "repeating the header")


def _find_blank_rows(table: Table, names: Iterable[str]) -> np.ndarray:
    is_blank = np.ones(len(table), bool)
    for name in names:
        if is_blank.any():
            is_blank &= find_blank_cells(table.columns[name])
    return is_blank
