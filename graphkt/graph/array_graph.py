"""The array form of a heterogeneous graph, which can be stored and reindexed without PyG."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from graphkt.data.catalog import Catalog
from graphkt.data.ids import Ids, as_ids
from graphkt.errors import DataError
from graphkt.graph.edge_types import EdgeType
from graphkt.storage import storable
from graphkt.utils import ragged

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Arrays = dict[str, np.ndarray]
_METADATA_KEYS = ("ids", "names", "number", "num_nodes", "n_id", "e_id", "input_id", "batch_size")


@storable("ArrayGraph", 1, "ids nodes edges")
@dataclass(frozen=True, eq=False)
class ArrayGraph:
    """The tensors of a `HeteroData` as NumPy arrays. It is not modified after it is built.

    Attributes:
        ids: The node ids by node type. The graph that a GNN reads has none.
        nodes: The node attributes, by node type and name.
        edges: "edge_index" and the edge attributes, by edge type and name.
    """

    ids: dict[str, Ids] = field(default_factory=dict)
    nodes: dict[str, Arrays] = field(default_factory=dict)
    edges: dict[EdgeType, Arrays] = field(default_factory=dict)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # weight averaging copies a network that holds the graph

    @classmethod
    def from_features(cls, features: Arrays, edges: dict[EdgeType, Arrays]) -> Self:
        """Return a graph without ids, whose only node attribute "x" is `features`."""
        return cls({}, {node_type: {"x": x} for node_type, x in features.items()}, edges)

    @property
    def features(self) -> Arrays:
        """The attribute "x" by node type, like PyG's `x_dict`."""
        return {node_type: arrays["x"] for node_type, arrays in self.nodes.items()}

    @property
    def num_edges(self) -> int:
        return sum(arrays["edge_index"].shape[1] for arrays in self.edges.values())

    @cached_property
    def offsets(self) -> dict[EdgeType, np.ndarray]:
        """The index of each node's first incoming edge, in a graph from `sort_edges_by_target`."""
        offsets = {}
        for edge_type, arrays in self.edges.items():
            node_count = len(self.features[edge_type[2]])
            degrees = np.bincount(arrays["edge_index"][1], minlength=node_count)
            offsets[edge_type] = ragged.compute_offsets(degrees)
        return offsets

    @cached_property
    def edge_means(self) -> dict[EdgeType, Arrays]:
        """The mean of each edge attribute, as one row, by edge type."""
        return {
            edge_type: {
                name: (values.sum(axis=0, keepdims=True) / max(len(values), 1)).astype(values.dtype)
                for name, values in arrays.items()
                if name != "edge_index"
            }
            for edge_type, arrays in self.edges.items()
        }

    def sort_edges_by_target(self, seed: int) -> Self:
        """Return the graph with its edges sorted by target node, and ties in a random order.

        Any contiguous range of a node's incoming edges is then a uniform sample of them.
        """
        rng = np.random.default_rng(seed)
        edges = {}
        for edge_type, arrays in self.edges.items():
            index = arrays["edge_index"].astype(np.int32)
            order = rng.permutation(index.shape[1])
            order = order[np.argsort(index[1, order], kind="stable")]
            edges[edge_type] = take_edges(arrays | {"edge_index": index}, order)
        return replace(self, edges=edges)

    @classmethod
    def from_hetero_data(cls, graph: "HeteroData", catalog: Catalog) -> "ArrayGraph":
        """Convert and validate `graph`. Questions and skills without ids get those of `catalog`."""
        default_ids = get_catalog_ids(catalog)
        ids, nodes = {}, {}
        for node_type, store in graph.node_items():
            if len(store):  # PyG makes an empty one whenever a node type is looked up
                arrays = nodes[node_type] = _read_arrays(store, node_type)
                ids[node_type] = _read_ids(store, node_type, arrays, default_ids.get(node_type))
        edges = {key: _read_arrays(store, key) for key, store in graph.edge_items() if len(store)}
        for edge_type, arrays in edges.items():
            _check_edges(edge_type, arrays, ids)
        return cls(ids, nodes, edges)

    def reindex_nodes(self, catalog: Catalog) -> "ArrayGraph":
        """Return the graph with its questions and skills in the order of `catalog`.

        Nodes that this graph lacks get zeros and no edges. Nodes that `catalog` lacks are dropped.
        """
        new_ids = self.ids | get_catalog_ids(catalog)
        if all(key in self.ids and new_ids[key].names == self.ids[key].names for key in new_ids):
            return ArrayGraph(new_ids, dict(self.nodes), dict(self.edges))
        new_index = {node_type: new_ids[node_type].find(ids) for node_type, ids in self.ids.items()}
        nodes: dict[str, Arrays] = {node_type: {} for node_type in new_ids}
        for node_type, arrays in self.nodes.items():
            mask = new_index[node_type] >= 0
            for name, values in arrays.items():
                reindexed = np.zeros((len(new_ids[node_type]), *values.shape[1:]), values.dtype)
                reindexed[new_index[node_type][mask]] = values[mask]
                nodes[node_type][name] = reindexed
        edges = {}
        for (source, relation, target), arrays in self.edges.items():
            sources, targets = arrays["edge_index"]
            index = np.stack([new_index[source][sources], new_index[target][targets]])
            mask = index.min(axis=0) >= 0
            edges[source, relation, target] = take_edges(arrays | {"edge_index": index}, mask)
        return ArrayGraph(new_ids, nodes, edges)

    def add_to(self, graph: "HeteroData") -> None:
        """Add the nodes and edges to `graph`, which must index questions and skills identically."""
        import torch

        from graphkt.graph.node_ids import add_named_nodes

        for node_type, ids in self.ids.items():
            if node_type not in graph.node_types:
                add_named_nodes(graph, node_type, ids.names, ids.names).num_nodes = len(ids)
        for key, arrays in (*self.nodes.items(), *self.edges.items()):
            graph[key].update({name: torch.tensor(values) for name, values in arrays.items()})


def get_catalog_ids(catalog: Catalog) -> dict[str, Ids]:
    return {"question": catalog.questions, "skill": catalog.skills}


def take_edges(arrays: Arrays, selection: np.ndarray) -> Arrays:
    """Return the edges of `arrays` at `selection`, an index array or a mask."""
    return {
        name: values[:, selection] if name == "edge_index" else values[selection]
        for name, values in arrays.items()
    }


def append_edges(arrays: Arrays, index: np.ndarray, defaults: Arrays) -> Arrays:
    """Return `arrays` with the edges `index` appended, whose attributes are the row `defaults`."""
    extended = {"edge_index": np.concatenate([arrays["edge_index"], index], axis=1)}
    for name, row in defaults.items():
        extended[name] = np.concatenate([arrays[name], row.repeat(index.shape[1], axis=0)])
    return extended


def encode_pairs(index: np.ndarray) -> np.ndarray:
    """Return one integer for each edge of `index`, for set operations on edges."""
    return index[0].astype(np.int64) << 32 | index[1]


def is_same_edge_set(index: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(np.unique(encode_pairs(index)), np.unique(encode_pairs(other)))


def _read_arrays(store: Mapping[str, object], key: str | EdgeType) -> Arrays:
    import torch

    # PyG's `RandomLinkSplit` adds pairs such as `edge_label` and `edge_label_index`.
    keys = [name for name in store if f"{name}_index" in store and name != "edge"]
    link_labels = [*keys, *(f"{name}_index" for name in keys)] if isinstance(key, tuple) else []
    arrays = {}
    for name, value in store.items():
        if name in _METADATA_KEYS or name in link_labels:
            continue
        try:
            arrays[name] = torch.as_tensor(value).detach().cpu().to_dense().numpy().copy()
        except (TypeError, ValueError, RuntimeError):
            raise DataError(
                f"in the graph, {name!r} of {key!r} is not a numeric tensor. Pass text as a "
                "column of read_log's questions=."
            ) from None
    return arrays


def _read_ids(store: "HeteroData", node_type: str, arrays: Arrays, default_ids: Ids | None) -> Ids:
    explicit_ids = getattr(store, "ids", None)
    if explicit_ids is not None:
        ids = Ids(as_ids(explicit_ids))
    else:
        ids = Ids(map(str, range(store.num_nodes or 0))) if default_ids is None else default_ids
    if (distinct_count := len(set(ids))) < len(ids):
        raise DataError(
            f"in the graph, two {node_type} nodes have the same id: {len(ids):,} nodes have "
            f"{distinct_count:,} distinct ids"
        )
    lengths = {name: len(values) if values.ndim else 1 for name, values in arrays.items()}
    for name, length in (lengths | {"num_nodes": store.get("num_nodes", len(ids))}).items():
        if length != len(ids):
            raise DataError(
                f"the graph has {len(ids):,} {node_type} ids, but its {name!r} has {length:,} "
                f"rows. To add nodes, set graph[{node_type!r}].ids too."
            )
    return ids


def _check_edges(edge_type: EdgeType, arrays: Arrays, ids: dict[str, Ids]) -> None:
    index = arrays.get("edge_index")
    if index is None or index.ndim != 2 or len(index) != 2 or index.dtype.kind != "i":
        raise DataError(f"in the graph, {edge_type} needs an edge_index of [2, edges] integers")
    for node_type, endpoints in zip(edge_type[::2], index, strict=True):
        node_count = len(ids.get(node_type, ()))
        if node_type not in ids or ((endpoints < 0) | (endpoints >= node_count)).any():
            raise DataError(
                f"in the graph, the edge_index of {edge_type} is out of range for "
                f"{node_count:,} {node_type} nodes"
            )
    for name, values in arrays.items():
        if name != "edge_index" and values.shape[:1] != index.shape[1:]:
            raise DataError(
                f"in the graph, {name!r} of {edge_type} must have a row for each of the "
                f"{index.shape[1]:,} edges, got shape {values.shape}"
            )
        if not np.isfinite(values).all():
            raise DataError(f"in the graph, {name!r} of {edge_type} has a NaN or an infinity")
