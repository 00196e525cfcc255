"""Networks on a graph whose chapters send messages and receive none."""

from functools import partial

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.transforms import ToUndirected

import graphkt as kt

pytestmark = pytest.mark.filterwarnings("ignore:There exist node types")


def build_hetero_conv(metadata, dim, conv_class=pyg.TransformerConv):
    return pyg.HeteroConv({edge_type: conv_class((-1, -1), dim) for edge_type in metadata[1]})


LAYERS = {
    "transformer": build_hetero_conv,
    "sage": partial(build_hetero_conv, conv_class=pyg.SAGEConv),
    "hgt": lambda metadata, dim: pyg.HGTConv(dim, dim, metadata),
    "han": lambda metadata, dim: pyg.HANConv(dim, dim, metadata),
}


class LayerStack(torch.nn.Module):
    def __init__(self, metadata, dim, layer="transformer", layer_count=2, keep_inputs=False):
        super().__init__()
        self.layers = torch.nn.ModuleList(LAYERS[layer](metadata, dim) for _ in range(layer_count))
        self.keep_inputs = keep_inputs

    def forward(self, x_dict, edge_index_dict):
        for layer in self.layers:
            x_dict = (x_dict if self.keep_inputs else {}) | layer(x_dict, edge_index_dict)
        return x_dict


@pytest.fixture(scope="module")
def chapter_log():
    log = kt.datasets.Simulated(students=12, questions=8, skills=4, answers=8).log
    graph = log.graph.clone()
    graph["chapter"].num_nodes = 2
    graph["chapter", "has", "skill"].edge_index = torch.tensor([[0, 0, 1, 1], [0, 1, 2, 3]])
    return log.with_graph(graph)


def fit_model(log, module, **settings):
    return kt.DKT(kt.GNN(module, dim=4, **settings), 4, max_epochs=1).fit(log)


@pytest.mark.parametrize("neighbours", [None, [2, 2]], ids=["whole", "sampled"])
@pytest.mark.parametrize("layer", LAYERS)
def test_error_names_node_type_without_incoming_edges(chapter_log, layer, neighbours):
    with pytest.raises(kt.SettingError, match=r"'chapter' as its destination.*ToUndirected"):
        fit_model(chapter_log, partial(LayerStack, layer=layer), neighbours=neighbours)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "transform"),
    [
        (LayerStack, ToUndirected()),
        (partial(LayerStack, keep_inputs=True), None),
        (partial(LayerStack, layer_count=1), None),
        (None, None),
    ],
    ids=["reverse edges", "inputs kept", "one layer", "default"],
)
def test_working_network_is_accepted(chapter_log, module, transform):
    vectors = fit_model(chapter_log, module, transform=transform).embeddings()
    assert len(vectors) == 8
    assert vectors.notna().all(axis=None)


def test_to_hetero_error_names_node_type_without_incoming_edges(chapter_log):
    def build_network(metadata, dim):
        return pyg.to_hetero(pyg.GraphSAGE((-1, -1), dim, num_layers=2), metadata)

    with pytest.raises(kt.SettingError, match=r"'chapter' as its destination.*ToUndirected"):
        fit_model(chapter_log, build_network)


def test_unrelated_error_propagates_unchanged(chapter_log):
    class MisspeltKey(LayerStack):
        def forward(self, x_dict, edge_index_dict):
            return {"question": x_dict["questions"]}

    with pytest.raises(KeyError, match="questions"):
        fit_model(chapter_log, MisspeltKey)
