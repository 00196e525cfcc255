"""Edges between questions that a student answers close together."""

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import HeteroData

from graphkt.arguments import Count, Natural, checked
from graphkt.features.co_practice import NEAR_REACH, compute_spectral_embedding, count_co_practice
from graphkt.graph.edge_types import CO_PRACTISED
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.transforms.base import LogTransform, add_edges, select_edges
from graphkt.utils.built_in import mark_built_in

_RADIUS = 3.0  # of the sphere, so that the coordinates are about as large as other attributes


@storable("AddCoPracticeEdges", 1, "reach top_k coordinates")
@mark_built_in
class AddCoPracticeEdges(LogTransform):
    """Join questions that a student answered within `reach` answers of each other.

    Adds `("question", "co_practised", "question")`, with the count as `edge_weight`. No label is
    read. This is the graph over which `GraphKT` smooths difficulty.

    Args:
        top_k: Keep only this many edges into each question, the heaviest.
        coordinates: Give each question this many, from a spectral embedding of all the edges, as
            `co_practice`; and how much it is practised, as `practice`.
    """

    uses_labels = False

    @checked
    def __init__(
        self,
        log: Log | None = None,
        *,
        reach: Count = NEAR_REACH,
        top_k: Count | None = None,
        coordinates: Natural = 0,
    ) -> None:
        super().__init__(log)
        self.reach = reach
        self.top_k = top_k
        self.coordinates = coordinates

    def forward(self, data: HeteroData) -> HeteroData:
        counts = count_co_practice(self.log, self.reach)
        nodes = self.question_nodes(data)
        edges = select_edges(counts.tocoo().T, nodes, data["question"].num_nodes, self.top_k)
        add_edges(data, CO_PRACTISED, edges)
        if self.coordinates:
            self._add_coordinates(data, counts, nodes)
        return data

    def _add_coordinates(
        self, data: HeteroData, counts: sparse.csr_array, nodes: np.ndarray
    ) -> None:
        answer_counts = np.bincount(self.log.question, minlength=self.log.num_questions)
        practice = np.log1p(answer_counts)
        embedding = compute_spectral_embedding(counts, answer_counts, self.coordinates, seed=0)
        attributes = {"co_practice": _RADIUS * embedding, "practice": practice - practice.mean()}
        device = data[CO_PRACTISED].edge_index.device
        for name, values in attributes.items():
            by_node = np.zeros((data["question"].num_nodes, *values.shape[1:]), np.float32)
            by_node[nodes[nodes >= 0]] = values[nodes >= 0]
            data["question"][name] = torch.from_numpy(by_node).to(device)
