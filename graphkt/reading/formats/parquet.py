"""The reader for Parquet files, and for directories that hold the parts of one table."""

from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from graphkt.reading.formats import streams
from graphkt.reading.formats.dataframe import normalize_arrow_type
from graphkt.reading.formats.downcast import collect_batches
from graphkt.reading.table import Table, deduplicate_names, select_names

SUFFIXES = (".parquet", ".pq")
_BATCH_ROWS = 1 << 18


def has_common_schema(files: list[Path]) -> bool:
    if not all(file.suffix.lower() in SUFFIXES for file in files):
        return False
    import pyarrow.parquet

    return len({frozenset(pyarrow.parquet.read_schema(file).names) for file in files}) == 1


def iter_batches(
    path: Path,
    files: list[Path],
    selected_names: Collection[str] | None = None,
    batch_size: int = _BATCH_ROWS,
) -> Iterator[pa.Table]:
    """Yield the rows of `files` in batches. A directory such as `class=7b` adds a column."""
    import pyarrow.parquet

    for file in files:
        directories = file.relative_to(path).parent.parts
        partition_values = dict(unquote(part).split("=", 1) for part in directories if "=" in part)
        with streams.open_decompressed(file) as stream:
            source = stream if stream.seekable() else pa.BufferReader(stream.read())
            parquet = pyarrow.parquet.ParquetFile(source, pre_buffer=False)
            stored_names = parquet.schema_arrow.names
            all_names = list(dict.fromkeys([*stored_names, *partition_values]))
            output_names = select_names(all_names, selected_names)
            names = [name for name in output_names if name in stored_names]
            parts = parquet.iter_batches(batch_size, columns=names, use_threads=False)
            if not parquet.metadata.num_rows:
                parts = [parquet.read(names)]
            byte_count = row_count = 0
            for part in map(pa.table, parts):
                columns = list(map(normalize_arrow_type, part.columns))
                batch = pa.table(columns, deduplicate_names(part.column_names))
                for name in (name for name in output_names if name not in stored_names):
                    value = partition_values[name].replace("__HIVE_DEFAULT_PARTITION__", "")
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                byte_count += batch.nbytes
                row_count += len(batch)
                streams.check_size(file, byte_count * parquet.metadata.num_rows / max(row_count, 1))
                yield batch


def from_parquet(
    path: Path,
    files: list[Path],
    selected_names: Collection[str] | None,
    numeric_names: Collection[str],
) -> Table:
    columns = collect_batches(iter_batches(path, files, selected_names), numeric_names)
    return Table(str(path), columns, lambda row: f"row {row + 1}", ["read as Parquet"])
