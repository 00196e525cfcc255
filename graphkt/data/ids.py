"""String ids, categorical columns of them, and operations on columns."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from graphkt.errors import ArgumentError, DataError
from graphkt.storage import storable
from graphkt.utils import ragged

Id: TypeAlias = object  # a string, a number, or any object with a `__str__`; see `parse_id`
# The markers of a missing value in a numeric column.
MISSING_STRINGS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", ".")
MAX_FLOAT_ID = 2**53
INEXACT_ID_MESSAGE = (
    "is a float too large to be exact, so different ids may have become one. Keep ids as text or "
    'as integers (in pandas, "Int64" allows blanks)'
)


def as_id(value: object) -> str:
    """Return the canonical string of an id: "7" for 7, 7.0 and "7", and "" for a missing value."""
    if isinstance(value, str):
        return value.strip() if value.isascii() else unicodedata.normalize("NFC", value.strip())
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def parse_id(value: object, noun: str) -> str:
    """Return `as_id(value)` for a user's argument, which error messages call `noun`.

    Raises for an inexact float, and for a collection such as a list, a table or a log.
    """
    if value is None or value is pd.NA or isinstance(value, str):
        return as_id(value)
    if isinstance(value, float | np.floating) and abs(float(value)) >= MAX_FLOAT_ID:
        raise DataError(f"the {noun} {value:.0f} {INEXACT_ID_MESSAGE}")
    has_string_form = isinstance(value, Number) or type(value).__str__ is not object.__str__
    if hasattr(value, "__len__") or not has_string_form:
        raise ArgumentError(f"the {noun} must be text or a number, not a {type(value).__name__}")
    return as_id(value)


def as_ids(values: object, noun: str = "value") -> list[str]:
    """Return `values`, a single id or an iterable of ids, as a list of canonical strings."""
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | pd.DataFrame):
        return [as_id(item) if type(item) is str else parse_id(item, noun) for item in values]
    return [parse_id(values, noun)]


@storable("Ids", 1, "names")
class Ids:
    """An ordered set of ids, so that arrays can hold their indices."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    @cached_property
    def _indices(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def _array(self) -> np.ndarray:
        return np.array([*self.names, None], dtype=object)

    @cached_property
    def hashes(self) -> np.ndarray:
        return hash_ids(self.names)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        """Return the ids at `indices`, with None for -1."""
        return self._array[indices]

    def find(self, names: Iterable[str]) -> np.ndarray:
        """Return the index of each of `names`, or -1."""
        if names is self:
            return np.arange(len(self))
        get_index = self._indices.get
        return np.array([get_index(name, -1) for name in names], np.int64)

    def union(self, other: Iterable[str]) -> "Ids":
        """Return these ids with their indices unchanged, followed by the new ids of `other`."""
        return Ids(dict.fromkeys([*self.names, *other]))

    def _to_stored(self) -> dict[str, np.ndarray]:
        return {"names": np.frombuffer(json.dumps(self.names).encode(), np.uint8)}

    @classmethod
    def _from_stored(cls, names: np.ndarray) -> "Ids":
        return cls(json.loads(names.tobytes()))


def hash_ids(names: Iterable[str]) -> np.ndarray:
    """Return a 64-bit hash of each of `names`, stable across processes and releases."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "<u8").copy()


@storable("Labels", 1, "codes ids")
@dataclass(frozen=True, eq=False)
class Labels:
    """A categorical column: `codes` has each row's index in `ids`, or -1 for a missing value."""

    codes: np.ndarray
    ids: Ids

    @classmethod
    def from_strings(cls, values: Iterable[str]) -> "Labels":
        """Factorize `values`. An empty string is a missing value."""
        code_by_value = {"": -1}
        codes = [code_by_value.setdefault(value, len(code_by_value) - 1) for value in values]
        return cls(np.array(codes, np.int32), Ids(list(code_by_value)[1:]))

    @classmethod
    def create_missing(cls, row_count: int) -> "Labels":
        return cls(np.full(row_count, -1, np.int32), Ids())

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Labels":
        return Labels(self.codes[rows], self.ids)

    def to_strings(self) -> np.ndarray:
        return self.ids[self.codes]

    def reindex_codes(self, ids: Ids) -> np.ndarray:
        """Return each row's index in `ids`, or -1."""
        return np.append(ids.find(self.ids), -1).astype(np.int32)[self.codes]

    def drop_unused_ids(self) -> "Labels":
        """Return the same column with only the ids in use, in order of first appearance."""
        used_codes = pd.unique(self.codes)
        used_codes = used_codes[used_codes >= 0]
        new_codes = np.full(len(self.ids) + 1, -1, np.int32)
        new_codes[used_codes] = np.arange(len(used_codes))
        return Labels(new_codes[self.codes], Ids(self.ids[used_codes]))

    def split(self, separator: str = ";") -> "LabelLists":
        return LabelLists.from_lists(self.codes, (cell.split(separator) for cell in self.ids))


@dataclass(frozen=True, eq=False)
class LabelLists:
    """A column with a list of labels in each row.

    `cells` has each row's index among the distinct lists, which `offsets` delimits in `labels`.
    """

    cells: np.ndarray
    offsets: np.ndarray
    labels: Labels

    @classmethod
    def from_lists(cls, cells: np.ndarray, lists: Iterable[Iterable[object]]) -> "LabelLists":
        cleaned = [list(filter(None, dict.fromkeys(map(as_id, items)))) for items in lists]
        cleaned.append([])  # the list of missing rows
        offsets = ragged.compute_offsets(np.array([len(items) for items in cleaned]))
        labels = Labels.from_strings(item for items in cleaned for item in items)
        return cls(np.where(cells < 0, len(cleaned) - 1, cells), offsets, labels)


Column = np.ndarray | Labels  # a question's attribute may also be `[rows, width]`: vectors


def is_vectors(column: Column | None) -> TypeGuard[np.ndarray]:
    return isinstance(column, np.ndarray) and column.ndim == 2


def is_present(column: Column) -> np.ndarray:
    """Return a mask of the rows of `column` that have a value. A missing vector is all NaN."""
    if isinstance(column, Labels):
        return column.codes >= 0
    return ~np.isnan(column.sum(axis=1) if column.ndim == 2 else column)


def as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    values, codes = np.unique(column, return_inverse=True)
    return Labels.from_strings(map(as_id, values))[codes]


def concatenate_columns(columns: list[Column | None], lengths: list[int]) -> Column:
    """Concatenate `columns`. A None stands for as many missing values as its entry in `lengths`."""
    if any(map(is_vectors, columns)):
        return _concatenate_vectors(columns, lengths)
    pairs = zip(columns, lengths, strict=True)
    if not any(isinstance(column, Labels) for column in columns):
        arrays = [np.full(n, np.nan, np.float32) if c is None else np.asarray(c) for c, n in pairs]
        return np.concatenate(arrays)
    parts = [Labels.create_missing(n) if c is None else as_labels(c) for c, n in pairs]
    ids = Ids().union(name for part in parts for name in part.ids)
    return Labels(np.concatenate([part.reindex_codes(ids) for part in parts]), ids)


def _concatenate_vectors(columns: list[Column | None], lengths: list[int]) -> np.ndarray:
    width = next(column.shape[1] for column in columns if is_vectors(column))
    vectors = np.full((sum(lengths), width), np.nan, np.float32)
    for column, part in zip(columns, np.split(vectors, np.cumsum(lengths)[:-1]), strict=True):
        if is_vectors(column) and column.shape[1] == width:
            part[:] = column
        elif column is not None and is_present(column).any():
            actual = f"vectors of {column.shape[1]}" if is_vectors(column) else "single values"
            raise DataError(f"vectors of {width} cannot be joined with {actual}")
    return vectors


def take_first_present(column: Column, groups: np.ndarray, group_count: int) -> Column:
    """Return the first non-missing value of `column` in each of the rows' `groups`."""
    present_rows = np.flatnonzero(is_present(column))
    first_rows = np.full(group_count, len(column))  # the index of an appended missing value
    np.minimum.at(first_rows, groups[present_rows], present_rows)
    if isinstance(column, Labels):
        return Labels(np.append(column.codes, np.int32(-1))[first_rows], column.ids)
    if column.ndim == 2:
        return _concatenate_vectors([column, None], [len(column), 1])[first_rows]
    return np.append(column, np.nan)[first_rows]
