"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from pathlib import Path

import pandas as pd

from graphkt.arguments import format_suggestion
from graphkt.data.ids import as_id
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.formats import streams
from graphkt.reading.formats.dataframe import from_frame
from graphkt.reading.table import HeaderCandidate, HeaderScorer, Table, find_best_header

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_CELLS = 50_000_000  # of one sheet: its rows times its columns in use
Sheets = dict[str, list[list[object]]]
_MAX_UNCOMPACTED_CELLS = 2_000_000  # a smaller sheet is not searched for empty columns
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"(?=[^>/]*>)')
_DIMENSION_BYTES = 1 << 12
_LETTER_COUNT = 26


def read_sheets(path: Path, sheet: str | None) -> Sheets:
    """Return the raw cells of `sheet`, or of every sheet if it is None."""
    from python_calamine import CalamineError, CalamineWorkbook

    with streams.open_decompressed(path) as stream:
        content = io.BytesIO(stream.read())
    if zipfile.is_zipfile(content):
        content = _compact_workbook(content, path)
    content.seek(0)
    sheets: Sheets = {}
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        if sheet is not None and sheet not in workbook.sheet_names:
            suggestion = format_suggestion(sheet, workbook.sheet_names)
            raise DataError(f"{path} has no sheet {sheet!r}{suggestion}")
        for name in workbook.sheet_names if sheet is None else [sheet]:
            cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
            last_row, last_column = cells.end or (0, 0)
            _check_cell_count(path, last_row + 1, last_column + 1)
            sheets[name] = cells.to_python(skip_empty_area=False)  # type: ignore[assignment]
    except CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error!r}") from error
    return sheets


def _check_cell_count(path: Path, row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_CELLS:
        raise DataError(
            f"{path} has a sheet of {row_count:,} rows and {column_count:,} columns, and a sheet "
            f"may have {MAX_CELLS:,} cells. Delete any stray cells, or save the sheet as CSV."
        )


def _compact_workbook(content: io.BytesIO, path: Path) -> io.BytesIO:
    """Return the workbook `content` without the empty columns of its large sheets.

    Calamine allocates every cell up to the last one, so one stray cell could take gigabytes.
    """
    with zipfile.ZipFile(content) as workbook:
        streams.check_size(path, sum(member.file_size for member in workbook.infolist()))
        large_sheets = (name for name in workbook.namelist() if _is_possibly_large(workbook, name))
        compacted_sheets = {
            name: xml
            for name in large_sheets
            if (xml := _remove_empty_columns(workbook.read(name), path))
        }
        if not compacted_sheets:
            return content
        compacted = io.BytesIO()
        with zipfile.ZipFile(compacted, "w") as copy:
            for name in workbook.namelist():
                copy.writestr(name, compacted_sheets.get(name) or workbook.read(name))
    return compacted


def _is_possibly_large(workbook: zipfile.ZipFile, name: str) -> bool:
    if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
        return False
    with workbook.open(name) as xml:
        span = _DIMENSION.search(xml.read(_DIMENSION_BYTES))
    return span is None or _parse_column_letters(span[1]) * int(span[2]) > _MAX_UNCOMPACTED_CELLS


def _remove_empty_columns(xml: bytes, path: Path) -> bytes | None:
    """Return a sheet's `xml` without its empty columns, or None if they hold few cells."""
    used_columns = set()
    last_row = b"0"
    for cell in _FILLED_CELL.finditer(xml):
        column, last_row = cell.groups()
        used_columns.add(column)
    _check_cell_count(path, int(last_row), len(used_columns))
    empty_count = max(map(_parse_column_letters, used_columns), default=0) - len(used_columns)
    if empty_count * int(last_row) <= _MAX_UNCOMPACTED_CELLS:
        return None
    columns = sorted(used_columns, key=_parse_column_letters)
    new_letters = {old: _format_column_letters(number) for number, old in enumerate(columns, 1)}
    return _FILLED_CELL.sub(lambda cell: b' r="%b%b"' % (new_letters[cell[1]], cell[2]), xml)


def _parse_column_letters(letters: bytes) -> int:
    if not letters:
        return 0
    return _parse_column_letters(letters[:-1]) * _LETTER_COUNT + letters[-1] - ord("A") + 1


def _format_column_letters(position: int) -> bytes:
    quotient, letter = divmod(position - 1, _LETTER_COUNT)
    return (_format_column_letters(quotient) if quotient else b"") + bytes([ord("A") + letter])


def _find_header(rows: list[list[object]], scorer: HeaderScorer) -> tuple[HeaderCandidate, int]:
    return find_best_header((list(map(as_id, row)) for row in rows), scorer)


def find_best_sheets(sheets: Sheets, header_scorer: HeaderScorer) -> list[str]:
    """Return the name of the sheet with the best header, then any with as many known names."""
    headers = {name: _find_header(rows, header_scorer)[0] for name, rows in sheets.items()}
    best_name = max(headers, key=headers.__getitem__)
    best_count = headers[best_name].known_name_count
    tied_names = (name for name in headers if 0 < headers[name].known_name_count == best_count)
    return list(dict.fromkeys([best_name, *tied_names]))


def select_sheet(sheets: Sheets, path: Path, header_scorer: HeaderScorer) -> str:
    """Return the name of the sheet to read. Raises `DataError` if it is ambiguous or empty."""
    name, *tied_names = find_best_sheets(sheets, header_scorer)
    if tied_names:
        raise DataError(
            f"{path} has several sheets that could hold the answers: {[name, *tied_names]}.",
            Hint("Choose one with {}.", Option("sheet")),
        )
    if not sheets[name]:
        raise DataError(f"{path} is empty")
    return name


def from_sheets(
    sheets: Sheets, path: Path, header_scorer: HeaderScorer, names: list[str] | None
) -> Table:
    """Return the sheet with the best header as a table. With `names`, it has no header."""
    name = select_sheet(sheets, path, header_scorer)
    rows = sheets[name]
    data_start = 0
    note = f"read sheet {name!r}, without a header"
    if names is None:
        data_start = _find_header(rows, header_scorer)[1] + 1
        names = list(map(as_id, rows[data_start - 1]))
        note = f"read sheet {name!r}, with the header on row {data_start}"
    frame = pd.DataFrame(rows[data_start:], columns=names, dtype=object)
    table = from_frame(frame, str(path), lambda row: f"sheet {name!r}, row {data_start + 1 + row}")
    table.notes.append(note)
    if other_sheets := [other for other in sheets if other != name and sheets[other]]:
        table.notes.append(f"left out the sheets {other_sheets}; sheet= reads another")
    return table
