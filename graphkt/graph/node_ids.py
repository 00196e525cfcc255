"""Nodes that keep their ids when PyG selects, samples, reorders or batches them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import NodeStorage

_TABLE_KEY = "_id_table"


@dataclass(frozen=True, repr=False)
class IdTable:
    """The id and the name for each value of `number`."""

    ids: list[str]
    names: list[str]


class TextList(list[str]):
    """A list that a tensor can index, as PyG's `subgraph` does with each node attribute."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, torch.Tensor) and index.dim():
            return TextList(map(super().__getitem__, torch.arange(len(self))[index.cpu()].tolist()))
        return super().__getitem__(index)


class NamedNodes(NodeStorage):
    """Looks up `ids` and `names` by the index tensor `number`, since PyG slices only tensors.

    The table is in `keys()`, by which PyG collates and separates a batch. It is not in `items()`,
    whose values callers treat as tensors.
    """

    number: torch.Tensor
    _id_table: IdTable | list[Any]  # in a batch, that of each graph

    @property
    def ids(self) -> list[str]:
        return self._look_up("ids")

    @ids.setter
    def ids(self, ids: Iterable[str]) -> None:
        name_by_id: dict[str, str] = {}
        for table in _flatten_tables(self._id_table):
            name_by_id.update(zip(table.ids, table.names, strict=True))
        ids = list(ids)
        self._id_table = IdTable(ids, [name_by_id.get(name, name) for name in ids])
        self.number = torch.arange(len(ids))

    @property
    def names(self) -> list[str]:
        """The display name of each node, which defaults to its id."""
        return self._look_up("names")

    def _look_up(self, field: str) -> list[str]:
        columns = [getattr(table, field) for table in _flatten_tables(self._id_table)]
        numbers = self.number.tolist()
        graph_indices = self.batch.tolist() if len(columns) > 1 else [0] * len(numbers)
        return [columns[i][number] for i, number in zip(graph_indices, numbers, strict=True)]

    def keys(self, *args: str) -> Any:
        has_table = not args and _TABLE_KEY in vars(self)
        return [*super().keys(), _TABLE_KEY] if has_table else super().keys(*args)

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key] if key == _TABLE_KEY else super().__getitem__(key)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == _TABLE_KEY:
            self._id_table = value
        else:
            super().__setitem__(key, value)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, with `ids` and `names` as lists for `HeteroData.from_dict`."""
        lists = {
            key: TextList(getattr(self, key)) for key in ("ids", "names") if hasattr(self, key)
        }
        return {**super().to_dict(), **lists, _TABLE_KEY: vars(self).get(_TABLE_KEY)}


class NamedHeteroData(HeteroData):
    """A `HeteroData` whose `NamedNodes` stay so in a batch, and in the graphs taken from one."""

    def stores_as(self, data: HeteroData) -> Self:
        super().stores_as(data)
        for node_type, store in data.node_items():
            if isinstance(store, NamedNodes):
                self._node_store_dict[node_type] = NamedNodes(_parent=self, _key=node_type)
        return self

    @classmethod
    def from_dict(cls, mapping: dict[Any, Any]) -> Self:
        graph: Self = super().from_dict(mapping)
        for key, values in mapping.items():
            if values.get(_TABLE_KEY) is not None:
                values = {name: v for name, v in values.items() if name not in ("ids", "names")}
                graph._node_store_dict[key] = NamedNodes(_parent=graph, _key=key, **values)
        return graph


# As PyG does for its own classes, so that a user's `InMemoryDataset` loads with `weights_only`.
torch.serialization.add_safe_globals([IdTable, TextList, NamedNodes, NamedHeteroData])


def add_named_nodes(
    graph: HeteroData, node_type: str, ids: list[str], names: list[str]
) -> NamedNodes:
    nodes = NamedNodes(_parent=graph, _key=node_type, _id_table=IdTable(ids, names))
    nodes.number = torch.arange(len(ids))
    graph._node_store_dict[node_type] = nodes
    return nodes


def _flatten_tables(tables: IdTable | list[Any]) -> list[IdTable]:
    if isinstance(tables, IdTable):
        return [tables]
    return [table for item in tables for table in _flatten_tables(item)]
