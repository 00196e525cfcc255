"""The functions on ragged arrays, compared with the same operations on Python lists."""

from itertools import accumulate, pairwise

import numpy as np
import pytest

from graphkt.utils import ragged

LISTS = [[], [[]], [[4]], [[], [7, 1], [], [], [3], [5, 5, 2], []]]


def pack_lists(lists):
    offsets = np.array([0, *accumulate(map(len, lists))])
    return offsets, np.array([value for items in lists for value in items])


def unpack_lists(offsets, values):
    return [values[start:stop].tolist() for start, stop in pairwise(offsets)]


@pytest.mark.parametrize("lists", LISTS)
def test_offsets_and_list_indices_match_the_lists(lists):
    offsets = ragged.compute_offsets(np.array([len(items) for items in lists], int))
    assert offsets.tolist() == pack_lists(lists)[0].tolist()
    assert ragged.compute_list_indices(offsets).tolist() == [
        i for i, items in enumerate(lists) for _ in items
    ]


def test_offsets_do_not_overflow_the_type_of_the_lengths():
    assert ragged.compute_offsets(np.full(3, 2**30, np.int32))[-1] == 3 * 2**30


@pytest.mark.parametrize("row_count", [0, 1, 30])
def test_ranges_may_overlap_or_be_empty(row_count):
    rng = np.random.default_rng(row_count)
    starts = rng.integers(-5, 10, row_count)
    stops = starts + rng.integers(0, 4, row_count)
    expected = [list(range(start, stop)) for start, stop in zip(starts, stops, strict=True)]
    assert unpack_lists(*ragged.concatenate_ranges(starts, stops)) == expected


@pytest.mark.parametrize("indices", [[], [0], [6, 5, 5, 0, 1, 4]])
def test_take_repeats_and_reorders(indices):
    lists = LISTS[-1]
    taken = ragged.take_lists(*pack_lists(lists), np.array(indices, int))
    assert unpack_lists(*taken) == [lists[index] for index in indices]


@pytest.mark.parametrize("lengths", [[1, 1, 1], [3, 1, 2]])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_average_lists_handles_scalars_and_vectors(lengths, shape):
    rng = np.random.default_rng(0)
    lists = [rng.random((length, *shape), np.float32) for length in lengths]
    means = ragged.average_lists(*pack_lists(lists))
    assert means.dtype == np.float32
    np.testing.assert_allclose(means, [items.mean(axis=0) for items in lists], rtol=1e-6)


@pytest.mark.parametrize("row_count", [0, 1, 50])
def test_run_starts_match_runs_of_equal_rows(row_count):
    columns = np.random.default_rng(row_count).integers(0, 2, (2, row_count))
    rows = columns.T.tolist()
    is_run_start = [i == 0 or rows[i] != rows[i - 1] for i in range(row_count)]
    changes = ragged.mark_run_starts(*columns)
    assert changes.tolist() == is_run_start
    starts = [max(j for j in range(i + 1) if is_run_start[j]) for i in range(row_count)]
    assert ragged.find_run_starts(changes).tolist() == starts
