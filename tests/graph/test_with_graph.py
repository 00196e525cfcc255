import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric import transforms as pyg

import graphkt as kt
from graphkt.graph.edge_types import TESTED_BY, TESTS
from graphkt.transforms import AddCoPracticeEdges, AddImplicitEdges, AddStudentNodes

IN_CHAPTER = ("question", "in", "chapter")


def with_chapters(graph):
    graph = graph.clone()
    question_count = graph["question"].num_nodes
    chapter = torch.tensor([int(name[1:]) % 3 for name in graph["question"].ids])
    graph["chapter"].num_nodes = 3
    graph[IN_CHAPTER].edge_index = torch.stack([torch.arange(question_count), chapter])
    graph["skill"].level = torch.arange(graph["skill"].num_nodes) / 2
    graph["question"].length = chapter * 1.5
    return graph


def get_chapters_by_id(graph):
    ids = graph["question"].ids
    return {ids[q]: chapter for q, chapter in graph[IN_CHAPTER].edge_index.T.tolist()}


def test_edits_survive_reordering_splits_and_joins(log):
    shuffled = log.graph.subgraph({"question": torch.randperm(40)})
    train, test = log.with_graph(with_chapters(shuffled)).split()
    newer = kt.read_log(pd.DataFrame({"student": ["x"], "question": "q99", "correct": 1}))
    for part in (train, test.head(3), newer.extended(train), newer.after(train)):
        graph = part.graph
        assert get_chapters_by_id(graph) == {f"q{n}": n % 3 for n in range(40)}
        length = dict(zip(graph["question"].ids, graph["question"].length.tolist(), strict=True))
        assert [length[f"q{n}"] for n in range(40)] == [n % 3 * 1.5 for n in range(40)]
        assert graph["skill"].level.tolist() == [0, 0.5, 1, 1.5, 2, 2.5]
    assert train.to_frame().drop(columns="length").equals(log.split()[0].to_frame())


@pytest.mark.parametrize("edited", [TESTS, TESTED_BY])
def test_tag_edit_reaches_model_without_gnn(log, edited):
    graph = log.graph.clone()
    index = torch.stack([torch.arange(40), torch.arange(40) // 7])
    graph[edited].edge_index = index if edited == TESTS else index.flip(0)
    frame = log.to_frame()
    retagged = frame.assign(skills=[f"skill{int(q[1:]) // 7}" for q in frame["question"]])
    actual, expected = (
        kt.PFA().fit(part).predict(part)["probability"]
        for part in (log.with_graph(graph), kt.read_log(retagged))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_with_graph_adds_new_skill(log):
    graph = log.graph.clone()
    graph["skill"].ids = [*graph["skill"].ids, "reading"]
    graph["skill"].x = torch.ones(7, 1)
    graph[TESTS].edge_index = torch.cat([graph[TESTS].edge_index, torch.tensor([[0], [6]])], 1)
    frame = log.with_graph(graph).to_frame()
    assert set(frame.loc[frame["skills"].str.contains("reading"), "question"]) == {"q0"}


def test_with_graph_rejects_inconsistent_graph(log):
    with pytest.raises(kt.DataError, match="lacks 38 questions"):
        log.with_graph(log.graph.subgraph({"question": torch.tensor([0, 1])}))
    graph = log.graph.clone()
    graph["question", "next", "question"].edge_index = torch.tensor([[0], [40]])
    with pytest.raises(kt.DataError, match="out of range for 40 question nodes"):
        log.with_graph(graph)
    graph = log.graph.clone()
    graph["skill"].x = torch.ones(7, 1)
    with pytest.raises(kt.DataError, match="6 skill ids"):
        log.with_graph(graph)
    graph = log.graph.clone()
    graph[TESTS].edge_index = graph[TESTS].edge_index[:, 1:]
    graph[TESTED_BY].edge_index = graph[TESTED_BY].edge_index[:, :-1]
    with pytest.raises(kt.DataError, match="each other's reverse"):
        log.with_graph(graph)
    with pytest.raises(kt.ArgumentError, match="HeteroData"):
        log.with_graph(kt.to_networkx(graph))


def test_deferred_transforms_rerun_on_each_split(log):
    steps = [AddCoPracticeEdges(log), AddImplicitEdges(top_k=2), AddStudentNodes(log)]
    train, _ = log.with_graph(pyg.Compose(steps)(log.graph)).split()
    assert train.graph["student"].ids == train.students.names
    expected = AddCoPracticeEdges(train)(log.graph)["co_practised"].edge_weight
    assert train.graph["co_practised"].edge_weight.equal(expected)
    again = train.with_graph(train.graph).select(train.students.names[:2])
    assert again.graph["student"].num_nodes == 2


def test_edit_after_log_transform_is_rejected(log):
    graph = AddStudentNodes(log)(log.graph)
    graph["question"].right = graph["answered_right"].edge_index[1].bincount(minlength=40)
    for changed in (graph, AddImplicitEdges()(graph), AddCoPracticeEdges(log)(graph)):
        with pytest.raises(kt.LeakError, match="after AddStudentNodes read answers"):
            log.with_graph(changed)


def test_dataset_transforms_reach_its_log():
    transform = pyg.Compose([AddStudentNodes(), pyg.ToUndirected()])
    dataset = kt.datasets.Simulated(transform=transform, pre_transform=with_chapters, students=20)
    train, _ = dataset.log.split()
    assert set(dataset[0].edge_types) == set(train.graph.edge_types) > {IN_CHAPTER}
    assert (dataset[0]["student"].num_nodes, train.graph["student"].num_nodes) == (20, 16)
    dataset.transform = None
    assert dataset.log.graph.node_types == ["question", "skill", "chapter"]


@pytest.mark.slow
def test_fit_warns_about_unread_edits(log, capsys):
    edited = log.with_graph(AddImplicitEdges(top_k=2)(with_chapters(log.graph)))

    def fit_and_get_warning(model):
        model.fit(edited)
        return "".join(line for line in capsys.readouterr().err.splitlines() if "not read" in line)

    for name in ("'length'", "chapter nodes", "'level'", "'similar'"):
        assert name in fit_and_get_warning(kt.PFA())
    with_pebg = fit_and_get_warning(kt.DKT(kt.PEBG(max_epochs=1), max_epochs=1))
    assert "chapter" in with_pebg
    assert "'similar'" not in with_pebg and "'length'" not in with_pebg
    assert fit_and_get_warning(kt.DKT(kt.GNN(), max_epochs=1)) == ""


def test_inplace_graph_change_warns(capsys):
    log = kt.datasets.Simulated(students=10).log
    log.graph["question"].y = torch.arange(200.0)
    log.split()
    assert "log.with_graph(log.graph)" in capsys.readouterr().err
    assert "y" in log.with_graph(log.graph).split()[0].graph["question"]
    log.split()
    assert "with_graph" not in capsys.readouterr().err


def test_inplace_graph_change_does_not_reach_pebg():
    plain, changed = (kt.datasets.Simulated(students=10).log for _ in range(2))
    changed.graph["question"].x = torch.arange(400.0).view(200, 2)
    first, second = (kt.PEBG(max_epochs=1).fit(log).embeddings_ for log in (plain, changed))
    np.testing.assert_array_equal(first, second)


def test_user_embedding_receives_graph_after_loading(log, tmp_path):
    class ByChapter(kt.QuestionEmbedding):
        def build(self, graph, dim):
            built.append(graph)
            return torch.nn.Embedding(graph["question"].num_nodes, dim)

    built = []
    train, test = log.with_graph(AddCoPracticeEdges(log)(with_chapters(log.graph))).split()
    kt.DKT(ByChapter(), max_epochs=1, validation=0).fit(train).save(tmp_path / "model")
    built.clear()
    kt.load(tmp_path / "model").predict(test)
    assert get_chapters_by_id(built[0]) == get_chapters_by_id(train.graph)
    assert built[0]["co_practised"].edge_weight.equal(train.graph["co_practised"].edge_weight)
