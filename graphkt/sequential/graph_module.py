"""A fitted GNN and its head as a function of the graph, which PyG's explainers can call."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from graphkt.data import Catalog
from graphkt.embeddings.gnn.encoder import GraphEncoder
from graphkt.embeddings.gnn.pretraining import FrozenEncoder
from graphkt.errors import SettingError
from graphkt.graph.edge_types import EdgeType
from graphkt.graph.node_ids import add_named_nodes
from graphkt.nn.layers import gather_rows
from graphkt.sequential.network import Network, StudentBatch


class GraphModule(nn.Module):
    """Maps `x_dict` and `edge_index_dict` to the logits of the rows of `batches`, in log order."""

    def __init__(self, network: Network, batches: Sequence[StudentBatch]) -> None:
        super().__init__()
        encoder = network.encoder
        if isinstance(encoder, FrozenEncoder):
            encoder = encoder.encoder
        if not isinstance(encoder, GraphEncoder):
            raise SettingError(
                "get_graph_module needs a GNN as the only embedding, as in kt.DKT(kt.GNN())"
            )
        self.gnn = encoder.network
        self.head = network.head
        self.batches = batches
        self.order = np.argsort(np.concatenate([batch.rows for batch in batches]))
        self.x_dict, self.edge_index_dict, self.edge_options = encoder.build_prediction_inputs()

    def forward(self, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Tensor]) -> Tensor:
        """An edge type that `edge_index_dict` lacks keeps the edges of the fit."""
        outputs = self.gnn(x_dict, self.edge_index_dict | edge_index_dict, **self.edge_options)
        embed_units = partial(gather_rows, outputs["question"])
        logits = [
            b._run_head(self.head, embed_units, lambda: outputs["skill"]) for b in self.batches
        ]
        return gather_rows(torch.cat(logits), self.order)

    @torch.no_grad()
    def build_graph(self, catalog: Catalog) -> HeteroData:
        """Return the nodes' inputs, and the edge types that affect a logit.

        PyG's explainers fail on any other, since its mask gets no gradient.
        """
        graph = HeteroData()
        add_named_nodes(graph, "question", list(catalog.questions), list(catalog.questions))
        add_named_nodes(graph, "skill", list(catalog.skills), catalog.list_skill_labels())
        for node_type, x in self.x_dict.items():
            graph[node_type].x = x
        logits, options = self(self.x_dict, {}), self.edge_options
        for edge_type, edge_index in self.edge_index_dict.items():
            self.edge_options = {
                keyword: {
                    t: values[:0] if t == edge_type else values for t, values in by_type.items()
                }
                for keyword, by_type in options.items()
            }
            if not logits.equal(self(self.x_dict, {edge_type: edge_index[:, :0]})):
                graph[edge_type].edge_index = edge_index
        self.edge_options = options
        return graph
