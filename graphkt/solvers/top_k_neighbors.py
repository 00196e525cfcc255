"""Top-k search for the rows of a 0/1 matrix with the most columns in common with a query row.

It avoids comparing all pairs: equal rows form a group, and only groups are compared. A skill's
thousand questions typically have only a few distinct skill sets.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphkt.utils.jit import compiled


class _RaggedLists(NamedTuple):
    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def from_csr(cls, matrix: sparse.csr_array) -> "_RaggedLists":
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64))


class NeighborIndex:
    """An index of the rows of `matrix`.

    Ties in the number of common columns go to the rows with the fewest other columns, and then to
    those nearest in `rank`, which is a permutation of the rows.
    """

    def __init__(self, matrix: sparse.csr_array, rank: np.ndarray) -> None:
        self.matrix = matrix
        self.rank = rank
        self.row_by_rank = np.argsort(rank)
        representatives, group = _group_rows(matrix)
        self.widths = np.diff(matrix.indptr)[representatives].astype(np.int64)
        self.groups_by_column = _RaggedLists.from_csr(matrix[representatives].T.tocsr())
        order = np.lexsort((rank, group))
        offsets = np.searchsorted(group[order], np.arange(len(representatives) + 1))
        self.members = _RaggedLists(offsets, rank[order])

    @property
    def comparison_count(self) -> int:
        """The number of comparisons that `find_neighbors` makes."""
        return int(np.square(np.diff(self.groups_by_column.offsets)).sum())

    def find_neighbors(self, k: int) -> sparse.coo_array:
        """Return `[neighbor, row]`: the overlap with each row's `k` nearest other rows."""
        return self._search(self.matrix, self.rank, k)

    def find_new_neighbors(self, rows: sparse.csr_array, k: int) -> sparse.coo_array:
        """Return `[neighbor, row]` as `find_neighbors` does, for new `rows`, which rank last."""
        return self._search(rows, np.full(rows.shape[0], len(self.rank)), k)

    def _search(self, rows: sparse.csr_array, rank: np.ndarray, k: int) -> sparse.coo_array:
        _, group = _group_rows(rows)
        order = np.argsort(group, kind="stable")
        k = min(k, len(self.rank))
        queries = (_RaggedLists.from_csr(rows), order, group, rank)
        ranks, overlaps = _find_top_k(*queries, self.groups_by_column, self.widths, self.members, k)
        row, slot = np.nonzero(overlaps)
        neighbor = self.row_by_rank[ranks[row, slot]]
        return sparse.coo_array((overlaps[row, slot], (neighbor, row)), (len(self.rank), len(rank)))


def _group_rows(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return one row of each group, and each row's group. Random sums hash the column sets."""
    by_column = np.random.default_rng(0).integers(1 << 62, size=matrix.shape[1], dtype=np.uint64)
    sums = np.append(np.uint64(0), np.cumsum(by_column[matrix.indices], dtype=np.uint64))
    _, representatives, group = np.unique(np.diff(sums[matrix.indptr]), True, True)
    return representatives, group


@compiled()
def _find_top_k(
    rows: _RaggedLists,
    order: np.ndarray,
    group: np.ndarray,
    rank: np.ndarray,
    groups_by_column: _RaggedLists,
    widths: np.ndarray,
    members: _RaggedLists,
    k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return two `[rows, k]` arrays: the neighbors' ranks, and overlaps (0 in an empty slot)."""
    neighbor_ranks = np.zeros((len(order), k), np.int32)
    neighbor_overlaps = np.zeros((len(order), k), np.float32)
    counts = np.zeros(len(widths), np.int64)
    best = overlaps = counts[:0]
    for position, row in enumerate(order):
        if position == 0 or group[row] != group[order[position - 1]]:
            columns = rows.values[rows.offsets[row] : rows.offsets[row + 1]]
            # One more than k, since the row's group may contain no other row.
            best, overlaps = _find_best_groups(columns, groups_by_column, widths, counts, k + 1)
        filled_count = 0
        for choice, other in enumerate(best):
            ranks = members.values[members.offsets[other] : members.offsets[other + 1]]
            taken_count = _take_closest(ranks, rank[row], neighbor_ranks[row, filled_count:])
            neighbor_overlaps[row, filled_count : filled_count + taken_count] = overlaps[choice]
            filled_count += taken_count
            if filled_count == k:
                break
    return neighbor_ranks, neighbor_overlaps


@compiled()
def _find_best_groups(
    columns: np.ndarray,
    groups_by_column: _RaggedLists,
    widths: np.ndarray,
    counts: np.ndarray,
    limit: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `limit` groups with the most of `columns`, and their overlaps.

    `counts` is a scratch buffer, which is zero on entry and on return.
    """
    candidates = []
    for column in columns:
        start, stop = groups_by_column.offsets[column], groups_by_column.offsets[column + 1]
        for other in groups_by_column.values[start:stop]:
            if counts[other] == 0:
                candidates.append(other)
            counts[other] += 1
    groups = np.array(candidates, np.int64)
    overlaps = counts[groups]
    counts[groups] = 0
    distance = -overlaps - 1 / (1 + widths[groups])  # the width only breaks ties
    if len(groups) > limit:
        near = np.flatnonzero(distance <= np.partition(distance, limit)[limit])
        groups, overlaps, distance = groups[near], overlaps[near], distance[near]
    chosen = np.argsort(distance, kind="mergesort")[:limit]
    return groups[chosen], overlaps[chosen]


@compiled()
def _take_closest(ranks: np.ndarray, query_rank: int, out: np.ndarray) -> int:
    """Fill `out` with the sorted `ranks` nearest `query_rank`, excluding it; return the count."""
    below = np.searchsorted(ranks, query_rank) - 1
    above = np.searchsorted(ranks, query_rank, "right")
    count = min(len(out), int(below + 1 + len(ranks) - above))
    for slot in range(count):
        if above == len(ranks) or (
            below >= 0 and query_rank - ranks[below] <= ranks[above] - query_rank
        ):
            out[slot] = ranks[below]
            below -= 1
        else:
            out[slot] = ranks[above]
            above += 1
    return count
