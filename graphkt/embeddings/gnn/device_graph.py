"""A GNN's full graph on a device, with neighbour sampling in static shapes for CUDA graphs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphkt.errors import CaptureError
from graphkt.graph.array_graph import ArrayGraph
from graphkt.graph.edge_types import EdgeType
from graphkt.graph.sampling import get_sample_limit
from graphkt.nn.sequences import upload
from graphkt.utils import ragged

_MAX_SAMPLED_EDGES = 2_000_000  # above this, the neighbourhood of one batch is much smaller


class _EdgeSlots(NamedTuple):
    """For each edge of a sample: its target, that node's first edge and degree, and its rank."""

    targets: Tensor
    starts: Tensor
    degrees: Tensor
    ranks: Tensor


class DeviceGraph:
    """Samples the edges of all nodes, so shapes do not depend on a batch's questions. A question's
    vector is distributed as with `sample_neighbours`, if all hops have the same `neighbours`."""

    def __init__(
        self, graph: ArrayGraph, neighbours: Sequence[int] | None, device: torch.device
    ) -> None:
        if neighbours is not None and len(set(neighbours)) > 1:
            raise CaptureError(f"the GNN has neighbours={list(neighbours)}, which differ by hop")
        self._slots: dict[EdgeType, _EdgeSlots] = {}
        edge_count = 0
        for edge_type, offsets in graph.offsets.items() if neighbours else ():
            degrees = np.diff(offsets)
            counts = np.minimum(degrees, get_sample_limit(edge_type, max(neighbours or ())))
            if (edge_count := edge_count + counts.sum()) > _MAX_SAMPLED_EDGES:
                raise CaptureError(f"the GNN would sample over {_MAX_SAMPLED_EDGES:,} edges a step")
            if (counts < degrees).any():
                sampled, ranks = ragged.concatenate_ranges(0 * counts, counts)
                targets = ragged.compute_list_indices(sampled).astype(np.int64)
                arrays = targets, offsets[targets], degrees[targets], ranks
                self._slots[edge_type] = _EdgeSlots(*(upload(a, device) for a in arrays))
        self.features = {node_type: upload(x, device) for node_type, x in graph.features.items()}
        self.nodes = {t: torch.arange(len(x), device=device) for t, x in self.features.items()}
        self._edges = {
            edge_type: {name: upload(values, device) for name, values in arrays.items()}
            for edge_type, arrays in graph.edges.items()
        }
        for tensors in self._edges.values():
            tensors["edge_index"] = tensors["edge_index"].long()

    def sample_edges(self, is_random: bool) -> dict[EdgeType, dict[str, Tensor]]:
        """Return the sampled edges' tensors. Without `is_random`, they are always the same."""
        sampled = dict(self._edges)
        for edge_type, (targets, starts, degrees, ranks) in self._slots.items():
            if is_random:
                shifts = torch.randint_like(self.nodes[edge_type[2]], 1 << 30)
                ranks = (ranks + shifts[targets]) % degrees
            edges = starts + ranks
            sampled[edge_type] = {
                name: values.index_select(int(name == "edge_index"), edges)
                for name, values in self._edges[edge_type].items()
            }
        return sampled
