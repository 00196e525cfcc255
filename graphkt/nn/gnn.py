"""The default heterogeneous GNN, built from PyG's message-passing layers."""

from torch import Tensor, nn

from graphkt.arguments import Count, Share, checked
from graphkt.graph.edge_types import EdgeType
from graphkt.nn.layers import Dropout
from graphkt.utils.built_in import mark_built_in

Metadata = tuple[list[str], list[EdgeType]]


@mark_built_in
class RelationalGNN(nn.Module):
    """Layers of x ← x + ReLU(W x + Σᵣ Wᵣ meanᵣ(x of the neighbours)), over the edge types r.

    It is R-GCN (Schlichtkrull et al., ESWC 2018) with a residual connection. All tensors of
    `x_dict` are `dim` wide, as are the outputs. Each mean is a PyG `SimpleConv`, so PyG's
    explainers can mask its edges.

    Example:
        kt.GNN(functools.partial(kt.nn.RelationalGNN, layers=3), neighbours=[10, 5, 5])
    """

    @checked
    def __init__(
        self, metadata: Metadata, dim: Count, layers: Count = 1, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(metadata, dim) for _ in range(layers))
        self.dropout = Dropout(dropout)

    def reset_parameters(self) -> None:
        """Reinitialize all weights."""
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def forward(
        self, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Tensor]
    ) -> dict[str, Tensor]:
        """Return the `[nodes, dim]` output vectors by node type."""
        for layer in self.layers:
            updates = layer(x_dict, edge_index_dict)
            x_dict = {name: x + self.dropout(updates[name].relu_()) for name, x in x_dict.items()}
        return x_dict


class _Layer(nn.Module):
    """The sum inside the ReLU. `own` holds each W and `neighbours` each Wᵣ, as stored keys."""

    def __init__(self, metadata: Metadata, dim: int) -> None:
        # Imported here, since `graphkt.nn` and the models without a GNN do not load PyG.
        from torch_geometric.nn import SimpleConv
        from torch_geometric.nn.module_dict import ModuleDict

        super().__init__()
        self.node_types, self.edge_types = metadata
        self.own = nn.ModuleList(nn.Linear(dim, dim) for _ in self.node_types)
        self.neighbours = nn.ModuleList(nn.Linear(dim, dim, bias=False) for _ in self.edge_types)
        # PyG's explainers look up the layer of an edge type in a `ModuleDict`.
        self.convs = ModuleDict({edge_type: SimpleConv("mean") for edge_type in self.edge_types})

    def forward(
        self, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Tensor]
    ) -> dict[str, Tensor]:
        roots = zip(self.node_types, self.own, strict=True)
        sums = {node_type: linear(x_dict[node_type]) for node_type, linear in roots}
        for edge_type, linear in zip(self.edge_types, self.neighbours, strict=True):
            source, _, target = edge_type
            x_pair = x_dict[source], x_dict[target]
            means = self.convs[edge_type](x_pair, edge_index_dict[edge_type])
            sums[target] = sums[target] + linear(means)
        return sums
