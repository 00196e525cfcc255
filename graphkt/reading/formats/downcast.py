"""Lossless downcasting of the batches of a large file, to save memory."""

from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.reading.table import is_text

LARGE_BYTES = 1 << 26  # a smaller table is not worth downcasting
_INTEGER_LIMITS = [np.iinfo(dtype) for dtype in ("int8", "int16", "int32", "int64")]
_PROBE_ROWS = 100  # cast first, since a failing cast of a long column is slow


def collect_batches(
    batches: Iterable[pa.Table], numeric_names: Collection[str] = ()
) -> dict[str, pa.ChunkedArray]:
    """Concatenate `batches` into columns, downcasting them once they exceed `LARGE_BYTES`.

    Only the columns in `numeric_names` may lose the original formatting of their numbers.
    """
    columns: dict[str, list[pa.Array]] = {}
    byte_count = 0
    downcast_counts: dict[str, int] = {}
    for batch in batches:
        byte_count += batch.nbytes
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            chunks = columns.setdefault(name, [])
            chunks += column.chunks or [column.combine_chunks()]
            if byte_count > LARGE_BYTES:
                start = downcast_counts.get(name, 0)
                is_numeric = name in numeric_names
                chunks[start:] = [downcast_array(chunk, is_numeric) for chunk in chunks[start:]]
                downcast_counts[name] = len(chunks)
    return {name: concatenate_chunks(columns.pop(name)) for name in list(columns)}


def downcast_array(cells: pa.Array, is_numeric: bool) -> pa.Array:
    """Return `cells` in the smallest lossless type. Text becomes floats only if `is_numeric`."""
    if is_text(cells):
        with suppress(pa.ArrowInvalid):
            cells = _cast_to_numbers(cells, pa.float64() if is_numeric else pa.int64())
    if pa.types.is_signed_integer(cells.type):
        low, high = (bound.as_py() or 0 for bound in pc.min_max(cells).values())
        limits = next(info for info in _INTEGER_LIMITS if info.min <= low and high <= info.max)
        return cells.cast(pa.from_numpy_dtype(limits.dtype))
    if is_numeric and pa.types.is_float64(cells.type):
        float32_cells = cells.cast(pa.float32())
        return float32_cells if float32_cells.cast(pa.float64()).equals(cells) else cells
    return cells


def _cast_to_numbers(cells: pa.Array, dtype: pa.DataType) -> pa.Array:
    lengths = pc.binary_length(cells)
    has_empty_cells = not pc.min(lengths).as_py()
    nullable_cells = pc.if_else(pc.equal(lengths, 0), None, cells) if has_empty_cells else cells
    nullable_cells[:_PROBE_ROWS].cast(dtype)
    numbers = nullable_cells.cast(dtype)
    if pa.types.is_floating(dtype):
        return numbers
    # Ids such as 007, 0x7, +7 and -0 would not survive a round trip.
    is_padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    is_signed = pc.or_(pc.starts_with(cells, "-0"), pc.starts_with(cells, "+"))
    return cells if pc.any(pc.or_(is_padded, is_signed)).as_py() else numbers


def concatenate_chunks(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Concatenate `chunks` into one column of the narrowest type that holds them all."""
    chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    dtypes = {chunk.type for chunk in chunks}
    if len(dtypes) == 1:
        return pa.chunked_array(chunks)
    if any(map(is_text, chunks)):
        dtype = pa.string()
    else:
        schemas = [pa.schema({"cells": dtype}) for dtype in dtypes]
        dtype = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.chunked_array([chunk.cast(dtype) for chunk in chunks])
