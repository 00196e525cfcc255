"""`Document`: a file, a directory or a DataFrame whose layout is not yet known."""

import io
from collections.abc import Collection, Iterator
from functools import cached_property

import pandas as pd
import pyarrow as pa

from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import as_id
from graphkt.reading import directories
from graphkt.reading.column_roles import make_header_scorer
from graphkt.reading.formats import delimited, excel, parquet
from graphkt.reading.options import ReadOptions
from graphkt.reading.sources import Source, SourceContent
from graphkt.reading.table import DUPLICATE_SUFFIX, HEADER_SEARCH_ROWS, HeaderScorer, Table


class Document(SourceContent):
    """A source with its read options.

    Layouts detect a format from `name`, `first_rows`, `text_prefix` and `find_header`, which
    read only the start of the source.
    """

    def __init__(self, source: Source, options: ReadOptions, name: str | None = None) -> None:
        """Pass `name` for one of several files. It must be unique, with or without suffixes."""
        super().__init__(source, options.encoding, options.sheet)
        self.is_one_of_several = name is not None
        self.name = name or self.name
        self.options = options
        self.header_scorer = make_header_scorer(options.roles)

    @property
    def stem(self) -> str:
        return directories.strip_suffixes(self.name)

    def iter_lines(self) -> Iterator[str]:
        """Iterate over the lines of a text file, without their line endings."""
        return (line.rstrip("\n") for line in io.StringIO(self.read_text(), newline=None))

    @cached_property
    def separator(self) -> str:
        return delimited.detect_separator(self.text_prefix, self.header_scorer)

    @cached_property
    def first_rows(self) -> list[list[str]]:
        """The cells of the first rows; the last may be truncated. Empty for JSON or a directory."""
        if self.is_text and not self.is_json:
            return delimited.parse_first_rows(self.text_prefix, self.separator)
        if self.is_workbook:
            rows = self.sheets[excel.find_best_sheets(self.sheets, self.header_scorer)[0]]
            return [list(map(as_id, row)) for row in rows[:HEADER_SEARCH_ROWS]]
        if isinstance(self.source, pd.DataFrame):
            return _get_first_rows(self.frame_table.columns)
        if not self.parquet_files:
            return []
        with self._translate_read_errors() as path:
            batches = parquet.iter_batches(path, self.parquet_files, batch_size=HEADER_SEARCH_ROWS)
            batch = next(batches)
        return _get_first_rows({name: batch[name] for name in batch.column_names})

    def iter_rows(self) -> Iterator[list[str]]:
        """Yield every row as strings, without header detection. Column names are a row too."""
        if self.is_workbook:
            with self._translate_read_errors() as path:
                rows = self.sheets[excel.select_sheet(self.sheets, path, self.header_scorer)]
            yield from (list(map(as_id, row)) for row in rows)
        elif self.is_text and not self.is_json:
            with self._translate_read_errors():
                yield from delimited.split_rows(self.read_text(), self.separator)
        else:
            yield from _iter_text_rows(self.read(self.header_scorer).columns)

    @cached_property
    def _normalized_first_rows(self) -> list[set[str]]:
        has_titles = self.is_text or self.is_workbook
        rows = self.first_rows if has_titles else self.first_rows[:1]
        return [set(map(normalize_column_name, row)) for row in rows]

    def find_header(self, *names: str) -> list[str] | None:
        """Return the first row that contains all the normalized `names`, or None."""
        rows = zip(self.first_rows, self._normalized_first_rows, strict=False)
        return next((row for row, row_names in rows if row_names.issuperset(names)), None)

    def read_table(
        self,
        header_scorer: HeaderScorer | None = None,
        selected_names: Collection[str] | None = None,
        numeric_names: Collection[str] = (),
    ) -> Table:
        """Call `read`, adding the columns that the options name to `selected_names`."""
        if selected_names is not None:
            role_names = (name for name in self.options.roles.values() if isinstance(name, str))
            requested = set(map(normalize_column_name, [*role_names, *(self.options.keep or ())]))
            cells = (cell for row in self.first_rows for cell in row)
            header_cells = (cell for cell in cells if normalize_column_name(cell) in requested)
            selected_names = {*selected_names, *(cell.strip().lower() for cell in header_cells)}
        return self.read(header_scorer or self.header_scorer, selected_names, numeric_names)


def _get_first_rows(columns: dict[str, pa.ChunkedArray]) -> list[list[str]]:
    first_cells = {name: cells[:HEADER_SEARCH_ROWS] for name, cells in columns.items()}
    return list(_iter_text_rows(first_cells))


def _iter_text_rows(columns: dict[str, pa.ChunkedArray]) -> Iterator[list[str]]:
    yield [name.strip().rstrip(DUPLICATE_SUFFIX) for name in columns]
    texts = (map(as_id, cells.to_pylist()) for cells in columns.values())
    yield from map(list, zip(*texts, strict=True))
