import functools
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.transforms import BaseTransform, ToUndirected

import graphkt as kt
from graphkt import checks
from graphkt.graph.array_graph import ArrayGraph
from graphkt.graph.edge_types import TESTED_BY, TESTS
from graphkt.graph.sampling import sample_neighbours, select_all_nodes
from graphkt.transforms import AddImplicitEdges, AddStudentNodes, LogTransform

pytestmark = pytest.mark.slow


class Sage(torch.nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.first = pyg.SAGEConv((-1, -1), dim)
        self.norm = torch.nn.BatchNorm1d(dim)
        self.second = pyg.SAGEConv((-1, -1), dim)

    def forward(self, x, edge_index):
        return self.second(self.norm(self.first(x, edge_index)).relu(), edge_index)


def build_sage(metadata, dim):
    return pyg.to_hetero(Sage(dim), metadata)


def build_hgt(metadata, dim):
    return pyg.HGTConv(-1, dim, metadata, heads=2)


EMBEDDINGS = {
    "sage": lambda: kt.GNN(build_sage, dim=8),
    "hgt": lambda: kt.GNN(build_hgt, dim=8),
    "sampled": lambda: kt.GNN(
        build_sage, [AddImplicitEdges(top_k=3), AddStudentNodes()], dim=8, neighbours=[3]
    ),
    "pretrained": lambda: kt.GNN(pretrain=True, dim=8),
}
HEADS = {"dkt": kt.DKT, "dkvmn": kt.DKVMN, "sakt": kt.SAKT}
PAIRS = [("dkvmn", "sage"), ("sakt", "hgt"), ("dkt", "sampled"), ("dkt", "pretrained")]


@pytest.mark.parametrize(("head", "embedding"), PAIRS)
def test_gnn_passes_model_checks(head, embedding, monkeypatch):
    monkeypatch.setattr("graphkt.embeddings.gnn.pretraining._STEPS", 20)
    checks.check_model(
        HEADS[head](EMBEDDINGS[embedding](), 8, max_epochs=3, batch_size=256, lr=0.02)
    )


def create_model(embedding, **settings):
    return kt.DKT(embedding, 8, **{"max_epochs": 2, "batch_size": 256} | settings)


def predict_probabilities(model, log):
    return model.predict(log)["probability"].to_numpy()


def test_load_requires_user_module_but_not_transform(parts, tmp_path, python):
    train, test = parts
    model = create_model(
        kt.GNN(build_sage, [ToUndirected(), AddImplicitEdges(top_k=2)], dim=8)
    ).fit(train)
    model.save(tmp_path / "model")
    with pytest.raises(kt.StoredFileError, match=r"your build_sage, .* modules="):
        kt.load(tmp_path / "model")
    for modules in (
        build_sage,
        [build_hgt, build_sage],
        {"build_sage": build_sage},
        lambda *arguments: build_sage(*arguments),
    ):
        loaded = kt.load(tmp_path / "model", modules=modules)
        np.testing.assert_array_equal(
            predict_probabilities(loaded, test), predict_probabilities(model, test)
        )
    with pytest.raises(kt.StoredFileError, match="do not fit"):
        kt.load(tmp_path / "model", modules=build_hgt)
    with pytest.raises(kt.StoredFileError, match=r"ToUndirected, .* built as it was"):
        kt.load(tmp_path / "model", modules=[build_sage, ToUndirected]).fit(train)
    refitted = kt.load(tmp_path / "model", modules=[build_sage, ToUndirected()]).fit(train)
    np.testing.assert_array_equal(
        predict_probabilities(refitted, test), predict_probabilities(model, test)
    )


def test_fitted_gnn_survives_multiprocessing_pickle(parts):
    model = create_model(kt.GNN()).fit(parts[0])
    expected = predict_probabilities(model, parts[1])
    sent = ForkingPickler.loads(ForkingPickler.dumps(model))
    np.testing.assert_array_equal(predict_probabilities(sent, parts[1]), expected)


class Spy(LogTransform):
    def forward(self, data):
        self.seen.append(self.log)
        return data


class PlainSpy(BaseTransform):
    def __init__(self, answers):
        self.answers = answers

    def forward(self, data):
        self.seen.append(self.answers)
        return data


def get_answer_ids(log):
    return set(log.to_frame().index)


@pytest.mark.parametrize("spy_class", [Spy, PlainSpy])
@pytest.mark.parametrize("by", ["student", "time"])
def test_transform_receives_no_test_or_validation_answer(log, spy_class, by, monkeypatch):
    log = kt.read_log(log.to_frame())  # its index now names each answer
    monkeypatch.setattr(spy_class, "seen", [], raising=False)
    train, _ = log.split(by=by)
    fitted, valid = train.split(by=by)
    create_model(kt.GNN(transform=spy_class(log)), max_epochs=1).fit(fitted, valid)
    whole, *without_folds = map(get_answer_ids, spy_class.seen)
    assert whole == get_answer_ids(fitted)
    folds = [whole - others for others in without_folds]
    assert sum(map(len, folds)) == len(set().union(*folds)) == len(whole)


def test_label_free_transform_receives_no_labels(log, parts, monkeypatch):
    monkeypatch.setattr(Spy, "seen", [], raising=False)
    monkeypatch.setattr(Spy, "uses_labels", False)
    create_model(kt.GNN(transform=Spy(log)), max_epochs=1).fit(parts[0])
    assert [set(seen.correct) for seen in Spy.seen] == [{-1}]


def test_function_that_references_log_is_rejected(log, parts):
    def add_rates(graph, answers=log):
        return graph

    for transform in (
        add_rates,
        lambda g: add_rates(g, log),
        functools.partial(add_rates, log=log),
    ):
        with pytest.raises(kt.LeakError, match="LogTransform"):
            create_model(kt.GNN(transform=transform)).fit(parts[0])


def test_method_that_reads_nonlocal_log_is_rejected(log, parts):
    class ClosureReader(LogTransform):
        def forward(self, data):
            data["question"].answers = torch.tensor(np.bincount(log.question))
            return data

    with pytest.raises(kt.LeakError, match="reads the variable 'log'"):
        create_model(kt.GNN(transform=ClosureReader())).fit(parts[0])


def test_transform_constructor_state_does_not_reach_fit(log, parts):
    class EagerReader(LogTransform):
        def __init__(self, log):
            self.labels = log.correct

        def forward(self, data):
            sizes.append(len(self.labels))
            return data

    class Plain(BaseTransform):
        def __init__(self, log):
            self.log, self.labels = log, log.correct

        forward = EagerReader.forward

    sizes = []
    create_model(kt.GNN(transform=EagerReader(log)), max_epochs=1, validation=0).fit(parts[0])
    assert max(sizes) == len(parts[0])
    with pytest.raises(kt.LeakError, match="arrays beside one"):
        create_model(kt.GNN(transform=Plain(log))).fit(parts[0])


def test_prerequisites_reach_default_network_and_warn_if_unreachable(parts, capsys):
    def fit_and_predict(module, table):
        embedding = kt.GNN(module, kt.transforms.AddPrerequisites(table))
        return predict_probabilities(create_model(embedding).fit(parts[0]), parts[1])

    first, second = (fit_and_predict(None, {"skill0": skill}) for skill in ("skill1", "skill4"))
    assert np.abs(first - second).max() > 1e-3
    assert "no message" not in capsys.readouterr().err
    fit_and_predict(build_hgt, {"skill0": "skill1"})
    assert "no message along ('skill', 'prerequisite_of', 'skill')" in capsys.readouterr().err


def test_gnn_partial_fit_adds_questions_and_skills(parts):
    frame = parts[1].to_frame()
    frame.loc[frame["question"] == "q0", ["question", "skills"]] = "new", "skill1;other"
    model = create_model(kt.GNN()).fit(parts[0])
    before = model.learner().predict("new", skills="skill1", question_type="open")
    model.partial_fit(kt.read_log(frame))
    assert model.unseen(kt.read_log(frame))["questions"] == 0
    assert abs(model.learner().predict("new") - before) < 0.25


class RightRate(LogTransform):
    def forward(self, data):
        log = self.log
        residual_sums = np.bincount(log.question, log.correct - 0.5, log.num_questions)
        data["question"].rate = torch.tensor(4 * residual_sums)
        return data


def test_cross_fitting_hides_label_from_its_prediction():
    """Each question is answered once, so an attribute made from all answers would be the label."""
    labels = np.random.default_rng(0).integers(0, 2, 3000)
    table = {"student": np.arange(3000) // 20, "question": np.arange(3000), "correct": labels}
    log = kt.read_log(pd.DataFrame(table))
    embedding = kt.GNN(transform=RightRate(), difficulty=False)
    model = create_model(embedding, validation=0, max_epochs=4, lr=0.02).fit(log)
    assert model.history_[-1]["loss"] > 0.6
    rates = pd.DataFrame({"question": np.arange(3000), "rate": labels})
    leaked = kt.read_log(pd.DataFrame(table), questions=rates)
    assert model.set_params(embedding__transform=[]).fit(leaked).history_[-1]["loss"] < 0.2


def test_user_edges_predict_unanswered_questions():
    """Unanswered questions are as hard as their chapter, which only the user's graph tells."""
    rng = np.random.default_rng(0)
    question = rng.integers(0, 200, 6000)
    correct = rng.random(6000) < np.where(question % 2, 0.9, 0.1)
    table = {"student": np.arange(6000) // 30, "question": question, "correct": correct}
    frame = pd.DataFrame(table)
    log = kt.read_log(frame[question < 150], questions=pd.DataFrame({"question": range(200)}))
    graph = log.graph.clone()
    graph["chapter"].num_nodes = 2
    chapter = torch.tensor([int(name) % 2 for name in graph["question"].ids])
    graph["chapter", "has", "question"].edge_index = torch.stack([chapter, torch.arange(200)])
    test_log = kt.read_log(frame[question >= 150], cohort="later")
    model = create_model(kt.GNN(), lr=0.02, max_epochs=4)
    assert kt.evaluate(model.fit(log.with_graph(graph)), test_log).auc > 0.85
    assert kt.evaluate(model.fit(log), test_log).auc < 0.6


@pytest.mark.parametrize("neighbours", [None, [50]])
@pytest.mark.parametrize("transform", [[], ToUndirected()])
def test_new_question_matches_known_question_with_same_edges(parts, neighbours, transform):
    train = parts[0]
    embedding = kt.GNN(build_hgt, transform, dim=8, neighbours=neighbours, difficulty=False)
    model = create_model(embedding).fit(train)
    known = train.to_frame().drop_duplicates("question").head(12)
    copies = known[["question", "skills", "question_type"]].assign(question=known["question"] + "'")
    learner = model.add_questions(copies).learner()
    expected = learner.predict(known["question"])
    np.testing.assert_allclose(learner.predict(copies["question"]), expected, atol=1e-6)
    assert expected.std() > 0.002


def test_attribute_transform_reaches_network(parts):
    def double_features(graph):
        graph["question"].x = 2 * graph["question"].x
        return graph

    def halve_features(graph):
        graph["question"].x = graph["question"].x / 2
        return graph

    plain, *changed = (
        predict_probabilities(create_model(kt.GNN(transform=transform)).fit(parts[0]), parts[1])
        for transform in ([], double_features, [double_features, halve_features])
    )
    assert np.abs(plain - changed[0]).max() > 1e-3
    np.testing.assert_allclose(plain, changed[1], atol=1e-6)


def test_edge_weights_reach_module_that_accepts_them(parts, capsys):
    class Weighted(kt.nn.RelationalGNN):
        def forward(self, x_dict, edge_index_dict, edge_weight_dict):
            edge_type = ("question", "next", "question")
            assert len(edge_weight_dict[edge_type]) == edge_index_dict[edge_type].shape[1]
            weights.update(edge_weight_dict[edge_type].tolist())
            return super().forward(x_dict, edge_index_dict)

    weights = set()
    graph = parts[0].graph.clone()
    edges = graph["question", "next", "question"]
    edges.edge_index, edges.edge_weight = torch.tensor([[0, 1], [1, 2]]), torch.tensor([2.0, 5.0])
    log = parts[0].with_graph(graph)
    create_model(kt.GNN(Weighted, neighbours=[2])).fit(log)
    assert weights == {2, 5}
    assert "not read" not in capsys.readouterr().err
    create_model(kt.GNN(difficulty=False)).fit(log)
    assert capsys.readouterr().err.count("does not read 'edge_weight'") == 1


def test_pretraining_clusters_questions_by_skill(log):
    vectors = kt.GNN(transform=[], dim=16).fit(log).embeddings().to_numpy()
    tags = log.catalog.build_tag_matrix().toarray()
    has_common_skill = tags @ tags.T > 0
    assert (
        ((vectors @ vectors.T > 0) == has_common_skill).mean()
        > 0.9
        > 1.1 * (1 - has_common_skill.mean())
    )


def test_pretrained_vectors_change_only_with_finetune(parts, monkeypatch):
    monkeypatch.setattr("graphkt.embeddings.gnn.pretraining._STEPS", 10)

    def fit_vectors(**settings):
        return create_model(kt.GNN(pretrain=True), **settings).fit(parts[0]).embeddings().to_numpy()

    start = fit_vectors(lr=0, finetune=True)
    np.testing.assert_allclose(fit_vectors(), start, atol=1e-5)
    assert np.abs(fit_vectors(finetune=True) - start).max() > 0.01


def test_module_without_question_vectors_is_rejected(parts):
    class Bare(kt.nn.RelationalGNN):
        def forward(self, x_dict, edge_index_dict):
            return x_dict["question"]

    with pytest.raises(kt.SettingError, match="dict whose 'question'"):
        create_model(kt.GNN(Bare)).fit(parts[0])
    for module in (Sage(4), Sage, ToUndirected()):
        with pytest.raises(kt.ArgumentError, match="class or function"):
            create_model(kt.GNN(module)).fit(parts[0])


def test_compare_cache_is_invalidated_by_changed_module(log, tmp_path):
    class Net(kt.nn.RelationalGNN):
        scale = 1

        def forward(self, x_dict, edge_index_dict):
            return {"question": self.scale * super().forward(x_dict, edge_index_dict)["question"]}

    def score():
        models = {"gnn": create_model(kt.GNN(Net), max_epochs=1)}
        return kt.compare(models, log, seeds=1, cache=tmp_path).runs["auc"].item()

    first = score()
    Net.scale = 5
    assert score() != first


def create_random_graph(seed):
    rng = np.random.default_rng(seed)
    sizes = {"question": 30, "skill": 8}
    types = [("skill", "a", "question"), ("question", "b", "question"), ("question", "c", "skill")]
    edges = {
        edge_type: {
            "edge_index": np.stack([rng.integers(sizes[k], size=60) for k in edge_type[::2]])
        }
        for edge_type in types
    }
    features = {
        node_type: rng.normal(size=(size, 4)).astype(np.float32)
        for node_type, size in sizes.items()
    }
    return ArrayGraph.from_features(features, edges).sort_edges_by_target(seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("disjoint", [False, True])
def test_sample_of_all_neighbours_matches_full_graph(seed, disjoint):
    graph = create_random_graph(seed)
    network = kt.nn.RelationalGNN((list(graph.features), list(graph.edges)), 4, layers=2)

    def run(subgraph):
        x = {
            node_type: torch.tensor(graph.features[node_type][nodes])
            for node_type, nodes in subgraph.nodes.items()
        }
        edges = {
            t: torch.tensor(arrays["edge_index"]).long() for t, arrays in subgraph.edges.items()
        }
        return network(x, edges)["question"]

    roots = np.array([9, 2, 17])
    subgraph = sample_neighbours(
        graph, {"question": roots}, [99, 99], np.random.default_rng(0), disjoint
    )
    torch.testing.assert_close(run(subgraph)[:3], run(select_all_nodes(graph))[roots])


def test_sample_neighbours_is_uniform():
    edge_type = ("question", "a", "skill")
    edges = {edge_type: {"edge_index": np.stack([np.arange(10), np.zeros(10, int)])}}
    features = {"question": np.ones((10, 1)), "skill": np.ones((1, 1))}
    graph = ArrayGraph.from_features(features, edges).sort_edges_by_target(0)
    rng = np.random.default_rng(0)
    drawn = [
        sample_neighbours(graph, {"skill": np.array([0])}, [3], rng).nodes["question"]
        for _ in range(1000)
    ]
    assert {len(nodes) for nodes in drawn} == {3}
    np.testing.assert_allclose(np.bincount(np.concatenate(drawn)) / 1000, 0.3, atol=0.05)


def test_relational_gnn_matches_rgcn_conv_with_residual():
    graph = create_random_graph(0)
    edge_type = ("question", "b", "question")
    x = torch.tensor(graph.features["question"])
    index = torch.tensor(graph.edges[edge_type]["edge_index"]).long()
    network = kt.nn.RelationalGNN((["question"], [edge_type]), 4)
    reference = pyg.RGCNConv(4, 4, num_relations=1)
    layer = network.layers[0]
    weights = {"weight": layer.neighbours[0].weight.T[None], "root": layer.own[0].weight.T}
    reference.load_state_dict(weights | {"bias": layer.own[0].bias})
    expected = x + reference(x, index, torch.zeros(60, dtype=torch.long)).relu()
    torch.testing.assert_close(network({"question": x}, {edge_type: index})["question"], expected)


def test_gnn_explainer_masks_edges_of_relational_gnn():
    """The target question's 2-hop neighbourhood gets nonzero masks, and all other edges get 0."""

    class QuestionScorer(torch.nn.Module):
        def __init__(self, metadata):
            super().__init__()
            self.gnn = kt.nn.RelationalGNN(metadata, 16, layers=2)

        def forward(self, x_dict, edge_index_dict):
            return self.gnn(x_dict, edge_index_dict)["question"].sum(1)

    torch.manual_seed(0)
    tags = torch.tensor([[0, 1, 2, 3], [0, 0, 1, 1]])
    edge_index_dict = {TESTS: tags, TESTED_BY: tags.flip(0)}
    x_dict = {"question": torch.randn(4, 16), "skill": torch.randn(2, 16)}
    network = QuestionScorer((list(x_dict), list(edge_index_dict)))
    expected = network(x_dict, edge_index_dict)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(network, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
    explanation = explainer(x_dict, edge_index_dict, index=0)
    assert (explanation[TESTED_BY].edge_mask > 0).tolist() == [True, False, False, False]
    assert (explanation[TESTS].edge_mask > 0).tolist() == [True, True, False, False]
    assert network(x_dict, edge_index_dict).equal(expected)


def test_nn_package_and_default_models_do_not_import_pyg(python):
    code = (
        "import sys, graphkt as kt, graphkt.nn, pandas as pd;"
        "table = {'student': [1, 1, 2, 2], 'question': [1, 2] * 2, 'correct': [0, 1, 1, 0]};"
        "log = kt.read_log(pd.DataFrame(table).assign(skills='a'));"
        "[model(max_epochs=1).fit(log).predict(log) for model in (kt.GraphKT, kt.DKT)];"
        "print('torch_geometric' in sys.modules)"
    )
    assert python("-c", code).stdout.strip() == "False"


@pytest.mark.gpu
@pytest.mark.parametrize("embedding", EMBEDDINGS)
def test_gnn_passes_model_checks_on_gpu(embedding, monkeypatch):
    monkeypatch.setattr("graphkt.embeddings.gnn.pretraining._STEPS", 20)
    settings = {"max_epochs": 3, "lr": 0.02, "dropout": 0, "device": "cuda"}
    checks.check_model(create_model(EMBEDDINGS[embedding](), **settings))
