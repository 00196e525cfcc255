"""Helpers for event logs of learning platforms, in which only some rows are answers."""

import html
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.data.answers import is_date_only
from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import as_id
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.column_roles import ColumnChoice, resolve_column_name
from graphkt.reading.document import Document
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.values import cells, timestamps
from graphkt.reading.values.date_words import normalize_date_words

_HTML_TAG = re.compile(r"</?[a-z]+[1-6]?(\s[^<>]*=[^<>]*)?\s?/?>")
_LOCAL_TIME = r"(?i).*(?<![+-])\b\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?"


def is_one_of(column: pa.ChunkedArray, words: Collection[str]) -> np.ndarray:
    """Return a mask of the cells that equal one of the lowercase `words`, ignoring case.

    A cell such as 1.0 matches "1".
    """
    codes, values = cells.factorize_cells(column)
    normalized = (as_id(value).lower().removesuffix(".0") for value in [*values, None])
    return np.array([word in words for word in normalized])[codes]


def map_text(column: pa.ChunkedArray, transform: Callable[[str], str] = str) -> pa.ChunkedArray:
    """Return the cells as id strings, with `transform` applied once to each distinct value."""
    labels = cells.parse_labels(column)
    names = pa.array(["", *map(transform, labels.ids)])
    return pa.chunked_array([names.take(labels.codes + 1)])


def read_event_table(
    document: Document,
    names: Collection[str],
    skipped_names: Collection[str] = (),
    numeric_names: Collection[str] = (),
) -> Table:
    """Read the table whose header contains `names`, without the columns in `skipped_names`.

    All names are in their simplified form.
    """
    header = document.find_header(*names) or []
    skipped = [name for name in header if normalize_column_name(name) in skipped_names]
    table = document.read_table(
        lambda row: len(set(names).intersection(map(normalize_column_name, row))),
        [name.strip().lower() for name in header if name not in skipped] if skipped else None,
        [name for name in header if normalize_column_name(name) in numeric_names],
    )
    if skipped_columns := [name for name in skipped if name not in table.columns]:
        table.notes.append(f"left out the columns {skipped_columns}; keep= names those to read")
    return table


def require_column(table: Table, role: str, choice: ColumnChoice, *names: str) -> str:
    """Return the column `choice` if it is set, else the first of `names`; raise if none exists."""
    name = resolve_column_name(table, choice, role) if choice else table.find_column(*names)
    if name is None:
        raise DataError(
            f"{table.source} has no column for {role}; its columns are {table.header}.",
            Hint("Name it with {}.", Option(role)),
        )
    return name


def get_role_column(
    table: Table, options: ReadOptions, role: str, default: str | None
) -> str | None:
    """Return the user's column for `role`, `default` if unset, or None if it is set to False."""
    choice = options.roles.get(role)
    if choice is None:
        return default
    return resolve_column_name(table, choice, role) if choice else None


def parse_times(table: Table, name: str, options: ReadOptions) -> np.ndarray:
    """Return the column `name` in seconds, without adding to `table.notes`."""
    formats = (options.dayfirst, options.decimal, options.time_unit)
    return timestamps.parse_timestamps(replace(table, notes=[]), name, *formats)


def convert_to_utc(
    table: Table, name: str | None, zone_name: str | None, options: ReadOptions
) -> None:
    """Apply the zones in the column `zone_name` to the times in `name` that state no zone."""
    if not name or not zone_name or not len(table):
        return
    labels = cells.parse_labels(table.columns[name])
    zones = cells.parse_labels(table.columns[zone_name])
    time_strings = pd.Series([*labels.ids, ""], dtype=object).str.replace("T", " ")
    is_local = time_strings.str.fullmatch(_LOCAL_TIME).to_numpy(bool)[labels.codes]
    if not len(zones.ids) or not is_local.any():
        return
    seconds = parse_times(table, name, options)
    if is_date_only(seconds):
        return
    datetimes = pd.Series(pd.to_datetime(np.round(seconds * 1e6), unit="us"))
    codes = np.unique(zones.codes[is_local])
    for code in codes:
        rows = is_local & (zones.codes == code)
        zone = _parse_zone(zones.ids.names[code]) if code >= 0 else None
        if zone is None and len(codes) == 1:  # a constant offset cannot change the order
            table.notes.append(f"the zone in {zone_name!r} is unknown, so {name!r} is read as UTC")
            return
        if zone is None:
            problem = "is not a zone such as Europe/Paris or +0100."
            table.reject_rows(rows, zone_name, problem, timestamps.CORRECTION_HINT)
        localized = datetimes[rows].dt.tz_localize(
            zone, ambiguous=True, nonexistent=pd.Timedelta(hours=1)
        )
        datetimes[rows] = localized.dt.tz_convert(None)
    table.columns[name] = pa.chunked_array([pa.array(datetimes)])
    table.notes.append(f"converted {name!r} to UTC from the zones in {zone_name!r}")


def _parse_zone(text: str) -> tzinfo | None:
    """Parse an IANA name, an abbreviation such as `EDT`, or an offset. Return None if unknown."""
    if not text.strip("+-0:"):
        return UTC
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(text)
    sample_time = normalize_date_words(pd.Series([f"2000-01-01 00:00:00 {text}"], dtype=object))[0]
    has_offset = re.fullmatch(r"\S+ \S+ [+-](0\d|1[0-4]):?([0-5]\d)?", sample_time)
    return pd.Timestamp(sample_time).tzinfo if has_offset else None


def strip_html(text: str) -> str:
    """Remove tags and decode entities. A comparison such as `a < b` is not a tag."""
    return " ".join(html.unescape(_HTML_TAG.sub(" ", text)).split())


def require_answers(table: Table) -> Table:
    """Return `table`. If all of its rows were dropped, raise `DataError` with its notes."""
    if not len(table):
        raise DataError(f"{table.source} has no answers: {'; '.join(table.notes)}")
    return table
