"""Complete models on a GPU. Without one, some of the tests run on a mock device."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from formulas import FORMULAS, Padded

import graphkt as kt
from graphkt.checks.context import GPU_TOLERANCE
from graphkt.embeddings import pebg
from graphkt.log.batches import Window
from graphkt.sequential.model import upload_inputs
from graphkt.training import checkpoint
from graphkt.training.networks import create_network

FIELDS = ["student", "question", "skills"]
VARIANTS = {
    "graphkt-ensemble": lambda: kt.GraphKT(members=2),
    "gnn-graphkt": lambda: kt.GraphKT(embedding=kt.GNN(dim=8)),
    "gnn-akt": lambda: kt.AKT(kt.GNN(dim=8, question_ids=True), 16),
    "vectors-rekt": lambda: kt.ReKT(kt.Vectors(create_vectors()), 16),
    "vectors-dkvmn": lambda: kt.DKVMN(kt.Vectors(create_vectors()), 40, slots=1, finetune=True),
    "field-aware": lambda: kt.DeepFM(FIELDS, 2, "probit", field_aware=True),
    "sentences": lambda: kt.DeepFM([*FIELDS, "words(question_type)"], 4),
}


def create_vectors():
    values = np.random.default_rng(0).normal(size=(40, 5))
    return pd.DataFrame(values, [f"q{index}" for index in range(40)])


@pytest.mark.parametrize(
    "operation",
    [
        lambda on_gpu: on_gpu + torch.ones(2),
        lambda on_gpu: torch.cat([on_gpu, torch.ones(2)]),
        lambda on_gpu: torch.ones(2)[on_gpu.long()],
        lambda on_gpu: torch.nn.Linear(2, 1)(on_gpu),
        lambda on_gpu: torch.nn.Linear(2, 1).to(on_gpu.device)(torch.ones(2)),
        lambda on_gpu: on_gpu.exp().numpy(),
        lambda on_gpu: np.asarray(on_gpu),
    ],
)
def test_mixed_devices_raise(gpu, operation):
    with pytest.raises((RuntimeError, TypeError), match=r"cuda|cpu"):
        operation(torch.ones(2, device="cuda"))


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMULAS)
def test_head_on_gpu_equals_cpu_formulas_in_values_and_gradients(gpu, log, name):
    log = log.take(np.arange(6))
    model = kt.models.create(name, max_epochs=1, validation=0, device="cuda").fit(log)
    gpu_network, cpu_network = (
        create_network(model._build_network, 0, device).eval() for device in ("cuda", "cpu")
    )
    generator = torch.Generator().manual_seed(0)
    for weight in cpu_network.parameters():  # many are initialized to 0
        weight.data += 0.03 * torch.randn(weight.shape, generator=generator)
    gpu_network.load_state_dict(cpu_network.state_dict())

    items = log.catalog.items
    inputs = upload_inputs(
        log, model._build_row_inputs(log, items, None, False), torch.device("cuda")
    )
    units = gpu_network.encoder.get_unit_indices(items)
    boundaries = log.offsets[:-1] + np.diff(log.offsets) * np.arange(3)[:, None] // 2
    actual, state = torch.zeros(len(log)), None
    for starts, stops in pairwise(boundaries):
        window = Window(0, np.arange(len(starts)), starts, stops, continues=True)
        rows, logits, state = inputs.run(
            gpu_network.head, items, units, gpu_network.encoder, window, state
        )
        assert logits.is_cuda
        actual[rows] = logits[:, 0].cpu()
    data = Padded(model, log)
    expected = FORMULAS[name](model, cpu_network, data)[0][data.real]

    def compute_gradient(logits, network):
        gradients = torch.autograd.grad(logits.sin().sum(), list(network.parameters()))
        return torch.cat([tensor.cpu().flatten() for tensor in gradients])

    torch.testing.assert_close(actual.sigmoid(), expected.sigmoid(), atol=GPU_TOLERANCE, rtol=0)
    actual_gradient, expected_gradient = (
        compute_gradient(actual, gpu_network),
        compute_gradient(expected, cpu_network),
    )
    assert (actual_gradient - expected_gradient).norm() < 0.01 * expected_gradient.norm()


def assert_same_on_cpu(model, log, directory):
    """Assert that `model` predicts the same on the CPU: in a batch, and as a saved learner."""
    model.save(directory / "model")
    on_cpu = kt.load(directory / "model", "cpu")
    np.testing.assert_allclose(
        model.probabilities(log), on_cpu.probabilities(log), atol=GPU_TOLERANCE
    )
    learner = model.learner(history=log.take(np.arange(1)))
    learner.save(directory / "learner")
    predictions = []
    for candidate in (learner, on_cpu.load_learner(directory / "learner")):
        candidate.observe("q1", True)
        predictions.append(candidate.predict(["q1", "q2"]))
    np.testing.assert_allclose(*predictions, atol=GPU_TOLERANCE)


@pytest.mark.slow
def test_pretrained_model_on_gpu_equals_cpu_after_partial_fit(gpu, parts, tmp_path):
    model = kt.GraphKT.pretrained(parts[0].catalog).set_params(max_epochs=1)
    assert model._runner.device.type == "cuda"
    assert_same_on_cpu(model, parts[1], tmp_path)
    for part in parts[0].split(0.5):
        assert_same_on_cpu(model.partial_fit(part), parts[1], tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("name", VARIANTS)
def test_variant_fits_on_gpu_and_adds_new_questions(parts, tmp_path, name):
    first, second = (part.to_frame() for part in parts[0].split(0.5))
    model = VARIANTS[name]().set_params(max_epochs=2, device="cuda")
    model.fit(kt.read_log(first[first["question"] != "q1"]))
    assert_same_on_cpu(model, parts[1], tmp_path)
    assert_same_on_cpu(model.partial_fit(kt.read_log(second)), parts[1], tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dkt", "dkvmn"])
def test_gpu_fit_resumes_from_checkpoint(parts, tmp_path, monkeypatch, name):
    model = kt.models.create(name, max_epochs=3, device="cuda")
    expected = model.fit(parts[0]).probabilities(parts[1])
    save_stage = checkpoint.Checkpoint.save_stage

    def save_and_interrupt(*arguments):
        save_stage(*arguments)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(checkpoint.Checkpoint, "save_stage", save_and_interrupt)
        model.fit(parts[0], checkpoint=tmp_path / "c")
    actual = model.fit(parts[0], checkpoint=tmp_path / "c").probabilities(parts[1])
    np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize("name", ["pebg-dkt", "deepfm", "ktm"])
def test_cpu_model_trains_no_stage_on_gpu(gpu, log, capsys, monkeypatch, name):
    monkeypatch.setattr(pebg, "_MIN_STEPS", dict.fromkeys(pebg._MIN_STEPS, 1))
    model = kt.models.create(name, device="cpu")
    fast_params = {"features": ["question", "pebg"], "max_epochs": 1}
    model.set_params(**{key: fast_params[key] for key in fast_params.keys() & model.get_params()})
    model.fit(log.take(np.arange(6)))
    stderr = capsys.readouterr().err
    assert "PEBG: training on cpu" in stderr and "cuda" not in stderr
