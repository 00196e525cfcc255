"""Conversion of a `Catalog` to `HeteroData`."""

from typing import TYPE_CHECKING

import numpy as np

from graphkt.data import Catalog, Labels
from graphkt.data.attributes import AttributeEncoder, convert_attribute
from graphkt.data.ids import is_vectors
from graphkt.graph.edge_types import TESTED_BY, TESTS

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def build_catalog_graph(catalog: Catalog, encoder: AttributeEncoder | None = None) -> "HeteroData":
    """Return the bipartite graph of `catalog`. No part of it may depend on an answer.

    The questions' `x` is their attributes as encoded by `encoder`, unless they have vectors called
    "x". Each attribute is also stored under its name; a reserved name, such as `number`, gets a
    trailing `_`. Missing numbers and vectors are NaN, and a missing category is -1.
    """
    import torch

    from graphkt.graph.hetero_data import to_edge_index
    from graphkt.graph.node_ids import NamedHeteroData, add_named_nodes

    attributes = dict(catalog.attributes)
    if is_vectors(attributes.get("x")):
        features = np.nan_to_num(np.asarray(attributes.pop("x"), np.float32))
    else:
        features = (encoder or catalog.encoder).transform(catalog)
    graph, question_ids = NamedHeteroData(), list(catalog.questions)
    nodes = add_named_nodes(graph, "question", question_ids, question_ids)
    nodes.x = torch.from_numpy(features)
    skills = add_named_nodes(graph, "skill", list(catalog.skills), catalog.list_skill_labels())
    skills.x = torch.ones(len(catalog.skills), 1)
    graph[TESTS].edge_index = to_edge_index(catalog.build_tag_matrix().tocoo())
    graph[TESTED_BY].edge_index = graph[TESTS].edge_index.flip(0)
    for name, cells in attributes.items():
        column = convert_attribute(name, cells)
        is_reserved = name in nodes or hasattr(type(nodes), name)
        key = f"{name}_" if is_reserved else name
        if isinstance(column, Labels):
            nodes[key] = torch.tensor(column.codes, dtype=torch.long)
        elif column is not None:
            nodes[key] = torch.tensor(column, dtype=torch.float32)
    return graph
