from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import graphkt as kt
from graphkt.features import co_practice
from graphkt.graph.edge_types import CO_PRACTISED
from graphkt.solvers.top_k_neighbors import NeighborIndex
from graphkt.transforms import (
    AddCoPracticeEdges,
    AddImplicitEdges,
    AddPrerequisites,
    AddStudentNodes,
    implicit,
)


def get_edges_by_id(graph, *edge_type):
    sources, targets = graph[edge_type[0]].ids, graph[edge_type[2]].ids
    edges = graph[edge_type]
    pairs = [(sources[s], targets[t]) for s, t in edges.edge_index.T.tolist()]
    assert len(set(pairs)) == len(pairs)
    return dict(zip(pairs, edges.edge_weight.tolist(), strict=True))


def create_log(**histories):
    """An uppercase letter is a correct answer."""
    rows = [(s, q.lower(), q.isupper()) for s, answers in histories.items() for q in answers]
    return kt.read_log(pd.DataFrame(rows, columns=["student", "question", "correct"]))


def test_implicit_edges_equal_networkx_projections(log, monkeypatch):
    monkeypatch.setattr(implicit, "_BLOCK_PRODUCTS", 50)
    plain = log.graph
    graph = kt.transforms.AddImplicitEdges()(plain)
    assert len(plain.edge_types) == 2
    bipartite, whole = kt.to_networkx(plain), kt.to_networkx(graph)
    for node_type in ("question", "skill"):
        expected = nx.bipartite.weighted_projected_graph(
            bipartite, [n for n in bipartite if n[0] == node_type]
        )
        actual = whole.subgraph(expected)
        assert nx.to_pandas_adjacency(actual, list(expected)).equals(
            nx.to_pandas_adjacency(expected)
        )
        assert (
            graph[node_type, "similar", node_type].num_edges == 2 * expected.number_of_edges() > 0
        )


def test_implicit_edges_over_limit_raise_before_allocation():
    log = kt.datasets.Simulated(students=2, questions=200_000, skills=2).log
    with pytest.raises(kt.DataError, match="limit of 50,000,000"):
        kt.transforms.AddImplicitEdges()(log.graph)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("k", [1, 4, 100])
def test_nearest_rows_match_full_sort(seed, k):
    rng = np.random.default_rng(seed)
    dense = (rng.random((60, 7)) < 0.25).astype(np.float32)
    known, new = dense[:50], dense[50:]
    nearest = NeighborIndex(sparse.csr_array(known), rng.permutation(50))
    among = nearest.find_neighbors(k), known @ known.T * (1 - np.eye(50))
    to_new = nearest.find_new_neighbors(sparse.csr_array(new), k), known @ new.T
    for actual, shared in (among, to_new):
        assert actual.nnz == np.minimum((shared > 0).sum(0), k).sum()
        actual = actual.toarray()
        np.testing.assert_array_equal(actual[actual > 0], shared[actual > 0])
        np.testing.assert_array_equal(-np.sort(-actual, 0)[:k], -np.sort(-shared, 0)[:k])


def test_top_k_breaks_ties_by_equal_skills_then_id_distance():
    questions = ["q10", "q2", "q9", "q30", "q11", "q8"]
    table = {"student": "s", "question": questions, "correct": 1, "skills": "a"}
    frame = pd.DataFrame(table).assign(skills=["a", "a", "a", "a", "a;b", "a"])
    graph = AddImplicitEdges(top_k=2)(kt.read_log(frame).graph)
    edges = get_edges_by_id(graph, "question", "similar", "question")
    assert {source for source, target in edges if target == "q9"} == {"q8", "q10"}
    assert {source for source, target in edges if target == "q30"} == {"q10", "q9"}


def test_top_k_works_where_all_edges_exceed_limit():
    log = kt.datasets.Simulated(students=2, questions=40_000, skills=2).log
    edges = AddImplicitEdges(top_k=3)(log.graph)["question", "similar", "question"]
    assert edges.edge_index[1].bincount().tolist() == [3] * 40_000


def test_co_practice_edges_have_expected_counts():
    log = create_log(ann="abcAd", bob="da")
    actual = get_edges_by_id(AddCoPracticeEdges(log, reach=2)(log.graph), *CO_PRACTISED)
    once = {("a", "b"): 2, ("a", "c"): 2, ("b", "c"): 1, ("a", "d"): 2, ("c", "d"): 1}
    assert actual == once | {(b, a): count for (a, b), count in once.items()}
    truncated = AddCoPracticeEdges(log, reach=2, top_k=1)(log.graph)
    actual = get_edges_by_id(truncated, *CO_PRACTISED)
    assert {pair: n for pair, n in actual.items() if pair[1] != "a"} == {("a", q): 2 for q in "bcd"}


def test_co_practice_edges_match_graphkt_features(log):
    actual = get_edges_by_id(AddCoPracticeEdges(log)(log.graph), *CO_PRACTISED)
    ids = log.graph["question"].ids
    counts = co_practice.count_co_practice(log, co_practice.NEAR_REACH).todok()
    assert actual == {(ids[a], ids[b]): count for (a, b), count in counts.items()}


def test_student_nodes_exclude_history_rows(log):
    later = log.split(0.4, by="time")[1]
    graph = AddStudentNodes(later)(log.graph)
    frame = later.to_frame()
    for label, relation in ((1, "answered_right"), (0, "answered_wrong")):
        rows = frame[frame["correct"] == label]
        expected = Counter(zip(rows["student"], rows["question"], strict=True))
        assert get_edges_by_id(graph, "student", relation, "question") == expected
        back = get_edges_by_id(graph, "question", relation + "_by", "student")
        assert back == {(q, s): count for (s, q), count in expected.items()}
    assert graph.validate()


@pytest.mark.parametrize("transform", [AddStudentNodes, AddCoPracticeEdges])
def test_log_transform_follows_subgraph_nodes(log, transform):
    part = log.graph.subgraph({"question": torch.tensor([7, 2, 30, 11])})
    whole, truncated = (transform(log)(graph) for graph in (log.graph, part))
    edge_type = whole.edge_types[2]
    node_ids = {*part["question"].ids, *log.students}
    expected = {
        pair: n for pair, n in get_edges_by_id(whole, *edge_type).items() if set(pair) <= node_ids
    }
    assert get_edges_by_id(truncated, *edge_type) == expected != {}


def test_prerequisite_formats_give_same_edges(log, tmp_path):
    file = tmp_path / "order.csv"
    file.write_text("Our course\n\nSkill,Prerequisites\nskill2,skill0; skill1\nskill0,\n")
    pairs = [("skill0", "skill2"), ("skill1", "skill2")]
    frame = pd.DataFrame(pairs, columns=["prerequisite", "skill"])
    for table in (file, frame, pairs, {"skill2": ["skill0", "skill1"]}):
        graph = AddPrerequisites(table)(log.graph)
        assert list(get_edges_by_id(graph, "skill", "prerequisite_of", "skill")) == pairs
        assert list(get_edges_by_id(graph, "skill", "requires", "skill")) == [
            p[::-1] for p in pairs
        ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([("skill0", "skil1")], "did you mean 'skill1'"),
        ([("skill0", "skill1"), ("skill1", "skill0")], "skill0 → skill1 → skill0"),
        (pd.DataFrame({"a": [1], "b": [2]}), "one called prerequisite"),
        (["skill0"], "pairs"),
    ],
)
def test_invalid_prerequisites_are_rejected(log, table, message):
    with pytest.raises(kt.DataError, match=message):
        AddPrerequisites(table)(log.graph)


def test_to_networkx_exports_all_relations(log):
    graph = AddPrerequisites([("skill3", "skill1")])(AddImplicitEdges(top_k=3)(log.graph))
    graph = AddStudentNodes(log)(AddCoPracticeEdges(log)(graph))
    exported = kt.to_networkx(graph)
    relations = ("similar", "co_practised", "answered_right", "answered_wrong", "prerequisite_of")
    for source, relation, target in (t for t in graph.edge_types if t[1] in relations):
        for (a, b), weight in get_edges_by_id(graph, source, relation, target).items():
            edge = exported.edges[(source, a), (target, b)]
            assert edge.get("relations", {edge["relation"]: edge["weight"]})[relation] == weight
    assert exported.edges[("skill", "skill1"), ("skill", "skill3")]["prerequisite"][1] == "skill3"


def test_log_transform_without_log_raises(log):
    with pytest.raises(kt.SettingError, match=r"AddStudentNodes\(log\)"):
        AddStudentNodes()(log.graph)
