"""Conversion between a sparse question-by-skill matrix and `HeteroData`."""

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import HeteroData

from graphkt.arguments import require
from graphkt.errors import DataError
from graphkt.graph.edge_types import TESTS


def to_edge_index(matrix: sparse.coo_array) -> torch.Tensor:
    return torch.from_numpy(np.stack([matrix.row, matrix.col], dtype=np.int64))


def to_incidence_matrix(graph: HeteroData) -> sparse.csr_array:
    """Return the binary `[questions, skills]` matrix of the tags in `graph`."""
    require("graph", graph, HeteroData)
    if TESTS not in graph.edge_types:
        raise DataError(f"the graph lacks the edges {TESTS}; it has {graph.edge_types}")
    question, skill = graph[TESTS].edge_index.cpu().numpy()
    shape = (graph["question"].num_nodes, graph["skill"].num_nodes)
    matrix = sparse.csr_array((np.ones(len(question), np.float32), (question, skill)), shape=shape)
    matrix.data[:] = 1
    return matrix
