import pickle
from dataclasses import replace
from itertools import chain

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader, NeighborLoader, NodeLoader
from torch_geometric.nn import HeteroConv, SAGEConv, to_hetero
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput
from torch_geometric.transforms import RandomLinkSplit, RemoveIsolatedNodes, ToUndirected
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

import graphkt as kt
from graphkt.graph.edge_types import TESTED_BY, TESTS


def test_to_networkx_keeps_ids_and_names():
    answers = {
        "student": "a",
        "question": ["007", "1"],
        "correct": 1,
        "skill_id": ["1", ""],
        "skill_name": ["Área", ""],
    }
    graph = kt.to_networkx(kt.read_log(pd.DataFrame(answers)).graph)
    assert dict(graph.nodes(data="bipartite")) == {
        ("question", "007"): 0,
        ("question", "1"): 0,
        ("skill", "1"): 1,
    }
    assert graph.nodes["skill", "1"]["name"] == "Área"
    assert list(graph.edges) == [(("question", "007"), ("skill", "1"))]


def test_graph_is_independent_of_answers(log):
    other = replace(log.split(0.5)[1], correct=np.zeros_like(log.split(0.5)[1].correct))
    np.testing.assert_equal(
        other.graph.apply(np.asarray).to_dict(), log.graph.clone().apply(np.asarray).to_dict()
    )


@pytest.mark.slow
def test_graph_works_with_pyg_layers_and_loader():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = SAGEConv((-1, -1), 4)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    dataset = kt.datasets.Simulated(transform=kt.transforms.AddImplicitEdges())
    graph = dataset[0].to("cpu")
    assert graph.validate()
    for layer in (
        to_hetero(Net(), graph.metadata()),
        HeteroConv({edge: SAGEConv((-1, -1), 4) for edge in graph.edge_types}),
    ):
        assert {
            node_type: tuple(x.shape)
            for node_type, x in layer(graph.x_dict, graph.edge_index_dict).items()
        } == {"question": (200, 4), "skill": (12, 4)}
    assert next(iter(DataLoader(dataset))).num_edges == graph.num_edges


def get_tags_by_id(graph):
    questions, skills = graph["question"].ids, graph["skill"].ids
    return {(questions[q], skills[s]) for q, s in graph[TESTS].edge_index.T.tolist()}


def test_node_ids_survive_subgraph(log):
    full_graph = log.graph.clone()
    part = full_graph.subgraph({"question": torch.tensor([7, 2, 30])})
    assert part["question"].ids == ["q7", "q2", "q30"]
    assert get_tags_by_id(part) == {
        tag for tag in get_tags_by_id(full_graph) if tag[0] in ("q7", "q2", "q30")
    }
    connected = RemoveIsolatedNodes()(part)
    assert set(connected["skill"].names) == {skill for _, skill in get_tags_by_id(part)}
    assert get_tags_by_id(connected) == get_tags_by_id(part)
    assert set(kt.to_networkx(connected)["question", "q7"]) == set(
        kt.to_networkx(full_graph)["question", "q7"]
    )
    assert len(full_graph["question"].ids) == 40


class OneHop(BaseSampler):
    """PyG's own neighbour sampler needs a compiled extension. Its loader does not."""

    def __init__(self, graph):
        self.question, self.skill = graph[TESTS].edge_index

    sample_from_edges = None

    def sample_from_nodes(self, inputs):
        edge, row = (self.question[:, None] == inputs.node).nonzero().T
        skills, column = self.skill[edge].unique(return_inverse=True)
        nodes = {"question": inputs.node, "skill": skills}
        parts = ({TESTS: part} for part in (row, column, edge))
        return HeteroSamplerOutput(nodes, *parts, metadata=(inputs.input_id, None))


def test_node_ids_survive_loader(log):
    seeds = ("question", torch.tensor([9, 3, 5]))
    loaders = [NodeLoader(log.graph, OneHop(log.graph), seeds, batch_size=3)]
    if WITH_PYG_LIB or WITH_TORCH_SPARSE:
        loaders.append(NeighborLoader(log.graph, [5, 2], seeds, batch_size=3))
    for loader in loaders:
        batch = next(iter(loader))
        assert batch["question"].ids[:3] == ["q9", "q3", "q5"]
        assert set() < get_tags_by_id(batch) <= get_tags_by_id(log.graph)


def test_implicit_edges_are_unchanged_by_to_undirected(log):
    add = kt.transforms.AddImplicitEdges()
    plain, undirected = (kt.to_networkx(add(g)) for g in (log.graph, ToUndirected()(log.graph)))
    assert nx.utils.graphs_equal(plain, undirected)


@pytest.fixture
def graphs(log):
    """Two graphs of one catalog, and one of another whose skills have names."""
    answers = {"question": ["a", "b"], "skill_id": ["1", "2"], "skill_name": ["Area", "Volume"]}
    other = kt.read_log(pd.DataFrame(answers).assign(student="s", correct=1)).graph
    other["question"].update(log.graph.subgraph({"question": torch.arange(2)})["question"].items())
    return [log.graph.subgraph({"question": torch.tensor([7, 2])}), other, log.graph]


def get_labels(graph):
    return graph["question"].ids, graph["skill"].ids, graph["skill"].names


@pytest.mark.parametrize("graph_count", [1, 3])
def test_node_ids_survive_batching(graphs, graph_count):
    graphs = graphs[:graph_count]
    expected = list(map(get_labels, graphs))
    batch = next(iter(DataLoader(graphs, batch_size=3))).to("cpu")
    assert get_labels(batch) == tuple([*chain(*lists)] for lists in zip(*expected, strict=True))
    assert get_tags_by_id(batch) == set().union(*map(get_tags_by_id, graphs))
    assert batch["question"].number.equal(torch.cat([g["question"].number for g in graphs]))
    assert list(map(get_labels, batch.to_data_list())) == expected
    assert batch[0].subgraph({"question": torch.tensor([1])})["question"].ids == ["q2"]


def test_node_ids_survive_subgraph_copy_and_nesting_of_batch(graphs):
    batch = Batch.from_data_list(graphs)
    assert batch.subgraph({"question": torch.tensor([3, 0])})["question"].ids == ["b", "q7"]
    assert get_labels(pickle.loads(pickle.dumps(batch))) == get_labels(batch)  # as from a worker
    assert Batch.from_data_list([batch, batch])["skill"].names == 2 * batch["skill"].names


def test_node_ids_survive_dict(graphs, log):
    for graph in graphs:
        assert get_labels(HeteroData.from_dict(graph.to_dict())) == get_labels(graph)
    for cls in (HeteroData, type(log.graph)):
        graph = cls.from_dict(log.graph.to_dict())
        assert graph.subgraph({"question": torch.tensor([7, 2])})["question"].ids == ["q7", "q2"]
        assert graph.subgraph({"question": torch.arange(40) == 3})["question"].ids == ["q3"]
        assert get_tags_by_id(log.with_graph(graph).graph) == get_tags_by_id(log.graph)
    loader = NodeLoader(graph, OneHop(graph), ("question", torch.tensor([9])))
    assert next(iter(loader))["question"].ids == ["q9"]


@pytest.mark.filterwarnings("error")
def test_node_ids_survive_in_memory_dataset(graphs, tmp_path):
    dataset = InMemoryDataset()
    dataset.save(graphs, str(tmp_path / "graphs.pt"))
    dataset.load(str(tmp_path / "graphs.pt"))
    assert list(map(get_labels, dataset)) == list(map(get_labels, graphs))


@pytest.mark.parametrize("options", [{}, {"split_labels": True}, {"key": "y"}])
def test_with_graph_accepts_link_split(log, options):
    parts = RandomLinkSplit(edge_types=TESTS, rev_edge_types=TESTED_BY, **options)(log.graph)
    for graph in parts:
        assert get_labels(graph) == get_labels(log.graph)
        edited = log.with_graph(graph).graph
        assert get_tags_by_id(edited) == get_tags_by_id(graph) < get_tags_by_id(log.graph)
        assert list(edited[TESTS]) == ["edge_index"]


def test_directed_networkx_keeps_direction_and_weights():
    answers = {"student": "s", "question": list("abacb"), "skills": list("xyxzy"), "correct": 1}
    log = kt.read_log(pd.DataFrame(answers))
    graph = kt.transforms.AddPrerequisites([("z", "x")])(log.graph)
    graph = kt.transforms.AddTransitionEdges(log)(graph)
    exported = kt.to_networkx(graph, directed=True)
    assert {
        source[1] + target[1]: (values["relation"], values.get("weight"))
        for source, target, values in exported.edges(data=True)
    } == {
        **dict.fromkeys(["ax", "by", "cz"], ("tests", None)),
        **dict.fromkeys(["xy", "xz"], ("followed_by", 0.5)),
        **dict.fromkeys(["yx", "zy"], ("followed_by", 1)),
        "zx": ("prerequisite_of", 1),
    }
    assert not kt.to_networkx(graph).is_directed()
