"""CSV and LaTeX output in which user text is never interpreted as a formula or a command."""

import io
import re
from pathlib import Path
from typing import BinaryIO, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from graphkt import storage

# A spreadsheet runs a cell that starts with one of these, unless it is a plain number.
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?$)'*[=+\-@\t\r]")
_CSV_SPECIAL_CHARACTERS = re.compile(r'[,"\r\n]')
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Without braces, these would be parsed as arguments of a row's `\\`.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
    }
)
_Cell = TypeVar("_Cell")


class Bold(str):
    """The text of a table's cell that is set in bold."""


def _escape_formula(cell: _Cell) -> _Cell | str:
    """Prefix `cell` with an apostrophe if a spreadsheet would parse it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def to_csv(table: pd.DataFrame, path: storage.PathLike | None = None) -> str | None:
    """Write `table` to `path` atomically, or return the CSV text. A named index is a column."""
    table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
    columns = []
    needs_quotes = False
    for _, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            columns.append(pa.array(column))
            continue
        codes, unique_values = pd.factorize(column)
        cells = [_escape_formula(str(cell)) for cell in unique_values.tolist()]
        needs_quotes |= any(map(_CSV_SPECIAL_CHARACTERS.search, cells))
        columns.append(pa.array(cells, pa.large_string()).take(pa.array(codes, mask=codes < 0)))
    header = table.iloc[:0].rename(columns=_escape_formula).to_csv(index=False, lineterminator="\n")
    body = pa.table(columns, names=[str(index) for index in range(len(columns))])
    quoting = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)

    def write_csv(sink: BinaryIO) -> None:
        sink.write(header.encode())
        pyarrow.csv.write_csv(body, sink, options)

    if path is None:
        write_csv(text := io.BytesIO())
        return text.getvalue().decode()
    with storage.write_atomically(path) as temporary_path, pa.output_stream(temporary_path) as file:
        write_csv(file)
    return None


def write_text(path: storage.PathLike, text: str) -> None:
    with storage.write_atomically(path) as temporary_path:
        Path(temporary_path).write_text(text, "utf-8")


def format_latex_table(grid: list[list[str]], caption: str) -> str:
    """Return a `table` environment with all text escaped. The first row of `grid` is the header."""
    header, *rows = [" & ".join(map(_format_latex_cell, row)) + r" \\" for row in grid]
    lines = [
        r"\begin{table}",
        r"\centering\scriptsize",
        rf"\begin{{tabular}}{{{'l' * len(grid[0])}}}",
        *(r"\hline", header, r"\hline", *rows, r"\hline"),
        r"\end{tabular}",
        rf"\caption{{{_escape_latex(caption)}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_cell(text: str) -> str:
    return rf"\textbf{{{_escape_latex(text)}}}" if isinstance(text, Bold) else _escape_latex(text)


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)
