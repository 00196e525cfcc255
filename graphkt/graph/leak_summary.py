"""Summaries of a user's nodes and edges, which are tested for leaks against the scored answers."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from graphkt.graph.array_graph import ArrayGraph, Arrays, encode_pairs
from graphkt.graph.edge_types import EdgeType
from graphkt.storage import storable

_CATALOG_NODE_TYPES = ("question", "skill")
_MAX_EDGE_COLUMNS = 4  # wider edge attributes are embeddings rather than statistics
_MIN_SET_SIZE = 3  # smaller sets of questions are often equal by chance


@storable("GraphSummary", 1, "questions skills neighbour_sets")
@dataclass(frozen=True, eq=False)
class GraphSummary:
    """Arrays to test for leaks. Each key describes its array's source, for error messages.

    Attributes:
        questions, skills: `[nodes, width]`, in the catalog's order: each tensor of the nodes, and
            their degree and the sum and the mean of each edge attribute for each edge type.
        neighbour_sets: For an edge type between questions and another node type, `hash_sets` of
            those nodes' questions.
    """

    questions: Arrays = field(default_factory=dict)
    skills: Arrays = field(default_factory=dict)
    neighbour_sets: Arrays = field(default_factory=dict)

    @classmethod
    def from_graph(cls, graph: ArrayGraph) -> "GraphSummary":
        """Summarize `graph`, which must have the catalog's question and skill ids, in order."""
        neighbour_sets = {}
        for edge_type, arrays in graph.edges.items():
            node_types = edge_type[::2]
            if "question" in node_types and not set(node_types) <= set(_CATALOG_NODE_TYPES):
                index = arrays["edge_index"]
                node, question = index[::-1] if edge_type[0] == "question" else index
                hashes = hash_sets(node, question, graph.ids["question"].hashes)
                neighbour_sets[f"the edges {edge_type}"] = np.sort(hashes[hashes > 0])
        questions, skills = (_summarize_nodes(graph, name) for name in _CATALOG_NODE_TYPES)
        return cls(questions, skills, neighbour_sets)

    def merge(self, other: "GraphSummary") -> "GraphSummary":
        return GraphSummary(
            self.questions | other.questions,
            self.skills | other.skills,
            self.neighbour_sets | other.neighbour_sets,
        )


def hash_sets(
    node: np.ndarray, question: np.ndarray, question_hashes: np.ndarray, node_count: int = 0
) -> np.ndarray:
    """Hash each node's set of questions, given as pairs of `node` and `question` that may repeat.
    A set with fewer than `_MIN_SET_SIZE` members has the hash 0."""
    codes = pd.unique(encode_pairs(np.stack([node, question])))
    node, question = codes >> 32, codes & 0xFFFFFFFF
    sizes = np.bincount(node, minlength=node_count)
    hashes = np.zeros(len(sizes), np.uint64)
    np.add.at(hashes, node, question_hashes[question])
    hashes[sizes < _MIN_SET_SIZE] = 0
    return hashes


def _summarize_nodes(graph: ArrayGraph, node_type: str) -> Arrays:
    node_count = len(graph.ids.get(node_type, ()))
    if not node_count:
        return {}
    summaries = {
        f"the {node_type}s' {name!r}": values
        for name, values in graph.nodes.get(node_type, {}).items()
    }
    degrees: dict[str, dict[EdgeType, np.ndarray]] = {}  # by the node type at the other end
    for edge_type, arrays in graph.edges.items():
        if node_type not in edge_type[::2]:
            continue
        is_target = edge_type[2] == node_type
        node = arrays["edge_index"][int(is_target)]
        degree = np.bincount(node, minlength=node_count)
        degrees.setdefault(edge_type[0 if is_target else 2], {})[edge_type] = degree
        summaries[f"the {node_type}s' degree in the edges {edge_type}"] = degree
        for name, values in arrays.items():
            if name == "edge_index" or not 0 < values.size <= _MAX_EDGE_COLUMNS * len(node):
                continue
            columns = values.reshape(len(node), -1).T.astype(np.float64)
            sums = np.stack([np.bincount(node, column, node_count) for column in columns], axis=1)
            source = f"{name!r} on the {node_type}s' edges {edge_type}"
            summaries[f"the sum of {source}"] = sums
            summaries[f"the mean of {source}"] = _compute_ratio(sums, degree[:, None])
    for by_edge_type in degrees.values():
        if len(by_edge_type) > 1:  # such as one edge type for each label
            total = np.sum([*by_edge_type.values()], axis=0)
            for edge_type, degree in by_edge_type.items():
                fraction = _compute_ratio(degree, total)
                summaries[f"the {node_type}s' fraction of edges that are {edge_type}"] = fraction
    return {key: array.reshape(node_count, -1).astype("f4") for key, array in summaries.items()}


def _compute_ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
