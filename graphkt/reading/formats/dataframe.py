"""Conversion of a DataFrame to a `Table`, and of Arrow's special types to basic ones."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.data.ids import as_id
from graphkt.reading.table import Table, deduplicate_names


def from_frame(frame: pd.DataFrame, source: str, locate: Callable[[int], str]) -> Table:
    names = deduplicate_names([str(name) for name in frame.columns])
    columns = (_to_arrow(values) for _, values in frame.items())
    return Table(source, dict(zip(names, columns, strict=True)), locate)


def _to_arrow(values: pd.Series) -> pa.ChunkedArray:
    try:
        array = pa.array(values, from_pandas=True)
        if pa.types.is_date(array.type) and values.dtype == object:
            # Arrow infers the type from the first value, and a workbook gives midnight as a date.
            array = pa.array(pd.to_datetime(values))
        elif pa.types.is_timestamp(array.type) and _has_naive_and_aware_times(values):
            array = pa.array(list(map(as_id, values)))  # Arrow would read naive times as UTC
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # cells of several types
        list_types = list | tuple | set | np.ndarray
        if any(isinstance(value, list_types) for value in values):
            cells = (v if isinstance(v, list_types) else as_id(v).split(";") for v in values)
            array = pa.array([list(map(as_id, cell)) for cell in cells])
        else:
            array = pa.array(list(map(as_id, values)))
    return normalize_arrow_type(to_chunked_array(array))


def to_chunked_array(array: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _has_naive_and_aware_times(values: pd.Series) -> bool:
    if values.dtype != object:
        return False
    return len({getattr(value, "tzinfo", None) is None for value in values.dropna()}) > 1


def normalize_arrow_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` with categories decoded, and UUIDs, periods and intervals as strings."""
    if pa.types.is_dictionary(column.type):
        chunks = [_normalize_array(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array(chunks) if chunks else pa.chunked_array([], pa.string())
    if isinstance(column.type, pa.BaseExtensionType):
        is_pandas_type = column.type.extension_name.startswith("pandas.")
        values = column.to_pandas() if is_pandas_type else column.to_pylist()
        return pa.chunked_array([list(map(as_id, values))], pa.string())
    if pa.types.is_null(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    return column


def _normalize_array(values: pa.Array) -> pa.Array:
    return normalize_arrow_type(pa.chunked_array([values])).combine_chunks()
