"""The attention models against padded transcriptions of their formulas."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from formulas import FORMULAS, Padded

import graphkt as kt
from graphkt.log.batches import Window
from graphkt.sequential.model import upload_inputs
from graphkt.training.networks import create_network

pytestmark = pytest.mark.slow

LENGTHS = [14, 3, 9]
DIM, HEADS, CONTEXT, TOP = 8, 2, 6, 3


@pytest.fixture(scope="module")
def log():
    rng, rows = np.random.default_rng(0), sum(LENGTHS)
    question = rng.integers(7, size=rows)
    frame = {
        "student": np.repeat(["a", "b", "c"], LENGTHS),
        "question": question,
        "skills": np.array(["x", "y", "x;y", "z", "x", "y;z", "z"])[question],
        "correct": rng.integers(2, size=rows),
        "timestamp": 1.7e9 + np.cumsum(rng.choice([20, 130, 700, 200_000], rows)),
        "response_time": rng.choice([3.0, 40.0, 900.0], rows),
    }
    return kt.read_log(pd.DataFrame(frame))


@pytest.mark.parametrize("windows", [1, 3])
@pytest.mark.parametrize("name", ["akt", "simplekt", "sparsekt", "sakt", "saint-plus"])
def test_attention_model_matches_formula_values_and_gradients(log, name, windows):
    settings = {"dim": DIM, "layers": 2, "heads": HEADS, "context": CONTEXT, "device": "cpu"}
    settings |= {"top_k": TOP} if name == "sparsekt" else {}
    model = kt.models.create(name, **settings, max_epochs=1, validation=0).fit(log)
    network = create_network(model._build_network, 0, "cpu").eval()
    torch.manual_seed(0)
    for weight in network.parameters():  # many start at 0
        weight.data += 0.3 * torch.randn_like(weight)
    encoder, head, items = network.encoder, network.head, log.catalog.items

    inputs = upload_inputs(
        log, model._build_row_inputs(log, items, None, False), torch.device("cpu")
    )
    bounds = log.offsets[:-1] + np.array(LENGTHS) * np.arange(windows + 1)[:, None] // windows
    actual, state = torch.zeros(len(log)), None
    for starts, stops in pairwise(bounds):
        window = Window(0, np.arange(len(starts)), starts, stops, continues=True)
        rows, logits, state = inputs.run(
            head, items, encoder.get_unit_indices(items), encoder, window, state
        )
        actual[rows] = logits[:, 0]

    data = Padded(model, log)
    expected = FORMULAS[name](model, network, data)[0][data.real]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    weights = list(network.parameters())
    gradients = (torch.autograd.grad(y.sin().sum(), weights) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_saint_plus_reads_the_times_of_earlier_answers_only(log):
    model = kt.SAINTPlus(dim=DIM, max_epochs=3, validation=0).fit(log)
    frame = log.to_frame().head(LENGTHS[0])
    before = model.probabilities(kt.read_log(frame))
    for column, change in (("timestamp", 3600), ("response_time", 100)):
        changed = frame.assign(timestamp=log.times[: len(frame)])
        changed.loc[5:, column] += change
        after = model.probabilities(kt.read_log(changed))
        np.testing.assert_array_equal(after[:6], before[:6])
        assert (after[6:] != before[6:]).any()


def test_saint_plus_reads_every_answer_of_a_step(log):
    model = kt.SAINTPlus(dim=DIM, max_epochs=1, validation=0).fit(log)
    frame = log.to_frame(["student", "question", "skills"]).head(3).assign(step=[0, 0, 1])
    answers = ([0, 0, 0], [1, 0, 0], [1, 1, 0])
    last = [model.probabilities(kt.read_log(frame.assign(correct=r)))[2] for r in answers]
    assert len(set(last)) == 3


def test_akt_penalty_shrinks_difficulties(log):
    def measure_mean_difficulty(penalty):
        model = kt.AKT(dim=DIM, penalty=penalty, max_epochs=20, validation=0).fit(log)
        return np.abs(model.weights_["encoder.question.weight"]).mean()

    assert measure_mean_difficulty(100) < measure_mean_difficulty(0) / 2


@pytest.mark.parametrize("cls", [kt.AKT, kt.SimpleKT, kt.SparseKT, kt.SAINTPlus])
def test_attention_model_trains_and_loads_with_custom_embedding(log, cls, tmp_path):
    model = cls("question", DIM, max_epochs=30, lr=0.02, validation=0).fit(log)
    model.save(tmp_path / "model")
    probabilities = model.probabilities(log)
    np.testing.assert_array_equal(kt.load(tmp_path / "model").probabilities(log), probabilities)
    assert probabilities[log.correct == 1].mean() > probabilities[log.correct == 0].mean() + 0.1
