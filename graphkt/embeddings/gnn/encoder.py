"""The encoder that runs a GNN on the full graph or a sample, and embeds new questions."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.data import Catalog, IndexedQuestions
from graphkt.embeddings.encoder import Encoder, init_new_skills
from graphkt.embeddings.gnn.device_graph import DeviceGraph
from graphkt.errors import SettingError
from graphkt.graph.array_graph import ArrayGraph, Arrays, append_edges, take_edges
from graphkt.graph.edge_types import EdgeType
from graphkt.graph.sampling import Subgraph, sample_neighbours, select_all_nodes
from graphkt.log import Log
from graphkt.nn.layers import gather_rows
from graphkt.nn.sampling import is_sampling
from graphkt.nn.sequences import Index, upload

EDGE_ARGUMENTS = ("edge_weight", "edge_attr")  # passed to a module whose `forward` names them
_ROOTS_PER_SAMPLE = 16_384
_NEW_QUESTIONS_PER_SAMPLE = 512
_MIN_NODE_COUNT = 2  # of each node type, as BatchNorm requires
_ID_STD = {"question": 0.0}  # so that a question without answers is initialized like a new one
_DEFAULT_ID_STD = 0.3
_Indices = Mapping[str, Index]
_ByEdgeType = dict[EdgeType, Tensor]
# `x_dict`, `edge_index_dict`, and the edge attributes by keyword.
NetworkInputs = tuple[dict[str, Tensor], _ByEdgeType, dict[str, _ByEdgeType]]


class NewNodes(NamedTuple):
    """The features and incoming edges of questions that are not in the graph."""

    features: np.ndarray
    edges: dict[EdgeType, np.ndarray]  # sources index the graph, and targets these questions


class FoldGraphs(NamedTuple):
    """For each fold of the training students, the graph without their answers."""

    graphs: list[ArrayGraph]
    fold_by_student: dict[str, int]


class NodeInputs(nn.Module):
    """A linear map of a node's features, plus an id embedding unless `id_count` is 0."""

    def __init__(self, node_type: str, width: int, id_count: int, dim: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, dim)
        self.ids = nn.Embedding(id_count + 1, dim, padding_idx=0) if id_count else None
        if self.ids is not None:
            self.ids.weight.data *= _ID_STD.get(node_type, _DEFAULT_ID_STD)

    def forward(self, features: Index, indices: Index) -> Tensor:
        """Return the input vectors. In `indices`, a node that is not in the graph has -1."""
        device = self.linear.weight.device
        x = self.linear(upload(features, device))
        return x if self.ids is None else x + self.ids(upload(indices + 1, device))  # type: ignore[no-any-return]


class GraphEncoder(Encoder):
    """Runs `network` on `neighbours` sampled at each hop or, if None, on the full graph."""

    needs_answers = False

    def __init__(
        self,
        network: nn.Module,
        inputs: Mapping[str, NodeInputs],
        graph: ArrayGraph,
        neighbours: Sequence[int] | None,
        build_new_nodes: Callable[[IndexedQuestions], NewNodes],
        folds: FoldGraphs | None,
    ) -> None:
        super().__init__()
        self.network = network
        self.node_types = list(inputs)
        self.inputs = nn.ModuleList(inputs.values())
        self.graph = graph
        self.neighbours = neighbours
        self.build_new_nodes = build_new_nodes
        self.folds = folds
        self.fold: int | None = None
        self.device_graphs: dict[tuple[int | None, torch.device], DeviceGraph] = {}  # by fold
        self.edge_arguments = _get_edge_keywords(network)
        self.eval()
        with torch.no_grad(), explain_missing_node_types(graph):  # lazy layers learn sizes here
            self.dim = self.embed_nodes({"question": np.zeros(1, np.int64)})["question"].shape[1]

    def get_student_folds(self, log: Log) -> np.ndarray | None:
        if self.folds is None:
            return None
        return np.array([self.folds.fold_by_student[student] for student in log.students])

    def exclude_fold(self, fold: int) -> None:
        self.fold = fold

    def init_new_weights(self, vectors: Tensor, catalog: Catalog, previous: Catalog) -> None:
        skills = self.inputs[self.node_types.index("skill")]
        assert isinstance(skills, NodeInputs)
        if skills.ids is not None:
            init_new_skills(skills.ids.weight, catalog, previous)

    def forward(self, questions: Index) -> Tensor:
        """Return the vectors of `questions`, which must be distinct if they are a host array."""
        if self.training or self.neighbours is None or isinstance(questions, Tensor):
            return self.embed_nodes({"question": questions})["question"]
        parts = np.array_split(questions, len(questions) // _ROOTS_PER_SAMPLE + 1)
        return torch.cat([self.embed_nodes({"question": part})["question"] for part in parts])

    def embed_skills(self) -> Tensor:
        skills = np.arange(len(self.graph.features["skill"]))
        return self.embed_nodes({"question": skills[:0], "skill": skills})["skill"]

    @torch.no_grad()
    def build_prediction_inputs(self) -> NetworkInputs:
        """Return the arguments of `network` for all nodes, with the edges that predictions use."""
        nodes, edges = select_all_nodes(self.graph)
        if self.neighbours is not None:
            roots = {node_type: nodes[node_type] for node_type in ("question", "skill")}
            sample = sample_neighbours(self.graph, roots, self.neighbours)
            for (source, _, target), arrays in sample.edges.items():
                sources, targets = arrays["edge_index"]
                endpoints = sample.nodes[source][sources], sample.nodes[target][targets]
                arrays["edge_index"] = np.stack(endpoints)
            edges = sample.edges
        return self._build_inputs(nodes, edges, self.graph.features)

    def embed_nodes(self, roots: _Indices) -> dict[str, Tensor]:
        """Return the vectors of `roots`, which has indices as in `forward` by node type."""
        graph, is_random = self.graph, self.training and is_sampling()
        if self.folds is not None and self.fold is not None:
            graph = self.folds.graphs[self.fold]
        nodes: _Indices
        if isinstance(questions := roots["question"], Tensor):
            if (key := (self.fold, questions.device)) not in self.device_graphs:
                self.device_graphs[key] = DeviceGraph(graph, self.neighbours, questions.device)
            device_graph = self.device_graphs[key]
            nodes, edges = device_graph.nodes, device_graph.sample_edges(is_random)
            outputs = self._run_network(nodes, edges, device_graph.features)
        else:
            subgraph = select_all_nodes(graph)
            if self.neighbours is not None:
                rng = np.random.default_rng(int(torch.randint(1 << 62, ()))) if is_random else None
                subgraph = sample_neighbours(graph, cast(Arrays, roots), self.neighbours, rng)
                roots = {node_type: np.arange(len(indices)) for node_type, indices in roots.items()}
            nodes = subgraph.nodes
            outputs = self._run_network(nodes, subgraph.edges, _gather_features(subgraph, graph))
        for node_type in roots:
            _require_vectors(outputs, node_type, max(len(nodes[node_type]), _MIN_NODE_COUNT))
        return {name: gather_rows(outputs[name], rows) for name, rows in roots.items()}

    @torch.no_grad()
    def find_unused_edge_types(self) -> list[EdgeType]:
        """Return the edge types whose removal changes no vector in a sample of the questions."""
        question_count = len(self.graph.features["question"])
        roots = np.arange(question_count)[:: question_count // _ROOTS_PER_SAMPLE + 1]
        subgraph = select_all_nodes(self.graph)
        if self.neighbours is not None:
            subgraph = sample_neighbours(self.graph, {"question": roots}, self.neighbours)
            roots = np.arange(len(roots))
        features = _gather_features(subgraph, self.graph)

        def embed_without(edge_types: list[EdgeType]) -> Tensor:
            emptied = {t: take_edges(subgraph.edges[t], roots[:0]) for t in edge_types}
            outputs = self._run_network(subgraph.nodes, subgraph.edges | emptied, features)
            return gather_rows(outputs["question"], roots)

        baseline = embed_without([])
        return [t for t in subgraph.edges if baseline.equal(embed_without([t]))]

    def embed_new_questions(self, items: IndexedQuestions, by_skills: np.ndarray) -> np.ndarray:
        """Embed `items`. They only receive messages, so they affect no other node's vector."""
        chunk_size = len(items) if self.neighbours is None else _NEW_QUESTIONS_PER_SAMPLE
        parts = np.split(np.arange(len(items)), range(chunk_size, len(items), chunk_size))
        chunks = (self.build_new_nodes(items.take(part)) for part in parts)
        return np.concatenate([self._embed_new_nodes(chunk) for chunk in chunks])

    def _embed_new_nodes(self, new: NewNodes) -> np.ndarray:
        subgraph, incoming = self._sample_sources(new)
        features = _gather_features(subgraph, self.graph)
        known_count = len(subgraph.nodes["question"])
        features["question"] = np.concatenate([features["question"], new.features])
        indices = np.pad(subgraph.nodes["question"], (0, len(new.features)), constant_values=-1)
        edges = dict(subgraph.edges)
        for edge_type, (sources, targets) in incoming.items():
            index = np.stack([sources, known_count + targets])
            defaults = self.graph.edge_means[edge_type]
            edges[edge_type] = append_edges(edges[edge_type], index, defaults)
        outputs = self._run_network(subgraph.nodes | {"question": indices}, edges, features)
        return outputs["question"][known_count : len(indices)].cpu().numpy()

    def _sample_sources(self, new: NewNodes) -> tuple[Subgraph, dict[EdgeType, np.ndarray]]:
        """Return the subgraph that sends messages to `new`, and their edges reindexed to it."""
        if self.neighbours is None:
            return select_all_nodes(self.graph), new.edges
        roots = {node_type: np.zeros(0, np.int64) for node_type in self.node_types}
        incoming = {}
        for edge_type, (sources, targets) in new.edges.items():
            node_type = edge_type[0]
            local_sources = len(roots[node_type]) + np.arange(len(sources))
            incoming[edge_type] = np.stack([local_sources, targets])
            roots[node_type] = np.concatenate([roots[node_type], sources])
        return sample_neighbours(self.graph, roots, self.neighbours[1:], disjoint=True), incoming

    def _run_network(
        self, nodes: _Indices, edges: Mapping[EdgeType, _Indices], features: _Indices
    ) -> dict[str, Tensor]:
        x_dict, edge_index_dict, edge_options = self._build_inputs(nodes, edges, features)
        return self.network(x_dict, edge_index_dict, **edge_options)  # type: ignore[no-any-return]

    def _build_inputs(
        self, nodes: _Indices, edges: Mapping[EdgeType, _Indices], features: _Indices
    ) -> NetworkInputs:
        x_dict = {}
        for node_type, inputs in zip(self.node_types, self.inputs, strict=True):
            x = inputs(features[node_type], nodes[node_type])
            padding = _MIN_NODE_COUNT - len(x)
            x_dict[node_type] = nn.functional.pad(x, (0, 0, 0, padding)) if padding > 0 else x
        device = x.device
        edge_index_dict = {t: upload(a["edge_index"], device).long() for t, a in edges.items()}
        edge_options = {
            keyword: {t: upload(a[name], device) for t, a in edges.items() if name in a}
            for name, keyword in self.edge_arguments.items()
        }
        return x_dict, edge_index_dict, edge_options


def _get_edge_keywords(network: nn.Module) -> dict[str, str]:
    """Return the keyword of `network.forward` for each edge attribute that it accepts."""
    keywords = inspect.signature(network.forward).parameters
    spellings = ((name, name + suffix) for name in EDGE_ARGUMENTS for suffix in ("", "_dict"))
    return {name: keyword for name, keyword in spellings if keyword in keywords}


@contextmanager
def explain_missing_node_types(graph: ArrayGraph) -> Iterator[None]:
    """Turn a module's failure on a node type without incoming edges into a `SettingError`.

    PyG's heterogeneous layers omit such a type from their output, or give None for it. The error
    that follows mentions None or the type; any other error propagates unchanged.
    """
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        targets = {target for _, _, target in graph.edges}
        node_types = [repr(name) for name in graph.features if name not in targets]
        if not node_types or not any(text in str(error) for text in ("NoneType", *node_types)):
            raise
        raise SettingError(
            f"the GNN's module failed ({type(error).__name__}: {error}). No edge type has "
            f"{' or '.join(node_types)} as its destination, so PyG's heterogeneous layers return "
            "no vectors for such nodes. Add reverse edges with PyG's ToUndirected, as in "
            "kt.GNN(module, transform=ToUndirected()), or carry those nodes' inputs from layer to "
            "layer in the module."
        ) from error


def _gather_features(subgraph: Subgraph, graph: ArrayGraph) -> Arrays:
    return {node_type: x[subgraph.nodes[node_type]] for node_type, x in graph.features.items()}


def _require_vectors(outputs: object, node_type: str, node_count: int) -> None:
    vectors = outputs.get(node_type) if isinstance(outputs, Mapping) else None
    if not (isinstance(vectors, Tensor) and vectors.ndim == 2 and len(vectors) == node_count):
        raise SettingError(
            f"a GNN's module must return a dict whose {node_type!r} is [nodes, width], with a "
            f"row for each of the {node_count:,} rows of x_dict[{node_type!r}]"
        )
