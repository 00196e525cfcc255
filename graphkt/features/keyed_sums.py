"""Sums over training answers by key, from which a training student's fold is subtracted."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphkt.features.student_sums import hash_to_bucket
from graphkt.solvers.irt.rasch import FOLD_COUNT
from graphkt.storage import storable
from graphkt.utils.jit import compiled

NamedColumns = dict[str, np.ndarray]  # columns by name, with a value for each row
_FREE = -1


@storable("Tally", 2, "keys names sums")
@dataclass(frozen=True, eq=False)
class KeyedSums:
    """Column sums for each distinct integer key."""

    keys: np.ndarray  # sorted
    names: list[str]
    sums: np.ndarray  # [keys, names]

    @classmethod
    def create_empty(cls, names: list[str]) -> "KeyedSums":
        return cls(np.array([-1]), names, np.zeros((1, len(names)), np.float32))

    @classmethod
    def from_rows(
        cls,
        keys: np.ndarray,
        values: NamedColumns,
        mask: np.ndarray,
        previous: "KeyedSums | None" = None,
    ) -> "KeyedSums":
        """Sum `values` by `keys` over the rows in `mask`, added to the `previous` sums."""
        names = list(values) if previous is None else previous.names
        keys = keys[mask]
        table = np.column_stack([values[name][mask] for name in names])
        if previous is not None:
            keys = np.concatenate([previous.keys, keys])
            table = np.concatenate([previous.sums, table])
        # The extra key -1 keeps the table from being empty.
        unique_keys, inverse_index = np.unique(np.append(keys, -1), return_inverse=True)
        sums = [np.bincount(inverse_index[:-1], column, len(unique_keys)) for column in table.T]
        return cls(unique_keys, names, np.stack(sums, 1, dtype=np.float32))

    def add_rows(
        self, keys: np.ndarray, values: NamedColumns, mask: np.ndarray, fold: np.ndarray
    ) -> tuple["KeyedSums", "KeyedSums"]:
        """Return a copy with the rows in `mask` added, and those rows' sums for each `fold`."""
        by_fold = self.from_rows(make_fold_keys(keys, fold), values, mask)
        return self.from_rows(keys, values, mask, previous=self), by_fold

    def __getitem__(self, keys: np.ndarray) -> NamedColumns:
        """Return the sums for each of `keys`, with zeros for an unknown key."""
        queries = np.ascontiguousarray(keys, np.int64)
        sums = _lookup_sums(self._buckets, self.keys, self.sums, queries)
        return dict(zip(self.names, sums, strict=True))

    @cached_property
    def _buckets(self) -> np.ndarray:
        """A hash table of indices into `keys`; a binary search takes several times as long."""
        buckets = np.full(1 << (2 * len(self.keys)).bit_length(), _FREE, np.int32)
        _fill_buckets(buckets, self.keys)
        return buckets

    def lookup(self, keys: np.ndarray, name: str, held_out: "HeldOutSums | None") -> NamedColumns:
        """Return the sums for `keys`, minus each row's fold's in `held_out.by_fold[name]`."""
        if held_out is None:
            return self[keys]
        fold_sums = held_out.by_fold[name][make_fold_keys(keys, held_out.fold)]
        return {column: sums - fold_sums[column] for column, sums in self[keys].items()}


class HeldOutSums(NamedTuple):
    fold: np.ndarray  # by row
    by_fold: dict[str, KeyedSums]  # each fold's sums, under the keys of `make_fold_keys`


def make_fold_keys(keys: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Combine `keys` and `folds` into keys that are distinct between folds."""
    return np.asarray(keys.astype(np.int64) * FOLD_COUNT + folds)


@compiled()
def _find_bucket(buckets: np.ndarray, keys: np.ndarray, key: int) -> int:
    """Return the bucket that holds the index of `key`, or else the free bucket for it."""
    bucket = hash_to_bucket(key, len(buckets))
    while buckets[bucket] != _FREE and keys[buckets[bucket]] != key:
        bucket = (bucket + 1) & (len(buckets) - 1)
    return bucket  # type: ignore[no-any-return]


@compiled()
def _fill_buckets(buckets: np.ndarray, keys: np.ndarray) -> None:
    for index in range(len(keys)):
        buckets[_find_bucket(buckets, keys, keys[index])] = index


@compiled()
def _lookup_sums(
    buckets: np.ndarray, keys: np.ndarray, sums: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Return `[names, queries]`: the sums for each of `queries`."""
    result = np.empty((sums.shape[1], len(queries)), sums.dtype)
    for row in range(len(queries)):
        index = buckets[_find_bucket(buckets, keys, queries[row])]
        for column in range(sums.shape[1]):
            result[column, row] = 0 if index == _FREE else sums[index, column]
    return result
