"""Ragged arrays: lists of unequal length, stored as flat values and each list's start offset."""

import numpy as np


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the `len(lengths) + 1` offsets of lists with these `lengths`, starting at 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def compute_list_indices(offsets: np.ndarray) -> np.ndarray:
    """Return the index of the list that contains each flat element."""
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(offsets[1:] - offsets[:-1])


def concatenate_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and flat values of `range(start, stop)` for each of the pairs."""
    lengths = stops - starts
    offsets = compute_offsets(lengths)
    flat = (starts - offsets[:-1]).repeat(lengths)
    flat += np.arange(offsets[-1])
    return offsets, flat


def take_lists(
    offsets: np.ndarray, values: np.ndarray, list_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and flat values of the lists at `list_indices`."""
    new_offsets, flat_indices = concatenate_ranges(offsets[list_indices], offsets[list_indices + 1])
    return new_offsets, values[flat_indices]


def average_lists(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of each list of `values`. No list may be empty."""
    if len(values) == len(offsets) - 1:
        return values
    lengths = (offsets[1:] - offsets[:-1]).astype(values.dtype)
    return (np.add.reduceat(values, offsets[:-1]).T / lengths).T


def mark_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return a mask that is True at the first row of each run of equal rows in `columns`."""
    is_start = np.zeros(len(columns[0]), bool)
    is_start[:1] = True
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def find_run_starts(is_start: np.ndarray) -> np.ndarray:
    """Return the start index of each element's run, for a mask from `mark_run_starts`."""
    return np.maximum.accumulate(np.arange(len(is_start), dtype=np.int32) * is_start)


def take_rows_or_zeros(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `table[indices]`, with a row of zeros for each index that is out of range."""
    if not len(table):
        return np.zeros((len(indices), *table.shape[1:]), table.dtype)
    rows = table.take(indices, 0, mode="clip")
    rows[indices.astype(np.uint64) >= len(table)] = 0  # a negative index wraps to a huge one
    return rows
