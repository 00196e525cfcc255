"""The graph of a fitted GNN: its construction, cross-fitting, and extension by new questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphkt.data import Catalog, IndexedQuestions
from graphkt.data.attributes import AttributeEncoder
from graphkt.embeddings.gnn.encoder import FoldGraphs, NewNodes
from graphkt.errors import SettingError
from graphkt.features.co_practice import build_neighbor_mean_matrix, compute_natural_rank
from graphkt.graph import deferred_transforms
from graphkt.graph.array_graph import (
    ArrayGraph,
    Arrays,
    append_edges,
    encode_pairs,
    get_catalog_ids,
    is_same_edge_set,
)
from graphkt.graph.deferred_transforms import Transform
from graphkt.graph.edge_types import SIMILAR, TESTED_BY, TESTS, EdgeType
from graphkt.log import Log
from graphkt.log.folds import assign_folds
from graphkt.solvers.top_k_neighbors import NeighborIndex
from graphkt.storage import storable
from graphkt.training.runtime import CPU, RandomStream
from graphkt.utils import ragged
from graphkt.utils.logging import format_count, log_info

_FOLD_COUNT = 4
_MAX_SIMILAR_EDGES = 50  # into a new question


@storable("MessageGraph", 1, "features edges")
@dataclass
class _StoredGraph:
    """The stored form of `FittedGraph.graph`, which loads as an `ArrayGraph`."""

    features: Arrays
    edges: dict[EdgeType, Arrays]
    _from_stored = ArrayGraph.from_features


@storable("FittedGraph", 1, "graph encoder own_columns tag_types label_free", own_columns="columns")
@dataclass(frozen=True, eq=False)
class FittedGraph:
    graph: ArrayGraph  # with features only, and edges sorted by target
    encoder: AttributeEncoder
    columns: np.ndarray  # of the question features: the attributes that no transform has changed
    tag_types: list[EdgeType]  # the edge types that equal the tags, in either direction
    label_free: list[EdgeType]  # the edge types that are the same without any fold's answers

    def _to_stored(self) -> dict[str, object]:
        return vars(self) | {"graph": _StoredGraph(self.graph.features, self.graph.edges)}

    @classmethod
    def fit(
        cls, log: Log, transforms: Sequence[Transform], seed: int
    ) -> tuple["FittedGraph", FoldGraphs | None]:
        """Apply the deferred transforms of `log` and then `transforms` to the log's graph.

        Also return the graph of each fold, if a transform uses labels.
        """
        steps = [*(log.edits.steps if log.edits else ()), *transforms]
        catalog = log.catalog
        attributes = catalog.encoder.transform(catalog)
        graph = _build_graph(log, steps, attributes, seed)
        folds = None
        if log.num_students > 1 and any(map(deferred_transforms.is_label_dependent, steps)):
            folds = _build_fold_graphs(log, steps, attributes, seed, graph)
        label_free = [
            edge_type
            for edge_type, edges in graph.edges.items()
            if all(
                is_same_edge_set(edges["edge_index"], other.edges[edge_type]["edge_index"])
                for other in (folds.graphs if folds else ())
            )
        ]
        features = graph.features["question"]
        width = min(features.shape[1], attributes.shape[1])
        columns = np.flatnonzero((features[:, :width] == attributes[:, :width]).all(axis=0))
        tag_types = [t for t, edges in graph.edges.items() if _is_tag_relation(t, edges, catalog)]
        return cls(graph, catalog.encoder, columns, tag_types, label_free), folds

    def to_array_graph(self, catalog: Catalog) -> ArrayGraph:
        """Return the graph with the ids of `catalog`, and without the unchanged attributes."""
        features = self.graph.features
        derived = {"question": np.delete(features["question"], self.columns, axis=1)}
        nodes = {
            node_type: {"features": x} for node_type, x in (features | derived).items() if x.size
        }
        return ArrayGraph(get_catalog_ids(catalog), nodes, self.graph.edges)

    def build_neighbour_means(self) -> list[sparse.csr_array]:
        """Return a neighbour-averaging matrix for each label-free edge type between questions."""
        question_count = len(self.graph.features["question"])
        means = []
        for edge_type in self.label_free:
            if edge_type[0] == edge_type[2] == "question":
                edges = self.graph.edges[edge_type]
                sources, targets = edges["edge_index"]
                weights = edges.get("edge_weight", np.ones(len(sources), np.float32)).clip(min=0)
                adjacency = sparse.csr_array((weights, (targets, sources)), (question_count,) * 2)
                means.append(build_neighbor_mean_matrix(adjacency))
        return means

    def extend_to_catalog(self, catalog: Catalog, previous: Catalog, seed: int) -> "FittedGraph":
        """Return the graph with the questions, skills and tags added since `previous`."""
        known_count = len(previous.questions)
        new_questions = np.arange(known_count, len(catalog.questions))
        items = previous.index_questions(catalog).take(new_questions)
        new = NewNodeBuilder(self, previous).build_nodes(items)
        features = self.graph.features
        features["question"] = np.concatenate([features["question"], new.features])
        skills = features["skill"]
        mean_skill = skills.sum(axis=0, keepdims=True) / max(len(skills), 1)
        new_skills = mean_skill.repeat(len(catalog.skills) - len(skills), axis=0)
        features["skill"] = np.concatenate([skills, new_skills])
        new_edges = {t: index + np.array([[0], [known_count]]) for t, index in new.edges.items()}
        tags = _build_tag_index(catalog)
        tags = tags[:, ~np.isin(encode_pairs(tags), encode_pairs(_build_tag_index(previous)))]
        new_edges |= {t: tags if t[0] == "question" else tags[::-1] for t in self.tag_types}
        edges = dict(self.graph.edges)
        for edge_type, index in new_edges.items():
            defaults = self.graph.edge_means[edge_type]
            edges[edge_type] = append_edges(edges[edge_type], index, defaults)
        graph = ArrayGraph.from_features(features, edges).sort_edges_by_target(seed)
        return replace(self, graph=graph)


@dataclass(frozen=True, eq=False)
class NewNodeBuilder:
    """Builds the features, tag edges and, if the graph has any, implicit edges of new questions."""

    fitted: FittedGraph
    catalog: Catalog

    def __deepcopy__(self, memo: object) -> "NewNodeBuilder":
        return self  # immutable; weight averaging copies the encoder that holds it

    def build_nodes(self, items: IndexedQuestions) -> NewNodes:
        fitted = self.fitted
        # Features that a transform added are imputed from the questions with the same skills.
        features = ragged.average_lists(items.offsets, self._by_skill[items.skills])
        attributes = fitted.encoder.transform(items.catalog, items.row)
        features[:, fitted.columns] = attributes[:, fitted.columns]
        is_tag = items.skills > 0
        skills = items.skills[is_tag] - 1
        questions = ragged.compute_list_indices(items.offsets)[is_tag]
        edges = {t: np.stack([skills, questions]) for t in fitted.tag_types if t[0] == "skill"}
        if SIMILAR["question"] in fitted.graph.edges:
            max_degree = np.diff(fitted.graph.offsets[SIMILAR["question"]]).max()
            shape = (len(items), len(self.catalog.skills))
            tags = sparse.csr_array((np.ones(len(skills)), (questions, skills)), shape)
            neighbour_count = min(int(max_degree), _MAX_SIMILAR_EDGES)
            similar = self._nearest.find_new_neighbors(tags, neighbour_count)
            edges[SIMILAR["question"]] = np.stack([similar.row, similar.col])
        return NewNodes(features, edges)

    @cached_property
    def _by_skill(self) -> np.ndarray:
        features = self.fitted.graph.features["question"]
        return self.catalog.average_by_skill(features, np.ones(len(features))).astype(np.float32)

    @cached_property
    def _nearest(self) -> NeighborIndex:
        rank = compute_natural_rank(self.catalog.questions)
        return NeighborIndex(self.catalog.build_tag_matrix(), rank)


def _build_tag_index(catalog: Catalog) -> np.ndarray:
    return np.stack([ragged.compute_list_indices(catalog.offsets), catalog.tags])


def _is_tag_relation(edge_type: EdgeType, edges: Arrays, catalog: Catalog) -> bool:
    if edge_type in (TESTS, TESTED_BY):
        return True
    index = edges["edge_index"]
    pairs = {TESTS[::2]: index, TESTED_BY[::2]: index[::-1]}.get(edge_type[::2])
    return pairs is not None and is_same_edge_set(pairs, _build_tag_index(catalog))


def _build_graph(
    log: Log,
    steps: Sequence[Transform],
    attributes: np.ndarray,
    seed: int,
    labelled: Log | None = None,
) -> ArrayGraph:
    initial = log.graph_before_steps()
    initial["question"].x = torch.tensor(attributes)
    encoded = {name: value.clone() for name, value in initial["question"].items() if name != "x"}
    with RandomStream(CPU, seed):  # a transform may draw random numbers
        result = deferred_transforms.apply_transforms(steps, initial, log, labelled)
    for name, value in encoded.items():  # `x` holds them already
        if name != "number" and _is_same(result["question"].get(name), value):
            del result["question"][name]
    graph = ArrayGraph.from_hetero_data(result, log.catalog)
    del initial, result  # a large graph is held twice at most
    removed_count = log.num_questions - len(graph.ids.get("question", ()))
    if removed_count > 0 and labelled is None:
        log_info(
            f"GNN: {format_count(removed_count, 'question')} removed by the transforms will have "
            "no edges"
        )
    graph = graph.reindex_nodes(log.catalog)
    features = {
        node_type: _concatenate_features(graph.nodes[node_type], len(ids))
        for node_type, ids in graph.ids.items()
    }
    edges = {
        edge_type: {name: _as_float32(values) for name, values in arrays.items()}
        for edge_type, arrays in graph.edges.items()
    }
    return ArrayGraph.from_features(features, edges).sort_edges_by_target(seed)


def _is_same(tensor: Tensor | None, other: Tensor) -> bool:
    return tensor is not None and np.array_equal(tensor.cpu(), other, equal_nan=True)


def _as_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32) if values.dtype.kind == "f" else values


def _concatenate_features(arrays: Arrays, node_count: int) -> np.ndarray:
    """Concatenate all node attributes in `arrays`, "x" first. Without any, return ones."""
    ordered = (arrays[name] for name in sorted(arrays, key=lambda name: name != "x"))
    columns = [values.reshape(node_count, math.prod(values.shape[1:])) for values in ordered]
    return np.nan_to_num(np.concatenate(columns or [np.ones((node_count, 1))], 1, dtype=np.float32))


def _build_fold_graphs(
    log: Log, steps: Sequence[Transform], attributes: np.ndarray, seed: int, full_graph: ArrayGraph
) -> FoldGraphs:
    fold = assign_folds(log, _FOLD_COUNT, seed)
    graphs = []
    for fold_index in np.unique(fold):
        others = log.take(np.flatnonzero(fold != fold_index))
        graphs.append(_build_graph(log, steps, attributes, seed, others))
        if _get_schema(graphs[-1]) != _get_schema(full_graph):
            raise SettingError(
                "a transform that uses labels must produce the same node types, feature widths and "
                f"edge types from any subset of the answers, got {_get_schema(graphs[-1])} for a "
                f"fold and {_get_schema(full_graph)} for all answers"
            )
    return FoldGraphs(graphs, dict(zip(log.students, fold.tolist(), strict=True)))


def _get_schema(graph: ArrayGraph) -> object:
    return {node_type: x.shape[1] for node_type, x in graph.features.items()}, set(graph.edges)
