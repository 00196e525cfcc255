"""The recurrent heads against their formulas, on padded histories."""

import numpy as np
import pandas as pd
import pytest
import torch
from formulas import FORMULAS, Padded

import graphkt as kt
from graphkt.nn.heads import dkt_plus
from graphkt.nn.heads.base import Targets
from graphkt.nn.kernels.rekt_scan import scan_rekt
from graphkt.nn.question_ids import QuestionIds

DIM = 6
SKILLS = ["a", "a", "b", "a;b", "c;d", "a;b;c", "d", ""]
LENGTHS = [23, 1, 9]
ROWS = sum(LENGTHS)


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    questions = rng.permutation(np.arange(ROWS) % len(SKILLS))
    steps = np.cumsum(rng.random(ROWS) < 0.7)
    questions[6], steps[5:7] = questions[5], steps[6]  # a question twice in one step
    columns = {
        "student": np.repeat(["s0", "s1", "s2"], LENGTHS),
        "question": [f"q{index}" for index in questions],
        "skills": np.array(SKILLS)[questions],
        "correct": rng.integers(2, size=ROWS),
        "step": steps,
    }
    return kt.read_log(pd.DataFrame(columns))


CASES = {
    "dkt": ("dkt", {}),
    "dkvmn": ("dkvmn", {"slots": 3}),
    "deep-irt": ("deep-irt", {"slots": 3}),
    "dkt-plus": ("dkt-plus", {"reconstruction": 0.3, "waviness_l1": 0.5}),
    "qikt": ("qikt", {"layers": 2, "combine": "irt", "part_loss": 0.5}),
    "qikt-mean": ("qikt", {"combine": "mean", "part_loss": 0}),
    "rekt": ("rekt", {}),
}


def create_model(case):
    name, settings = CASES[case]
    return kt.models.create(name, **settings)


def build_random_network(model, log):
    model.set_params(dim=DIM, dropout=0, max_epochs=1, validation=0, device="cpu").fit(log)
    network = model._build_network()
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.3, generator=generator)
    return network


def compute_logits_and_loss(network, log, weights):
    """Return the logits of `network` on `log`, and the loss including the head's extra term."""
    answers = torch.tensor(log.correct[:, None]).float()
    targets = Targets(answers, weights, ROWS)
    items = log.catalog.items
    units = network.encoder.get_unit_indices(items)
    logits, _ = network.head(
        network.encoder(np.arange(units.max() + 1)),
        answers,
        kt.nn.Sequences(log.offsets, log.horizon),
        index=units[log.question],
        ids=QuestionIds(items, log.question),
        targets=targets,
    )
    return logits, targets.log_loss(logits[:, None]) + network.head.extra_loss()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_recurrent_model_matches_formula_values_and_gradients(log, name):
    model = create_model(name)
    network = build_random_network(model, log)
    logits, loss = compute_logits_and_loss(network, log, torch.ones(ROWS, 1))
    data = Padded(model, log)
    expected_logits, penalty = FORMULAS[CASES[name][0]](model, network, data)
    expected = data.log_loss(expected_logits) + penalty
    torch.testing.assert_close(logits.sigmoid(), expected_logits[data.real].sigmoid())
    torch.testing.assert_close(loss, expected)
    weights = list(network.parameters())
    gradients = torch.autograd.grad(loss, weights)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, weights))
    assert all(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("name", ["dkt-plus", "qikt"])
def test_history_rows_do_not_contribute_to_loss(log, name):
    _, loss = compute_logits_and_loss(
        build_random_network(create_model(name), log), log, torch.zeros(ROWS, 1)
    )
    assert loss == 0


def test_sampled_waviness_is_unbiased(log, monkeypatch):
    network = build_random_network(kt.DKTPlus(reconstruction=0), log)

    def compute_waviness():
        compute_logits_and_loss(network, log, torch.ones(ROWS, 1))
        return network.head.extra_loss().item()

    full_waviness = compute_waviness()
    monkeypatch.setattr(dkt_plus, "_MAX_OUTPUTS", 3)
    torch.manual_seed(0)
    samples = [compute_waviness() for _ in range(100)]
    assert np.std(samples) > 0.01 * full_waviness
    assert np.mean(samples) == pytest.approx(full_waviness, rel=0.1)


@pytest.mark.parametrize(("width", "sizes"), [(5, [6, 3, 3, 1]), (70, [7, 2]), (4, [])])
def test_fused_rekt_scan_matches_torch(width, sizes):
    torch.manual_seed(0)
    sizes = np.array(sizes, np.int64)
    shapes = [(sizes.sum(), width), (sizes.sum(), width), (2, width, width), (7, width)]
    inputs = [0.3 * torch.randn(shape) for shape in shapes]
    results = []
    for dtype in (torch.float32, torch.float64):  # only float32 is fused
        gates, updates, weights, state = leaves = [x.to(dtype).requires_grad_() for x in inputs]
        decayed, last = scan_rekt(gates, updates, weights, sizes, state)
        loss = decayed.sin().sum() + last.cos().sum()
        results.append([decayed, last, *torch.autograd.grad(loss, leaves, materialize_grads=True)])
    torch.testing.assert_close(*results, check_dtype=False, atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="a row for each visit"):
        scan_rekt(gates, updates, weights, np.array([1]), state)


def test_rekt_state_is_bounded_with_saturated_gates():
    saturated = torch.full((2000, 1), 50.0)
    sizes = np.ones(len(saturated), np.int64)
    _, last = scan_rekt(saturated, saturated, torch.ones(2, 1, 1), sizes, torch.zeros(1, 1))
    assert last.item() == pytest.approx(20, abs=0.01)


def test_rekt_stores_states_only_for_visited_keys(log):
    model = kt.ReKT(dim=DIM, max_epochs=1).fit(log)
    answers = {"student": "new", "question": ["q0", "q3", "unknown"] * 400, "correct": 1}
    history = kt.read_log(pd.DataFrame(answers))
    _, state = model.trace(history, model.catalog_.index_questions(history.catalog), None)
    sizes = [
        len(state["head"][f"{chain_type}_states"])
        for chain_type in ("overall", "question", "skill")
    ]
    assert sizes == [1, 3, 3]  # the skills are a, b and none


@pytest.mark.parametrize("model", [kt.DeepIRT, kt.DKTPlus, kt.QIKT, kt.ReKT])
def test_recurrent_model_accepts_pebg_embedding(log, model):
    fitted = model(kt.PEBG(dim=5, max_epochs=1), DIM, max_epochs=1).fit(log)
    learner = fitted.learner()
    before = learner.predict("q0")
    learner.observe("q0", True)
    assert before != learner.predict("q0")


def test_rekt_head_rejects_call_without_ids(log):
    head = build_random_network(kt.ReKT(), log).head
    with pytest.raises(kt.SettingError, match="ids="):
        head(torch.zeros(1, DIM), torch.zeros(1, 1), kt.nn.Sequences.from_lengths([1]))


def test_create_accepts_paper_spellings():
    assert type(kt.models.create("DKT+")) is kt.DKTPlus
    assert type(kt.models.create("Deep-IRT")) is kt.DeepIRT
    assert type(kt.models.create("PEBG+DKT")) is kt.DKT
