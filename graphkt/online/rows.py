"""Parsing of keyword arguments and records into rows, and of rows into the columns of a log."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.data.ids import Column, Labels, as_id, as_ids
from graphkt.errors import ArgumentError, DataError
from graphkt.reading.query_pairs import to_pairs_source
from graphkt.reading.values import cells, timestamps

Cell = float | str | None
Row = dict[str, Cell]
Records = Sequence[Mapping[str, object]]  # rows as the caller passed them
DESCRIPTION_KEYS = ("skills", "question_type")  # these describe a new question, and are no columns


def convert_to_records(
    table: pd.DataFrame | Iterable[Mapping[str, object]], required_keys: Iterable[str]
) -> Records:
    """Return the rows of `table` as mappings, each of which must have the `required_keys`."""
    if isinstance(table, Mapping):  # columns by name, or one record
        table = cast(pd.DataFrame, to_pairs_source(table, ()))
    records: Records
    if isinstance(table, pd.DataFrame):
        columns = [table.iloc[:, index].tolist() for index in range(table.shape[1])]
        names = list(map(str, table.columns))
        if "step" in names:  # as in `read_log`, a blank cell is a step of its own
            index = names.index("step")
            columns[index] = ["" if cell is None else cell for cell in columns[index]]
        records = [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
    else:
        records = list(table)
        if not all(isinstance(record, Mapping) for record in records):
            raise ArgumentError("answers must be a DataFrame, or a list of dicts")
    for key in required_keys:
        for index, record in enumerate(records):
            if key not in record:
                raise DataError(f"row {index} has no {key!r}, only {', '.join(map(str, record))}")
    return records


def parse_rows(records: Records, names: Iterable[str]) -> list[Row]:
    """Return the cells that each of `records` has in the columns `names`."""
    rows: list[Row] = [{} for _ in records]
    for name in names:
        indices = [index for index, record in enumerate(records) if name in record]
        values = _parse_cells(name, [records[index][name] for index in indices])
        for index, value in zip(indices, values, strict=True):
            rows[index][name] = value
    return rows


def build_query_rows(questions: list[str], columns: Mapping[str, object]) -> list[Row]:
    """Return a row for each of `questions`. Each of `columns` is one value for all of them, or a
    list with one for each."""
    constant_cells: Row = {}
    varying_cells = {}
    row_count = len(questions)
    for name, value in columns.items():
        values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else None
        is_one_list_of_skills = name == "skills" and row_count == 1 and len(values or ()) != 1
        if values is None or is_one_list_of_skills:
            constant_cells[name] = parse_cell(name, value if values is None else values)
        elif len(values) == row_count:
            varying_cells[name] = _parse_cells(name, values)
        else:
            raise DataError(f"{name} has {len(values)} values for {row_count} questions")
    rows = [{**constant_cells, "question": question} for question in questions]
    for name, column in varying_cells.items():
        for row, cell in zip(rows, column, strict=True):
            row[name] = cell
    return rows


def _parse_cells(name: str, values: list[object]) -> list[Cell]:
    if name == "timestamp" and all(isinstance(value, str) for value in values):
        with suppress(pa.ArrowInvalid):  # parsing dates one at a time is slow
            return timestamps.from_iso(pa.chunked_array([values], pa.string())).tolist()  # type: ignore[no-any-return]
    return [parse_cell(name, value) for value in values]


def parse_cell(name: str, value: object) -> Cell:
    """Return the `value` of the column `name` as a float or as text, the types that a log holds."""
    if pd.api.types.is_list_like(value):
        if name in ("timestamp", "response_time"):
            raise ArgumentError(f"{name} must be one value, not a {type(value).__name__}")
        return ";".join(as_ids(value, name))
    if value is pd.NaT or not (text := as_id(value)):
        return None
    if name == "timestamp":
        return timestamps.parse_timestamp(value)
    if name == "response_time":
        return _parse_duration(value)
    return float(value) if isinstance(value, float | np.floating) else text


def _parse_duration(duration: object) -> float | None:
    if isinstance(duration, timedelta | np.timedelta64):
        seconds = pd.Timedelta(duration).total_seconds()
    elif isinstance(duration, Real):
        seconds = float(duration)
    else:
        text = Labels.from_strings([as_id(duration)])
        seconds = float(cells.to_float_column(text, "response_time")[0])
    return seconds if 0 <= seconds < np.inf else None


def build_column(name: str, values: list[Cell]) -> Column:
    if name in ("timestamp", "response_time") or all(isinstance(value, float) for value in values):
        return np.array(values, np.float64)
    return Labels.from_strings(map(as_id, values))
