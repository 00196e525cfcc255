from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torch_geometric.data import HeteroData
from torch_geometric.transforms import Compose, ToUndirected

import graphkt as kt
from graphkt.graph.edge_swaps import shuffle_edges
from graphkt.graph.edge_types import FOLLOWED_BY, TESTED_BY, TESTS
from graphkt.transforms import (
    AddImplicitEdges,
    AddPrerequisites,
    AddStudentNodes,
    AddTransitionEdges,
    RewireEdges,
)

LINK = ("node", "link", "node")


def create_graph(weights):
    graph, weights = HeteroData(), torch.as_tensor(weights, dtype=torch.float32)
    graph["node"].num_nodes = len(weights)
    graph[LINK].edge_index = weights.nonzero().T
    graph[LINK].edge_weight = weights[weights != 0]
    return graph


def to_matrix(graph, edge_type=LINK):
    edges = graph[edge_type]
    sources, targets = edges.edge_index.numpy()
    matrix = np.zeros(edges.size())
    matrix[sources, targets] = edges.get("edge_weight", 1)
    assert np.count_nonzero(matrix) == len(sources), "duplicate edges"
    return matrix


def assert_same_degrees(actual, expected):
    for axis in (0, 1):
        np.testing.assert_array_equal((actual != 0).sum(axis), (expected != 0).sum(axis))


@pytest.mark.parametrize("density", [0.1, 0.45, 0.9])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_rewiring_keeps_degrees_and_weights_and_mixes(density, is_symmetric):
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 100, (60, 60)) * (rng.random((60, 60)) < density)
    if is_symmetric:
        weights = np.triu(weights) + np.triu(weights, 1).T
    graph = create_graph(weights)
    first, second = (to_matrix(RewireEdges(seed=seed)(graph)) for seed in (0, 1))
    np.testing.assert_array_equal(to_matrix(graph), weights)
    assert_same_degrees(first, weights)
    np.testing.assert_array_equal(first.diagonal(), weights.diagonal())
    assert np.array_equal(first, first.T) == is_symmetric
    axis = None if is_symmetric else 1
    np.testing.assert_array_equal(np.sort(first, axis), np.sort(weights, axis))
    # A mixed graph is no closer to the original than to an independent sample.
    distances = [((first != 0) != (other != 0)).sum() for other in (weights, second)]
    assert distances[0] == pytest.approx(distances[1], rel=0.12)
    assert min(distances) > 400


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edges", "is_undirected", "graph_count"),
    [
        ([(0, 1), (1, 2), (2, 3), (3, 0)], False, 9),  # the derangements of 4 nodes
        ([(0, 1), (2, 3)], True, 3),  # the perfect matchings
        ([(0, 1), (1, 2), (2, 3), (0, 3)], True, 3),  # their complements
    ],
)
def test_shuffle_is_uniform_over_graphs_with_same_degrees(edges, is_undirected, graph_count):
    rng, index = np.random.default_rng(0), np.array(edges).T
    counts = Counter(
        frozenset(zip(*shuffled, strict=True))
        for _ in range(12 * graph_count)
        for shuffled in [shuffle_edges(index, rng, is_bipartite=False, is_undirected=is_undirected)]
    )
    assert len(counts) == graph_count
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_complete_graph_prints_note_and_shuffles_weights(capsys):
    weights = np.arange(36).reshape(6, 6) * (1 - np.eye(6))
    rewired = to_matrix(RewireEdges()(create_graph(weights)))
    assert "30 of the 30 edges ('node', 'link', 'node') remain" in capsys.readouterr().err
    assert (rewired != weights).sum() > 15
    RewireEdges()(create_graph(np.eye(40, k=1)))
    assert not capsys.readouterr().err


@pytest.mark.parametrize("edges", [[], [(0, 1)], [(0, 0)], [(0, 1), (0, 1), (2, 3)]])
def test_edges_without_valid_swap_are_unchanged(edges):
    graph = create_graph(np.zeros((4, 4)))
    graph[LINK].edge_index = torch.tensor(edges, dtype=torch.long).view(-1, 2).T
    assert RewireEdges()(graph)[LINK].edge_index.equal(graph[LINK].edge_index)


def test_default_rewires_all_but_tags_and_keeps_reverse_types(log):
    chain = [(f"skill{n}", f"skill{n + 1}") for n in range(5)]
    graph = Compose([AddPrerequisites(chain), AddStudentNodes(log)])(log.graph)
    rewired = RewireEdges()(graph)
    for edge_type in graph.edge_types:
        before, after = to_matrix(graph, edge_type), to_matrix(rewired, edge_type)
        assert_same_degrees(after, before)
        assert np.array_equal(after, before) == (edge_type in (TESTS, TESTED_BY))
    for pair in (("prerequisite_of", "requires"), ("answered_right", "answered_right_by")):
        np.testing.assert_array_equal(to_matrix(rewired, pair[0]), to_matrix(rewired, pair[1]).T)
    only_one = RewireEdges("requires")(graph)
    assert only_one["requires"].edge_index.equal(rewired["requires"].edge_index)
    assert only_one["answered_right"].edge_index.equal(graph["answered_right"].edge_index)


@pytest.mark.parametrize("edge_types", ["tests", TESTED_BY, [TESTS, "tested_by"], [list(TESTS)]])
def test_rewired_tags_agree_in_all_directions(log, edge_types):
    graph = RewireEdges(edge_types)(ToUndirected()(log.graph))
    tags = to_matrix(graph, TESTS)
    assert_same_degrees(tags, to_matrix(log.graph, TESTS))
    assert (tags != to_matrix(log.graph, TESTS)).sum() > 40
    for relation, expected in {
        "tested_by": tags.T,
        "rev_tests": tags.T,
        "rev_tested_by": tags,
    }.items():
        np.testing.assert_array_equal(to_matrix(graph, relation), expected)
    np.testing.assert_array_equal(log.with_graph(graph).catalog.build_tag_matrix().toarray(), tags)


@pytest.mark.parametrize(
    ("edge_types", "error", "message"),
    [
        (None, kt.DataError, "no edges besides the tags"),
        ("test", kt.DataError, "edge_types has 'test'.*did you mean 'tests'"),
        (FOLLOWED_BY, kt.DataError, "which the graph lacks"),
        ([], kt.SettingError, r"edge_types must .* got \[\]"),
        ([("skill", "skill")], kt.SettingError, "source, relation, target"),
        (3, kt.ArgumentError, "edge_types must be"),
    ],
)
def test_invalid_edge_types_are_rejected(log, edge_types, error, message):
    with pytest.raises(error, match=message):
        RewireEdges(edge_types)(log.graph)


def test_inconsistent_reverse_type_is_rejected(log):
    graph = log.graph.clone()
    graph[TESTED_BY].edge_index = graph[TESTED_BY].edge_index[:, 1:]
    with pytest.raises(kt.DataError, match="not each other's reverse"):
        RewireEdges("tests")(graph)


@pytest.mark.slow
@pytest.mark.parametrize("is_in_log", [False, True])
def test_rewired_transitions_reach_fit_and_saved_model(log, tmp_path, is_in_log):
    steps = [
        AddTransitionEdges(log, top_k=2),
        AddStudentNodes(log),
        AddImplicitEdges(top_k=2),
        RewireEdges([FOLLOWED_BY, "similar"], seed=3),
    ]
    train, test = (log.with_graph(Compose(steps)(log.graph)) if is_in_log else log).split()
    embedding = kt.GNN(transform=None if is_in_log else steps, dim=4)
    model = kt.DKT(embedding, max_epochs=1, validation=0).fit(train)
    model.save(tmp_path / "model")
    loaded = kt.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.probabilities(test), model.probabilities(test))
    expected = RewireEdges(seed=3)(AddTransitionEdges(train, top_k=2)(log.graph))[FOLLOWED_BY]
    actual = loaded.embedding_.graph_.graph.edges[FOLLOWED_BY]
    assert sorted(
        zip(*actual["edge_index"].tolist(), actual["edge_weight"], strict=True)
    ) == sorted(zip(*expected.edge_index.tolist(), expected.edge_weight.numpy(), strict=True))
    if not is_in_log:
        assert repr(loaded.embedding.transform) == repr(steps)
