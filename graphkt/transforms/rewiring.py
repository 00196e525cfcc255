"""A degree-preserving shuffle of edges, as a control for what a relation contributes."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage

from graphkt.arguments import Natural, checked, format_suggestion
from graphkt.errors import DataError, SettingError
from graphkt.graph.array_graph import encode_pairs
from graphkt.graph.edge_swaps import shuffle_edges
from graphkt.graph.edge_types import TESTS, EdgeType, find_forward_type
from graphkt.storage import storable
from graphkt.transforms.base import RepeatableTransform
from graphkt.utils.built_in import mark_built_in
from graphkt.utils.logging import log_info

_MAX_UNCHANGED_FRACTION = 0.5  # above it, a note says that the control is weak


@storable("RewireEdges", 1, "edge_types seed")
@mark_built_in
class RewireEdges(RepeatableTransform):
    """Replace edges by random ones, so that each node keeps its in-degree and its out-degree.

    No self-loop or duplicate is added, and existing ones stay. A reverse type is rewired with its
    forward type. Each source's edge attributes go to its new edges, in a random order. A relation
    that is symmetric, attributes included, stays so, and its attributes go to random edges.

    Args:
        edge_types: An edge type or a relation's name, such as "followed_by", or a list of them. By
            default all but the tags.
    """

    @checked
    def __init__(
        self,
        edge_types: str | Sequence[str | Sequence[str]] | None = None,
        *,
        seed: Natural = 0,
    ) -> None:
        self.edge_types = None if edge_types is None else _parse_edge_types(edge_types)
        self.seed = seed

    def forward(self, data: HeteroData) -> HeteroData:
        groups: dict[EdgeType, list[EdgeType]] = {}
        for edge_type, store in data.edge_items():
            if "edge_index" in store:
                groups.setdefault(find_forward_type(edge_type)[0], []).append(edge_type)
        for forward_type in self._select_types(groups):
            self._rewire_group(data, forward_type, groups[forward_type])
        return data

    def _select_types(self, groups: dict[EdgeType, list[EdgeType]]) -> list[EdgeType]:
        if self.edge_types is None:
            if not groups.keys() - {TESTS}:
                raise DataError(
                    "RewireEdges found no edges besides the tags. Apply it after the transform "
                    'that adds the edges, or pass edge_types="tests".'
                )
            return [forward_type for forward_type in groups if forward_type != TESTS]
        present = [edge_type for group in groups.values() for edge_type in group]
        selected = []
        for name in self.edge_types:
            matches = [edge_type for edge_type in present if name in (edge_type, edge_type[1])]
            if not matches:
                valid = [t[1] if isinstance(name, str) else str(t) for t in present]
                hint = format_suggestion(name, dict.fromkeys(valid))
                raise DataError(f"edge_types has {name!r}, which the graph lacks{hint}")
            selected += [find_forward_type(edge_type)[0] for edge_type in matches]
        return list(dict.fromkeys(selected))

    def _rewire_group(
        self, data: HeteroData, forward_type: EdgeType, group: list[EdgeType]
    ) -> None:
        """Rewire the edge types in `group`, which are `forward_type` and its reverses."""
        # Each type has its own stream, so that its result does not depend on the other types.
        rng = np.random.default_rng([self.seed, zlib.crc32(str(forward_type).encode())])
        original = rewired = None
        for edge_type in group:
            store = data[edge_type]
            direction = -1 if find_forward_type(edge_type)[1] else 1
            index = store.edge_index.cpu().numpy().astype(np.int64)[::direction]
            order = np.argsort(encode_pairs(index), kind="stable")
            if original is None or rewired is None:
                original = index[:, order]
                rewired = _rewire_index(original, store, order, rng)
                _report_unchanged_edges(edge_type, original, rewired)
            elif not np.array_equal(index[:, order], original):
                raise DataError(
                    f"the graph's edges {group[0]} and {edge_type} are not each other's reverse"
                )
            index[:, order] = rewired
            store.edge_index = torch.from_numpy(index[::direction].copy()).to(store.edge_index)


def _parse_edge_types(edge_types: str | Sequence[str | Sequence[str]]) -> list[str | EdgeType]:
    is_single = isinstance(edge_types, str) or (
        isinstance(edge_types, tuple) and [*map(type, edge_types)] == [str] * 3
    )
    items = [edge_types] if is_single else list(edge_types)
    if not items or any(not isinstance(item, str) and len(item) != 3 for item in items):
        raise SettingError(
            "edge_types must have at least one relation's name or (source, relation, target), got "
            f"{edge_types!r}"
        )
    return [item if isinstance(item, str) else tuple(item) for item in items]  # type: ignore[misc]


def _rewire_index(
    index: np.ndarray, store: EdgeStorage, order: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the replacement of each edge of `index`, the sorted edges `order` of `store`."""
    if store.is_bipartite():
        return shuffle_edges(index, rng, is_bipartite=True, is_undirected=False)
    reverse = np.argsort(encode_pairs(index[::-1]), kind="stable")
    attributes = (value for name, value in store.items() if name not in ("edge_index", "e_id"))
    is_symmetric = np.array_equal(index[::-1, reverse], index) and all(
        value[order].equal(value[order[reverse]])
        for value in attributes
        if torch.is_tensor(value) and value.shape[:1] == order.shape
    )
    is_movable = index[0] < index[1] if is_symmetric else index[0] != index[1]
    shuffled = shuffle_edges(
        index[:, is_movable], rng, is_bipartite=False, is_undirected=is_symmetric
    )
    result = index.copy()
    result[:, is_movable] = shuffled
    if is_symmetric:
        result[:, reverse[is_movable]] = shuffled[::-1]
    return result


def _report_unchanged_edges(edge_type: EdgeType, original: np.ndarray, rewired: np.ndarray) -> None:
    keys, new_keys = encode_pairs(original), np.sort(encode_pairs(rewired))
    unchanged_count = int((new_keys.take(new_keys.searchsorted(keys), mode="clip") == keys).sum())
    if unchanged_count > _MAX_UNCHANGED_FRACTION * len(keys):
        log_info(
            f"RewireEdges: {unchanged_count:,} of the {len(keys):,} edges {edge_type} remain, "
            "since few other graphs have these degrees. For a stronger control, rewire a sparser "
            "graph, as top_k= gives."
        )
