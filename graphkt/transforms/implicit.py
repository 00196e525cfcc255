"""PEBG's implicit relations as edges."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from torch_geometric.data import HeteroData

from graphkt.arguments import Count, Natural, checked
from graphkt.errors import DataError
from graphkt.features.co_practice import compute_natural_rank
from graphkt.graph.edge_types import SIMILAR
from graphkt.graph.hetero_data import to_incidence_matrix
from graphkt.solvers.top_k_neighbors import NeighborIndex
from graphkt.storage import storable
from graphkt.transforms.base import RepeatableTransform, add_edges
from graphkt.utils.built_in import mark_built_in

_BLOCK_PRODUCTS = 4_000_000  # rows are multiplied in blocks, to detect too many edges early
_MAX_COMPARISONS = 10_000_000_000  # a few minutes' work


@storable("AddImplicitEdges", 1, "max_edges top_k")
@mark_built_in
class AddImplicitEdges(RepeatableTransform):
    """Join questions that share a skill, and skills that share a question.

    Adds `("question", "similar", "question")` and `("skill", "similar", "skill")`, without
    self-loops. `edge_weight` counts the shared neighbours.

    Args:
        max_edges: More of one type raise `DataError`. A skill with n questions makes n(n - 1).
        top_k: Make only this many edges into each node, from those that share the most with it.
            Ties go to nodes with fewer other neighbours, and then to the nearest ids.
    """

    @checked
    def __init__(self, max_edges: Natural = 50_000_000, *, top_k: Count | None = None) -> None:
        self.max_edges = max_edges
        self.top_k = top_k

    def forward(self, data: HeteroData) -> HeteroData:
        tags = to_incidence_matrix(data)
        for node_type, matrix in (("question", tags), ("skill", tags.T.tocsr())):
            if self.top_k is None:
                shared = self._count_shared(matrix, node_type)
            else:
                ids = getattr(data[node_type], "ids", None)
                shared = self._find_nearest(matrix, node_type, ids, self.top_k)
            add_edges(data, SIMILAR[node_type], shared)
        return data

    def _find_nearest(
        self, matrix: sparse.csr_array, node_type: str, ids: list[str] | None, top_k: int
    ) -> sparse.coo_array:
        node_count = matrix.shape[0]
        self._check_edge_count(node_count * min(top_k, node_count - 1), node_type)
        nearest = NeighborIndex(matrix, compute_natural_rank(ids) if ids else np.arange(node_count))
        if nearest.comparison_count > _MAX_COMPARISONS:
            raise DataError(
                f"finding the nearest {node_type}s would take {nearest.comparison_count:,} "
                f"comparisons, over the limit of {_MAX_COMPARISONS:,}. Remove tags that most "
                "questions have."
            )
        return nearest.find_neighbors(top_k)

    def _count_shared(self, matrix: sparse.csr_array, node_type: str) -> sparse.coo_array:
        transposed = matrix.T.tocsr()
        degree = np.diff(transposed.indptr).astype(np.float64)
        if matrix.nnz:
            # A node's edges are at least those through its largest neighbour.
            largest = matrix.multiply(degree[None, :] - 1).max(axis=1)
            self._check_edge_count(int(largest.sum()), node_type)
        block_of_row = np.cumsum(matrix @ degree) // _BLOCK_PRODUCTS
        bounds = [0, *(np.flatnonzero(np.diff(block_of_row)) + 1), matrix.shape[0]]
        blocks = []
        edge_count = 0
        for start, stop in pairwise(bounds):
            block = (matrix[start:stop] @ transposed).tocoo()
            block.data[block.row + start == block.col] = 0
            block.eliminate_zeros()
            edge_count += block.nnz
            self._check_edge_count(edge_count, node_type)
            blocks.append(block)
        return sparse.vstack(blocks, format="coo")

    def _check_edge_count(self, edge_count: int, node_type: str) -> None:
        if edge_count > self.max_edges:
            raise DataError(
                f"this graph would have {edge_count:,} or more implicit {node_type} edges, over "
                f"the limit of {self.max_edges:,}. Pass a top_k that fits, or raise max_edges if "
                "memory allows."
            )
