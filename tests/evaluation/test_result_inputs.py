"""`Result.inputs`, against the columns and attributes that do affect a model's predictions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import graphkt as kt

COLUMNS = ["timestamp", "response_time", "attempts", "school"]
ATTRIBUTES = ["level", "question_type"]
SMALL = {"dim": 8, "max_epochs": 1}
MODELS = {
    "graphkt": lambda: kt.GraphKT(max_epochs=1),
    "logistic": kt.LogisticKT,
    "bkt": kt.BKT,
    "das3h": kt.DAS3H,
    "fm": lambda: kt.FM(["school", "level"], rank=0, link="logit"),
    "deepfm": lambda: kt.DeepFM(["school", "level"], max_epochs=1),
    "dkt": lambda: kt.DKT(**SMALL),
    "pebg-dkt": lambda: kt.DKT(kt.PEBG(8, max_epochs=1), **SMALL),
    "saint-plus": lambda: kt.SAINTPlus(**SMALL),
}


@cache
def build_log(changed=frozenset()):
    """A log whose columns and attributes in `changed` have other random values."""
    frame = kt.datasets.Simulated(students=40, questions=30, skills=3, answers=15).log.to_frame(
        ["student", "question", "correct", "skills"]
    )
    rates = frame.groupby("question").correct.mean()

    def draw(name, size):
        return np.random.default_rng([len(name), name in changed]).integers(1, 5, size)

    columns = {name: draw(name, len(frame)) for name in COLUMNS}
    columns["timestamp"] = 1.7e9 + np.cumsum(10 ** columns["timestamp"])
    questions = pd.DataFrame({name: draw(name, len(rates)) for name in ATTRIBUTES}, rates.index)
    return kt.read_log(frame.assign(**columns), questions=questions.reset_index())


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_inputs_name_everything_that_affects_a_prediction(name):
    train, test = build_log().split()
    model = MODELS[name]().fit(train)
    inputs = kt.evaluate(model, test).inputs
    assert inputs[:4] == ["student", "question", "correct", "skills"]
    unlisted = frozenset({*COLUMNS, *ATTRIBUTES} - set(inputs))
    other_train, other_test = build_log(unlisted).split()
    other = MODELS[name]().fit(other_train).probabilities(other_test)
    np.testing.assert_allclose(other, model.probabilities(test), atol=1e-6, err_msg=str(unlisted))


def test_default_model_names_its_outcome_columns_and_attributes():
    train, test = build_log().split()
    result = kt.evaluate(kt.LogisticKT().fit(train), test)
    assert set(result.inputs[4:]) == {*COLUMNS, *ATTRIBUTES} - {"school"}
    assert "attempts" in str(result)
    assert "level" in result.to_dict()["inputs"]


def test_read_names_the_outcome_columns_and_attributes():
    (line,) = [note for note in build_log().notes if note.startswith("columns:")]
    assert "attempts = 'attempts'" in line
    assert "'level'" in line
    assert "school" not in line


def test_inputs_name_the_edges_that_a_network_reads(log):
    train, test = log.with_graph(kt.transforms.AddImplicitEdges(top_k=2)(log.graph)).split()
    edges = "the edges ('question', 'similar', 'question')"
    assert edges in kt.evaluate(kt.DKT(kt.GNN(dim=4), **SMALL).fit(train), test).inputs
    assert edges not in kt.evaluate(kt.PFA().fit(train), test).inputs


def test_fit_does_not_claim_that_a_users_learn_ignores_edges(log, capsys):
    class Related(kt.DKT):
        def learn(self, fit):
            self.edge_count_ = fit.log.graph["skill", "related", "skill"].num_edges
            super().learn(fit)

    graph = log.graph.clone()
    graph["skill", "related", "skill"].edge_index = torch.tensor([[0, 1], [1, 2]])
    kt.DKT(**SMALL).fit(log.with_graph(graph))
    assert "does not read the edges" in capsys.readouterr().err
    assert Related(**SMALL).fit(log.with_graph(graph)).edge_count_ == 2
    assert "does not read" not in capsys.readouterr().err


def test_countdown_under_the_name_of_an_outcome_is_not_read(log):
    frame = log.to_frame(["student", "question", "correct", "skills"])
    remaining = frame.groupby(["student", "skills"]).cumcount(ascending=False)
    train, test = kt.read_log(frame.assign(attempts=remaining)).split()
    plain_train, plain_test = kt.read_log(frame).split()
    np.testing.assert_array_equal(
        kt.LogisticKT().fit(train).probabilities(test),
        kt.LogisticKT().fit(plain_train).probabilities(plain_test),
    )


def test_transform_without_labels_gets_no_outcome_column(log):
    frame = log.to_frame(["student", "question", "correct", "skills", "timestamp"])
    frame = frame.assign(
        score=frame.correct * 0.9 + 0.1,
        hint_count=1 - frame.correct,
        verdict=frame.correct.map({1: "ok", 0: "ko"}),
        school=frame.student.str[-1],
    )
    received = []

    class ListColumns(kt.transforms.LogTransform):
        uses_labels = False

        def forward(self, graph):
            received.append(set(self.log.columns))
            return graph

    embedding = kt.GNN(transform=ListColumns(), dim=4)
    for answers in (frame, frame.head(60)):
        kt.DKT(embedding, **SMALL).fit(kt.read_log(answers, correct="correct"))
        assert received.pop() == {"timestamp", "school"}


def test_column_called_attempts_does_not_replace_a_presets_count(log):
    frame = log.to_frame(["student", "question", "correct", "skills"])
    plain, with_column = kt.read_log(frame), kt.read_log(frame.assign(attempts=2 - frame.correct))
    expected = kt.AFM().fit(plain).probabilities(plain)
    np.testing.assert_array_equal(kt.AFM().fit(with_column).probabilities(with_column), expected)
