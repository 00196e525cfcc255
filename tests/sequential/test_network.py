"""`get_module`, `iter_batches`, `compute_states` and `get_graph_module`."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.explain import Explainer, GNNExplainer

import graphkt as kt

pytestmark = pytest.mark.slow

HEADS = "graphkt dkt dkt-plus dkvmn deep-irt sakt akt simplekt saint-plus qikt rekt gikt gkt"


@pytest.fixture(scope="module")
def split():
    """A split by time, so that the test log has history rows; it also has a new question."""
    frame = kt.datasets.Simulated(students=14, questions=15, skills=4, answers=14).log.to_frame()
    frame.loc[frame.groupby("student").tail(1).index[:3], "question"] = "new"
    frame.loc[frame["question"] == "new", "skills"] = "skill0"
    train, test = kt.read_log(frame).split(0.3, by="time")
    assert test.history.any()
    return kt.read_log(train.to_frame()), test


def fit_briefly(model, log):
    return model.set_params(dim=8, max_epochs=1, validation=0, device="cpu").fit(log)


def run_module(model, log, batch_size=60):
    module, logits = model.get_module(), torch.full((len(log),), torch.nan)
    for batch in model.iter_batches(log, batch_size):
        logits[batch.rows] = module(batch)
        assert batch.correct.tolist() == log.to_frame()["correct"].iloc[batch.rows].tolist()
    return logits.detach()


@pytest.mark.parametrize("name", HEADS.split())
def test_module_gives_the_predictions_and_states_precede_the_answer(name, split):
    train, test = split
    model = kt.models.create(name, **({"members": 2} if name == "graphkt" else {}))
    model = fit_briefly(model, train)
    expected = model.predict(test)["probability"]
    np.testing.assert_allclose(run_module(model, test).sigmoid(), expected, atol=1e-5)

    frame = test.to_frame()
    flipped = frame.assign(correct=frame["correct"] ^ (np.arange(len(frame)) == 1))
    states, changed = (model.compute_states(kt.read_log(f)) for f in (frame, flipped))
    assert states.shape[0] == len(frame)
    assert states.shape[1] % 8 == 0
    changed_rows = np.flatnonzero((states != changed).any(1))
    assert changed_rows[0] == 2
    assert set(frame["student"].iloc[changed_rows]) == {frame["student"].iloc[0]}


def test_dkt_states_reproduce_its_logits(split):
    train, test = split
    model = fit_briefly(kt.DKT("question"), train)
    head, predictions = model.get_module().head, model.predict(test)
    is_known = (predictions["question"] != "new").to_numpy()
    vectors = torch.tensor(model.embeddings().loc[predictions["question"][is_known]].to_numpy())
    states = torch.from_numpy(model.compute_states(test)[is_known])
    logits = (states * head.query(vectors)).sum(1) + head.easiness(vectors)[:, 0]
    expected = predictions["probability"][is_known]
    np.testing.assert_allclose(logits.detach().sigmoid(), expected, atol=1e-6)


def test_module_is_a_trainable_copy_in_evaluation_mode(split):
    train, test = split
    model = fit_briefly(kt.DKT(), train)
    before, module = model.probabilities(test), model.get_module()
    assert not any(part.training for part in module.modules())
    module(next(model.iter_batches(test))).sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())
    for parameter in module.parameters():
        parameter.data.zero_()
    assert np.array_equal(model.probabilities(test), before)
    assert run_module(model, test).any()


def test_deepfm_module_gives_the_predictions(split):
    train, test = split
    model = kt.DeepFM(max_epochs=1, device="cpu").fit(train)
    module = model.get_module()
    logits = torch.cat([module(batch) for batch in model.iter_batches(test, 20)]).detach()
    np.testing.assert_allclose(logits.sigmoid(), model.predict(test)["probability"], atol=1e-6)


def test_head_that_records_no_state_gets_advice(split):
    class BiasHead(kt.nn.Head):
        def trace(self, batch, state):
            return batch.questions[:, 0], {}

    class Bias(kt.SequenceModel):
        def build_head(self, question_dim):
            return BiasHead()

    model = fit_briefly(Bias(), split[0])
    with pytest.raises(kt.SettingError, match=r"BiasHead\.trace must call batch\.record_states"):
        model.compute_states(split[1])
    with pytest.raises(kt.SettingError, match="needs a GNN"):
        model.get_graph_module(split[1])


@pytest.mark.parametrize("settings", [{}, {"neighbours": [2, 2]}, {"pretrain": True}], ids=str)
def test_pyg_explainer_marks_only_edges_that_reach_the_prediction(settings, split):
    train, test = split
    model = fit_briefly(kt.DKT(kt.GNN(dim=8, **settings)), train)
    module, graph = model.get_graph_module(test)
    logits = module(graph.x_dict, graph.edge_index_dict).detach()
    np.testing.assert_allclose(logits.sigmoid(), model.predict(test)["probability"], atol=1e-5)

    answer = {"student": ["s"], "question": ["q3"], "correct": [1]}
    module, graph = model.get_graph_module(kt.read_log(pd.DataFrame(answer)))
    config = {"mode": "binary_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(module, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
    masks = explainer(graph.x_dict, graph.edge_index_dict, index=0).edge_mask_dict
    assert ("question", "co_practised", "question") in masks
    for edge_type, mask in masks.items():
        is_direct = graph[edge_type].edge_index[1] == graph["question"].ids.index("q3")
        if "neighbours" in settings:
            assert mask.any()
        else:
            assert torch.equal(mask > 0, is_direct)
