"""A sparse matrix whose products with dense arrays use several threads."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from graphkt.utils.threads import get_thread_count, map_in_threads

_MIN_ENTRIES_PER_THREAD = 250_000


class ThreadedMatrix:
    """Each thread takes whole rows, so a product does not depend on the number of threads."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.parts = [matrix]
        if (part_count := matrix.nnz // _MIN_ENTRIES_PER_THREAD) > 1:
            cuts = np.linspace(0, matrix.nnz, min(part_count, get_thread_count()) + 1)[1:-1]
            bounds = [0, *np.searchsorted(matrix.indptr, cuts), matrix.shape[0]]
            self.parts = [slice_rows(matrix, *span) for span in pairwise(bounds)]

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        products = map_in_threads(lambda part: part @ dense, self.parts)
        return np.concatenate(products) if len(products) > 1 else products[0]


def slice_rows(matrix: sparse.csr_array, first: int, stop: int) -> sparse.csr_array:
    """Return `matrix[first:stop]`, without scipy's search for the columns."""
    entries = slice(matrix.indptr[first], matrix.indptr[stop])
    offsets = matrix.indptr[first : stop + 1] - entries.start
    parts = matrix.data[entries], matrix.indices[entries], offsets
    return sparse.csr_array(parts, (stop - first, matrix.shape[1]))
