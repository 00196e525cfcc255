"""The interface of a layout.

A layout only reshapes its input. Roles, values and order are parsed by the same code for all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from graphkt.reading.document import Document
from graphkt.reading.options import ReadOptions
from graphkt.reading.sources import Source
from graphkt.reading.table import Table

SECONDS_NOTE = "converted response_time from milliseconds to seconds"


@dataclass(frozen=True)
class ReshapedTable:
    table: Table  # one row per answer; remove other rows with `Table.drop_rows`, which counts them
    defaults: ReadOptions = field(default_factory=ReadOptions)  # the user's options override these
    questions: Source | None = None  # the user's `questions=`, if the layout reshaped it too
    millisecond_columns: Sequence[str] = ()  # converted to seconds if read as `response_time`


@dataclass(frozen=True)
class Layout:
    name: str  # the value of `layout=`
    can_read: Callable[[Document], bool]  # true only if the format is unambiguous
    reshape: Callable[[Document], ReshapedTable]
    # Builds one table from all of a log's files, for formats with references between files.
    reshape_files: Callable[[Sequence[Document]], ReshapedTable] | None = None
