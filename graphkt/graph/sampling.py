"""Neighbour sampling on an `ArrayGraph`, without the compiled extension that PyG's needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphkt.graph.array_graph import ArrayGraph, Arrays
from graphkt.graph.edge_types import TESTED_BY, EdgeType
from graphkt.utils import ragged

_MAX_TAGS = 32  # a question's few skills define it, so a sample includes them all


class Subgraph(NamedTuple):
    """Some nodes of a graph, the roots first, and edges whose endpoints index those nodes."""

    nodes: Arrays  # by node type: their indices in the full graph
    edges: dict[EdgeType, Arrays]


def select_all_nodes(graph: ArrayGraph) -> Subgraph:
    nodes = {node_type: np.arange(len(x)) for node_type, x in graph.features.items()}
    return Subgraph(nodes, graph.edges)


def sample_neighbours(
    graph: ArrayGraph,
    roots: Arrays,
    neighbours: Sequence[int],
    rng: np.random.Generator | None = None,
    disjoint: bool = False,
) -> Subgraph:
    """Sample the multi-hop neighbourhood of `roots`, the node indices by node type.

    Args:
        graph: A result of `ArrayGraph.sort_edges_by_target`.
        neighbours: For each hop, the maximum count of a node's incoming edges of each type.
        rng: If None, a node always gets the same neighbours.
        disjoint: Give each root a separate tree, independent of the other roots. Otherwise the
            roots must be distinct.
    """
    nodes = {
        node_type: _SampledNodes(roots.get(node_type), len(x), disjoint)
        for node_type, x in graph.features.items()
    }
    edge_ids = {edge_type: [np.zeros(0, np.int64)] for edge_type in graph.edges}
    local_index = {edge_type: [np.zeros((2, 0), np.int64)] for edge_type in graph.edges}
    for fanout in neighbours:
        frontiers = {node_type: sampled.pop_frontier() for node_type, sampled in nodes.items()}
        for edge_type, arrays in graph.edges.items():
            source, _, target = edge_type
            start, frontier = frontiers[target]
            limit = get_sample_limit(edge_type, fanout)
            targets, ids = _sample_edges(graph.offsets[edge_type], frontier, limit, rng)
            sources = nodes[source].add_nodes(arrays["edge_index"][0, ids])
            edge_ids[edge_type].append(ids)
            local_index[edge_type].append(np.stack([sources, start + targets]))
    edges = {}
    for edge_type, arrays in graph.edges.items():
        ids = np.concatenate(edge_ids[edge_type])
        edges[edge_type] = {name: v[ids] for name, v in arrays.items() if name != "edge_index"}
        edges[edge_type]["edge_index"] = np.concatenate(local_index[edge_type], axis=1)
    return Subgraph({node_type: sampled.indices for node_type, sampled in nodes.items()}, edges)


def get_sample_limit(edge_type: EdgeType, fanout: int) -> int:
    """Return the maximum count of a node's incoming edges of `edge_type` in a sample."""
    return max(fanout, _MAX_TAGS) if edge_type == TESTED_BY else fanout


def _sample_edges(
    offsets: np.ndarray, nodes: np.ndarray, limit: int, rng: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sampled edge's target as an index into `nodes`, and its index in the graph."""
    starts = offsets[nodes]
    degrees = offsets[nodes + 1] - starts
    shifts = np.zeros_like(degrees) if rng is None else rng.integers(np.maximum(degrees, 1))
    sample_offsets, ranks = ragged.concatenate_ranges(shifts, shifts + np.minimum(degrees, limit))
    targets = ragged.compute_list_indices(sample_offsets)
    return targets, starts[targets] + ranks % degrees[targets]


class _SampledNodes:
    """The sampled nodes of one type. A local index is a position in `indices`."""

    def __init__(self, roots: np.ndarray | None, node_count: int, disjoint: bool) -> None:
        self.indices = np.zeros(0, np.int64) if roots is None else roots
        self.expanded_count = 0
        self.local_index: np.ndarray | None = None
        if not disjoint:
            # One-based, since an array of zeros is allocated without being written.
            self.local_index = np.zeros(node_count, np.int32)
            self.local_index[self.indices] = 1 + np.arange(len(self.indices))

    def pop_frontier(self) -> tuple[int, np.ndarray]:
        """Return the first local index of the unexpanded nodes, and their graph indices."""
        start, self.expanded_count = self.expanded_count, len(self.indices)
        return start, self.indices[start:]

    def add_nodes(self, indices: np.ndarray) -> np.ndarray:
        """Add the nodes with these graph `indices`, and return their local indices."""
        start = len(self.indices)
        if self.local_index is None:
            self.indices = np.concatenate([self.indices, indices])
            return start + np.arange(len(indices))
        new = np.unique(indices[self.local_index[indices] == 0])
        self.local_index[new] = 1 + start + np.arange(len(new))
        self.indices = np.concatenate([self.indices, new])
        return self.local_index[indices] - 1
