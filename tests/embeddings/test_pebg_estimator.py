from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import graphkt as kt


def create_weekly_log(week_index, **attributes):
    questions = pd.DataFrame({"question": [f"{week_index}-{i}" for i in range(4)], "skills": "a"})
    students = pd.DataFrame({"student": [f"{week_index}-{i}" for i in range(3)]})
    answers = students.merge(questions[["question"]], how="cross").assign(correct=[0, 1] * 6)
    return kt.read_log(answers, questions=questions.assign(**attributes))


@pytest.fixture
def weeks():
    first = create_weekly_log(1, question_type=list("xxyy"), grade=[1, 2, 3, 4])
    return first, create_weekly_log(2, question_type=list("zzyy"), grade=[50, 60, 70, 80])


def test_partial_fit_keeps_attribute_encoding(weeks, tmp_path):
    kt.PEBG(lr=0, max_epochs=1).fit(weeks[0]).save(tmp_path / "pebg")
    pebg = kt.load(tmp_path / "pebg")
    before = pebg.embeddings()
    after = pebg.partial_fit(weeks[1]).embeddings()
    assert len(after) == 8
    np.testing.assert_allclose(after.loc[before.index], before, atol=1e-6)


def test_format_1_pebg_gets_question_type_encoder(weeks):
    pebg = kt.load(Path(__file__).parents[1] / "fixtures/format-1/alone.pebg")
    catalog = pebg.catalog_
    np.testing.assert_equal(pebg.encoder_.transform(catalog), catalog.encoder.transform(catalog))
    shape = pebg.weights_["attribute.weight"].shape
    assert pebg.partial_fit(weeks[1]).weights_["attribute.weight"].shape == shape


def test_fit_reads_user_implicit_edges_and_features(log):
    def fit_pebg(graph):
        return kt.PEBG(difficulty="raw", max_epochs=3).fit(log.with_graph(graph))

    plain = fit_pebg(log.graph_before_steps()).embeddings_
    graph = kt.transforms.AddImplicitEdges()(log.graph_before_steps())
    np.testing.assert_allclose(fit_pebg(graph).embeddings_, plain, atol=1e-6)
    truncated = kt.transforms.AddImplicitEdges(top_k=1)(log.graph_before_steps())
    assert np.abs(fit_pebg(truncated).embeddings_ - plain).max() > 1e-3
    graph["question"].x = torch.rand(log.num_questions, 11)
    assert fit_pebg(graph).weights_["attribute.weight"].shape[1] == 1 + 11
