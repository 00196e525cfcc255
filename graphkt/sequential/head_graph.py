"""The graph that a head reads, as `self.graph_` in `build_head`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from graphkt.data import Catalog
from graphkt.data.attributes import AttributeEncoder
from graphkt.graph.array_graph import is_same_edge_set
from graphkt.graph.catalog_graph import build_catalog_graph
from graphkt.graph.deferred_transforms import Transform
from graphkt.graph.edge_types import TESTED_BY, TESTS
from graphkt.graph.overlay import Edits, apply_steps
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.training.runtime import CPU, RandomStream

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

# `Edits` leave the tags to the catalog, so those that a transform changed are stored as this type.
_TRANSFORMED_TAGS = ("question", "tests_after_transform", "skill")


@storable("HeadGraph", 1, "encoder edits")
@dataclass(frozen=True, eq=False)
class HeadGraph:
    """What a fit's graph has beyond its catalog."""

    encoder: AttributeEncoder
    edits: Edits

    @classmethod
    def fit(cls, log: Log, transforms: Sequence[Transform], seed: int) -> "HeadGraph":
        """Apply the deferred transforms of `log`, and then `transforms`, on its answers."""
        edits = log.edits or Edits()
        steps = [*edits.steps, *transforms]
        with RandomStream(CPU, seed):  # a transform may draw random numbers
            edits = apply_steps(log, edits, [*steps, _copy_tags] if steps else ())
        if tags := edits.graph.edges.get(_TRANSFORMED_TAGS):
            catalog_tags = np.stack(log.catalog.build_tag_matrix().nonzero())
            if is_same_edge_set(tags["edge_index"], catalog_tags):
                del edits.graph.edges[_TRANSFORMED_TAGS]
        return cls(log.catalog.encoder, edits)

    def to_hetero_data(self, catalog: Catalog) -> "HeteroData":
        """Return the graph on `catalog`, which may have grown since the fit."""
        graph = build_catalog_graph(catalog, self.encoder)
        self.edits.add_to(graph, catalog)
        if _TRANSFORMED_TAGS in self.edits.graph.edges:
            tags = graph[TESTS].edge_index
            is_new = tags[0] >= len(self.edits.graph.ids["question"])
            tags = torch.cat([graph[_TRANSFORMED_TAGS].edge_index, tags[:, is_new]], 1)
            del graph[_TRANSFORMED_TAGS], graph[TESTS], graph[TESTED_BY]
            graph[TESTS].edge_index, graph[TESTED_BY].edge_index = tags, tags.flip(0)
        return graph


def _copy_tags(graph: "HeteroData") -> "HeteroData":
    if TESTS in graph.edge_types:
        graph[_TRANSFORMED_TAGS].edge_index = graph[TESTS].edge_index
    return graph
