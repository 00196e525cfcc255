"""GraphKT with layers of attention along the graph."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import graphkt as kt
from graphkt.transforms import AddPrerequisites, RewireEdges

pytestmark = pytest.mark.slow

PREREQUISITES = [("s1", "s0"), ("s2", "s1"), ("s3", "s0")]
SETTINGS = {"context": 6, "max_epochs": 2, "lr": 0.03, "batch_size": 128, "device": "cpu"}


def create_answers(lengths, seed, prefix="u"):
    """Return histories with steps, times, and 0 to 2 skills. A third of the answers are to q1."""
    rng, row_count = np.random.default_rng(seed), sum(lengths)
    questions = np.where(rng.random(row_count) < 0.35, 1, rng.integers(30, size=row_count))
    steps = np.cumsum(rng.random(row_count) < 0.8)
    columns = {
        "student": [f"{prefix}{index}" for index in np.arange(len(lengths)).repeat(lengths)],
        "question": [f"q{question}" for question in questions],
        "skills": [";".join(f"s{(q + k) % 5}" for k in range(q % 3)) for q in questions],
        "correct": rng.integers(2, size=row_count),
        "step": steps,
        "timestamp": 1.7e9 + 5000 * steps,
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def train():
    return kt.read_log(create_answers([75, 70, 40, *range(1, 19)], seed=0))


@pytest.fixture(scope="module")
def model(train):
    transform = AddPrerequisites(PREREQUISITES)
    return kt.GraphKT(layers=2, members=2, transform=transform, **SETTINGS).fit(train)


def test_default_has_only_the_weights_of_the_lstm(train):
    default = kt.GraphKT(max_epochs=1, device="cpu").fit(train)
    parts = {name.split(".")[1] for name in default.weights_ if name.startswith("head.")}
    assert parts == {"members", "direct"}
    assert not {"head_graph_", "vector_questions_"} & vars(default).keys()
    with pytest.raises(kt.SettingError, match="need a fit with layers of at least 1"):
        default.get_relation_biases()


@pytest.mark.parametrize("settings", [{"relations": []}, {"transform": RewireEdges("tests")}])
def test_graph_settings_require_layers(train, settings):
    with pytest.raises(kt.SettingError, match=f"{next(iter(settings))} needs layers of at least 1"):
        kt.GraphKT(**settings).fit(train)


def test_untrained_layers_predict_as_the_pretrained_lstm(train):
    lstm, layered = (kt.GraphKT(layers=n, lr=0, max_epochs=1).fit(train) for n in (0, 2))
    np.testing.assert_allclose(layered.probabilities(train), lstm.probabilities(train), atol=1e-6)


def test_empty_relations_give_attention_without_biases(train):
    fitted = kt.GraphKT(layers=1, relations=[], **SETTINGS).fit(train)
    assert fitted.get_relation_biases().shape == (0, 4)
    assert fitted.weights_["head.attention.0.out.weight"].any()


def test_relation_biases_are_named_and_learned(model):
    biases = model.get_relation_biases()
    assert list(biases.index) == ["same_question", "shared_skill", "prerequisite_of", "requires"]
    assert biases.shape == (4, 2 * 2 * 4) and (biases != 0).all(axis=None)
    layer = model.get_module().head.attention[2]
    assert biases.loc["requires", (1, 0, 2)] == layer.biases[2, 3].item()


def test_learner_equals_batch_with_new_questions_and_stored_states(model, tmp_path):
    answers = create_answers([20, 3], seed=1, prefix="v").drop(columns="step")
    answers["question"] = answers["question"].replace({"q1": "new"})
    answers["timestamp"] = 1.7e9 + 5000 * answers.index
    expected = model.probabilities(kt.read_log(answers))
    model.save(tmp_path / "model")
    loaded = kt.load(tmp_path / "model", device="cpu")
    loaded.add_questions(pd.DataFrame({"question": ["new"], "skills": ["s1"]}))
    learner, actual = loaded.learner("v0"), []
    for row in answers[:20].itertuples():
        actual.append(np.ravel(learner.predict([row.question], timestamp=row.timestamp))[0])
        learner.observe(row.question, row.correct, timestamp=row.timestamp)
        learner.save(tmp_path / "state")
        learner = loaded.load_learner(tmp_path / "state")
    np.testing.assert_allclose(actual, expected[:20], atol=1e-5)


def test_predictions_fall_with_the_delay(model):
    learner, start = model.learner(), 1.7e9
    for index, question in enumerate(["q1", "q2", "q1", "q4"]):
        learner.observe(question, True, timestamp=start + 3600 * (index - 3))
    delays = np.geomspace(700, 1e8, 8)
    curves = np.array([learner.predict(["q1", "q2", "q5"], timestamp=start + d) for d in delays])
    assert (np.diff(curves, axis=0) <= 1e-7).all() and (curves[-1] < curves[0]).all()


def test_only_frequent_questions_get_vectors_and_partial_fit_appends(model, tmp_path):
    def list_vector_questions(fitted):
        return list(fitted.catalog_.questions[fitted.vector_questions_])

    name = "head.question_vectors.table.weight"
    assert list_vector_questions(model) == ["q1"]
    assert model.weights_[name].any(1).tolist() == [False, True]
    answers = create_answers([10] * 40, seed=2, prefix="v")
    answers["question"] = answers["question"].replace({"q1": "a_new"})
    model.save(tmp_path / "model")
    updated = kt.load(tmp_path / "model").set_params(lr=0).partial_fit(kt.read_log(answers))
    assert list_vector_questions(updated) == ["q1", "a_new"]
    np.testing.assert_allclose(updated.weights_[name][:2], model.weights_[name], atol=1e-6)
    pd.testing.assert_frame_equal(updated.get_relation_biases(), model.get_relation_biases())


def test_rewired_tags_reach_the_graph_and_new_questions_keep_theirs(train):
    def list_tags(graph):
        return {*map(tuple, graph["tests"].edge_index.T.tolist())}

    rewired = kt.GraphKT(layers=1, transform=RewireEdges("tests"), **SETTINGS).fit(train)
    tags, original = list_tags(rewired.graph_), list_tags(train.graph)
    assert len(tags) == len(original) and len(tags & original) < 0.7 * len(tags)
    assert list(rewired.get_relation_biases().index) == ["same_question", "shared_skill"]
    answer = {"student": ["v"], "question": "new", "skills": "s2", "correct": 1}
    rewired.partial_fit(kt.read_log(pd.DataFrame(answer)))
    new_tag = train.num_questions, rewired.graph_["skill"].ids.index("s2")
    assert list_tags(rewired.graph_) == tags | {new_tag}


def test_attention_finds_planted_edges_and_not_rewired_ones():
    """A student answers a question as they did its twin, which only the user's edges reveal."""
    rng, pair_count, student_count = np.random.default_rng(0), 3000, 500
    twins = rng.permutation(2 * pair_count).reshape(-1, 2)
    pairs = rng.integers(pair_count, size=(student_count, 6))
    order = rng.permuted(np.tile(np.arange(12), (student_count, 1)), axis=1)
    questions = np.take_along_axis(twins[pairs].reshape(-1, 12), order, 1)
    correct = np.take_along_axis(rng.integers(2, size=pairs.shape).repeat(2, 1), order, 1)
    students = np.arange(student_count).repeat(12)
    columns = {"student": students, "question": questions.ravel(), "correct": correct.ravel()}
    log = kt.read_log(pd.DataFrame(columns))
    graph = log.graph.clone()
    index = pd.Index(graph["question"].ids).get_indexer(twins.astype(str).ravel()).reshape(-1, 2)
    index = torch.tensor(index[(index >= 0).all(1)].T)
    graph["question", "twin", "question"].edge_index = torch.cat([index, index.flip(0)], 1)
    train, test = log.with_graph(graph).split(0.2)
    model = kt.GraphKT(layers=1, context=12, lr=0.015, batch_size=128, device="cpu")
    control = clone(model).set_params(transform=RewireEdges("twin"))
    aucs = [kt.evaluate(estimator.fit(train), test).auc for estimator in (model, control)]
    assert aucs[0] > 0.8 and aucs[1] < 0.7  # knowing each twin's answer gives 0.875
    assert model.get_relation_biases().loc["twin"].max() > 2


def test_captured_fit_equals_eager_fit_on_the_cpu(train, gpu, capsys):
    settings = SETTINGS | {"dropout": 0, "lr": 0.003, "transform": AddPrerequisites(PREREQUISITES)}
    on_cpu = kt.GraphKT(layers=2, **settings).fit(train)
    on_gpu = clone(on_cpu).set_params(device="cuda").fit(train)
    assert "eagerly" not in capsys.readouterr().err
    np.testing.assert_allclose(on_gpu.probabilities(train), on_cpu.probabilities(train), atol=1e-3)
    np.testing.assert_allclose(
        on_gpu.get_relation_biases(), on_cpu.get_relation_biases(), atol=0.01
    )
