"""Static batches and captured steps, on a mock CUDA device or a real one."""

import dataclasses
import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from mock_gpu import MockGraphs
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score
from torch.utils._python_dispatch import TorchDispatchMode

import graphkt as kt
from graphkt.embeddings import pebg
from graphkt.nn import sampling, tags
from graphkt.sequential import static_batches, training
from graphkt.training import cuda_graphs, trainer
from graphkt.training.capture_audit import StepAudit
from graphkt.training.captured_steps import CapturedSteps
from graphkt.training.scoring import DeviceScorer

pytestmark = pytest.mark.slow

HEADS = [name for name in kt.models.MODELS if isinstance(kt.models.create(name), kt.SequenceModel)]
# Embeddings have their own tests below, and GKT is never captured.
HEADS = [name for name in HEADS if not name.startswith(("pebg", "gnn", "dkvmn-q", "gkt"))]
SMALL_PARAMS = {
    "dim": 16,
    "context": 12,
    "slots": 5,
    "batch_size": 128,
    "max_epochs": 2,
    "dropout": 0,
}
SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@pytest.fixture(scope="module")
def ragged_log():
    """Histories of 1 to 75 answers, steps of several, and questions with 0 to 3 of 6 skills."""
    rng = np.random.default_rng(0)
    lengths = np.r_[75, 70, 40, rng.integers(1, 25, 21)]
    questions = rng.integers(200, size=lengths.sum())
    answers = {
        "student": np.arange(len(lengths)).repeat(lengths),
        "question": questions,
        "correct": (rng.random(len(questions)) < 0.3 + questions / 400).astype(int),
        "step": np.cumsum(rng.random(len(questions)) < 0.7),
        "skills": [";".join(f"s{(q + k) % 6}" for k in range(q % 4)) for q in questions],
    }
    return kt.read_log(pd.DataFrame(answers))


def create_small_model(name):
    model = kt.models.create(name)
    model.set_params(**{key: SMALL_PARAMS[key] for key in SMALL_PARAMS.keys() & model.get_params()})
    return model.set_params(device="cuda")


def assert_captured_fit_equals_eager(model, log, capsys, monkeypatch):
    """Assert that both fits of `model` agree up to rounding, with sampling disabled."""
    monkeypatch.setattr(pebg, "_MIN_STEPS", dict.fromkeys(pebg._MIN_STEPS, 1))
    with sampling.disable_sampling():
        captured = clone(model).fit(log)
        assert "eagerly" not in capsys.readouterr().err
        monkeypatch.setattr(CapturedSteps, "find_capture_failure", lambda *_: "of this test")
        eager = clone(model).fit(log)
        assert "eagerly" in capsys.readouterr().err
    actual, expected = (pd.DataFrame(fitted.history_) for fitted in (captured, eager))
    np.testing.assert_allclose(actual["loss"], expected["loss"], rtol=2e-3)
    if "score" in expected:
        np.testing.assert_allclose(actual["score"], expected["score"], atol=0.01)
    if isinstance(model, kt.Model):
        differences = np.abs(captured.probabilities(log) - eager.probabilities(log))
        # GIKT's recap is a hard selection, which slightly different weights change in a few rows.
        assert np.quantile(differences, 0.98 if isinstance(model, kt.GIKT) else 1) < 5e-3


@pytest.mark.parametrize("name", [*HEADS, "deepfm"])
def test_captured_fit_equals_eager_fit(gpu, ragged_log, capsys, monkeypatch, name):
    model = create_small_model(name)
    if "weight_decay" in model.get_params():  # an eager step skips the weights that it did not use
        model.set_params(weight_decay=0, lr=0.001)
    assert_captured_fit_equals_eager(model, ragged_log, capsys, monkeypatch)


def create_dkt(embedding="skill", **changes):
    class Scheduled(kt.DKT):
        def configure(self, schedule):
            return dataclasses.replace(schedule, **changes)

    cls = Scheduled if changes else kt.DKT
    return cls(embedding, 16, batch_size=128, max_epochs=2, dropout=0, device="cuda")


HALVING_SCHEDULER = functools.partial(torch.optim.lr_scheduler.StepLR, step_size=3, gamma=0.5)
VARIANTS = {
    "pebg": lambda _: kt.PEBG(batch_size=64, dropout=0, device="cuda"),
    "gnn": lambda _: create_dkt(kt.GNN(dim=8)),
    "gnn-pretrained": lambda _: create_dkt(kt.GNN(dim=8, pretrain=True)),
    "gnn-folds": lambda log: create_dkt(kt.GNN(None, kt.transforms.AddStudentNodes(log), dim=8)),
    "members": lambda _: kt.GraphKT(members=2, max_epochs=2, batch_size=128, dropout=0),
    "field-aware": lambda _: kt.DeepFM(["question", "skills"], 2, field_aware=True, max_epochs=2),
    "schedule": lambda _: create_dkt(warmup=1, anneal=True, clip=0.05, lr=0.02),
    "optimizer": lambda _: create_dkt(
        optimizer=torch.optim.SGD, scheduler=HALVING_SCHEDULER, lr=0.5
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_captured_variant_equals_eager_fit(gpu, ragged_log, capsys, monkeypatch, name):
    monkeypatch.setattr("graphkt.embeddings.gnn.pretraining._STEPS", 4)
    monkeypatch.setattr(tags, "MAX_SKILLS_PER_BATCH", 4)
    assert_captured_fit_equals_eager(VARIANTS[name](ragged_log), ragged_log, capsys, monkeypatch)


@pytest.mark.parametrize("is_memory_low", [False, True])
def test_blocks_stay_on_device_unless_memory_is_low(
    gpu, ragged_log, capsys, monkeypatch, is_memory_low
):
    monkeypatch.setattr(training, "_TRAINING_BLOCK", 150)
    for cls in (cuda_graphs.CudaGraphs, MockGraphs):
        monkeypatch.setattr(cls, "is_memory_low", lambda _: is_memory_low)
    model = create_dkt().set_params(max_epochs=3, validation=0)
    loads, compute_targets = [], training._compute_targets
    with monkeypatch.context() as patch:
        patch.setattr(
            training, "_compute_targets", lambda *x: loads.append(1) or compute_targets(*x)
        )
        clone(model).fit(ragged_log)
    block_count = len(list(ragged_log.iter_blocks(150)))
    assert block_count == 4
    assert len(loads) > 2 * block_count if is_memory_low else len(loads) == block_count
    assert_captured_fit_equals_eager(model, ragged_log, capsys, monkeypatch)


def test_capacity_grows_when_a_window_exceeds_it(gpu, ragged_log, capsys, monkeypatch):
    capacities = set()

    def record_without_margin(capacity):
        capacities.add(capacity)
        return capacity

    monkeypatch.setattr(static_batches.Capacity, "add_margin", record_without_margin)
    model = create_small_model("sakt").set_params(max_epochs=4, validation=0, lr=0.001)
    assert_captured_fit_equals_eager(model, ragged_log, capsys, monkeypatch)
    assert len(capacities) > 1


class OperatorLog(TorchDispatchMode):
    """Records operators below autograd, so also those of the backward pass and the optimizer."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        values = torch.utils._pytree.tree_leaves([args, kwargs])
        tensors = [value for value in values if torch.is_tensor(value)]
        is_gather = operator is torch.ops.aten.index.Tensor and all(
            index.dtype != torch.bool for index in tensors[1:]
        )
        assert is_gather or not SYNCHRONIZING_TAGS & set(operator.tags), operator
        assert operator is not torch.ops.aten.lift_fresh.default, "a tensor came from the host"
        scalars = [repr(value) for value in values if isinstance(value, int | float)]
        self.operators.append((operator, [tensor.shape for tensor in tensors], scalars))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("name", [*HEADS, "deepfm"])
def test_step_has_the_same_operators_for_any_batch(gpu, ragged_log, monkeypatch, name):
    class FinishedError(Exception):
        pass

    def record_steps(run, *_):
        steps, logs = run.captured, []
        for batch in itertools.islice(run.task.static.iter_batches(rng, steps.graphs), 4):
            with steps.graphs.use_generator(), OperatorLog() as log:
                steps._compute_step(*batch)
            logs.append(log.operators)
        raise FinishedError(logs)

    rng = np.random.default_rng(0)
    monkeypatch.setattr(trainer, "_train_epochs", record_steps)
    with pytest.raises(FinishedError) as exception_info:
        create_small_model(name).set_params(dropout=0.2).fit(ragged_log)
    first, *others = exception_info.value.args[0]
    assert len(first) > 50 and len(others) >= 2
    assert all(other == first for other in others)


class GRUHead(kt.nn.Head):
    """Its `penalty(self, batch, hidden)` is added to the loss."""

    def __init__(self, question_dim, penalty):
        super().__init__()
        self.interaction = kt.nn.Interaction(question_dim, 8)
        self.cell = torch.nn.GRUCell(8, 8)
        self.query = torch.nn.Linear(question_dim, 8)
        self.penalty, self.term, self.calls = penalty, 0.0, 0
        self.register_buffer("steps", torch.zeros(()))

    def initial_state(self):
        return {"hidden": self.query.bias.new_zeros(8)}

    def trace(self, batch, state):
        hidden, last_hidden = kt.nn.scan(
            self.cell, self.interaction(batch), batch.sequences, state["hidden"]
        )
        if batch.targets is not None:
            self.term = self.penalty(self, batch, hidden)
        return (hidden * self.query(batch.questions)).sum(1), {"hidden": last_hidden}

    def extra_loss(self):
        return self.term


def create_user_model(penalty):
    class GRU(kt.SequenceModel):
        def build_head(self, question_dim):
            return GRUHead(question_dim, penalty)

    return GRU(dim=8, batch_size=128, max_epochs=2, device="cuda")


def test_user_head_on_tensors_is_captured(gpu, ragged_log, capsys, monkeypatch):
    def penalize_late_rows(head, batch, hidden):
        head.steps += 1
        offsets, horizon, owners = batch.sequences.get_layout(hidden.device)
        is_late = batch.row_mask & (horizon > offsets[owners]) & (batch.positions > 3)
        return head.steps / 4 * (hidden.square().sum(1) * is_late).sum() / batch.row_mask.sum()

    model = create_user_model(penalize_late_rows)
    assert_captured_fit_equals_eager(model, ragged_log, capsys, monkeypatch)


def count_calls(head, *_):
    head.calls += 1
    return head.query.bias.sum() if head.calls > 6 else 0.0


def replace_buffer(head, *_):
    head.steps = head.steps + 1
    return head.steps * head.query.bias.square().sum()


def replace_data(head, *_):
    head.query.weight.data = 0.9 * head.query.weight.data
    return 0.0


STEP_COUNTER = itertools.count()
UNCAPTURABLE_PENALTIES = {
    "batch.sequences": lambda _, batch, hidden: 0.0 * len(batch.sequences.lengths),
    "batch.ids": lambda _, batch, hidden: 0.0 * len(batch.ids.keys),
    "calls item": lambda _, batch, hidden: 0.0 * hidden.sum().item(),
    "with a mask": lambda _, batch, hidden: 0 * hidden[batch.row_mask].sum(),
    "on the host": lambda _, batch, hidden: 0 * torch.ones(2).to(hidden.device).sum(),
    "another result": lambda _, batch, hidden: 0.1 * (hidden + 1).square().sum() / 128,
    "differ between steps": lambda _, batch, hidden: hidden.sum() * 1e-12 * next(STEP_COUNTER),
    "GRUHead.calls": count_calls,
    "replaces a tensor": replace_buffer,
    "update it in place": replace_data,
}


@pytest.mark.parametrize("reason", UNCAPTURABLE_PENALTIES)
def test_user_head_that_cannot_be_captured_trains_eagerly(
    gpu, ragged_log, capsys, monkeypatch, reason
):
    model = create_user_model(UNCAPTURABLE_PENALTIES[reason])
    actual = clone(model).fit(ragged_log).probabilities(ragged_log)
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "eagerly" in line)
    assert reason in line
    monkeypatch.setattr(GRUHead, "is_capturable", False)
    expected = clone(model).fit(ragged_log).probabilities(ragged_log)
    assert "GRUHead.is_capturable is False" in capsys.readouterr().err
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("fault", ["host arrays", "other logits"])
def test_head_that_differs_in_evaluation_is_validated_eagerly(
    gpu, ragged_log, capsys, monkeypatch, fault
):
    def trace_with_fault(head, batch, state, trace=GRUHead.trace):
        logits, next_state = trace(head, batch, state)
        if not head.training and fault == "host arrays":
            assert batch.sequences.lengths.sum() == len(logits)
        return logits if head.training or batch.row_mask.all() else -logits, next_state

    model = create_user_model(lambda *_: 0.0)
    expected = clone(model).fit(ragged_log).history_
    monkeypatch.setattr(GRUHead, "trace", trace_with_fault)
    actual = model.fit(ragged_log).history_
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "eagerly" in line)
    assert line.startswith("GRU: validation runs eagerly")
    assert [e["score"] for e in actual] == pytest.approx([e["score"] for e in expected], abs=0.01)


def test_replay_runs_no_python_but_reads_the_new_plan(gpu):
    calls, device = [], torch.device("cuda", 0)

    def scale_plan(plan):
        calls.append(1)
        return plan * len(calls)

    with cuda_graphs.open_graphs(device) as graphs:
        plans = torch.arange(1.0, 5.0, device=device)
        results = [graphs.run(scale_plan, plan=plan).item() for plan in plans]
    assert results == [1, 4, 6, 8]


def test_audit_ignores_the_addresses_that_a_kernel_launch_reads(gpu):
    audits = []
    for tensor in torch.ones(2, 3, device="cuda"):
        with StepAudit() as audit:
            assert tensor.data_ptr()
        audits.append(audit.operations)
    assert audits[0] == audits[1]


@pytest.mark.gpu(hardware=True)
def test_failed_capture_leaves_the_device_usable(ragged_log, capsys):
    def synchronize_inside_operator(_, batch, hidden):
        return 0 * torch.linalg.inv(torch.eye(2, device=hidden.device)).sum()

    create_user_model(synchronize_inside_operator).fit(ragged_log)
    assert "eagerly" in capsys.readouterr().err
    torch.cuda.empty_cache()
    assert torch.rand(3, device="cuda").sum() > 0
    create_dkt().set_params(dropout=0.2).fit(ragged_log)
    assert "eagerly" not in capsys.readouterr().err


def test_incorrect_replay_falls_back_to_eager_steps(gpu, ragged_log, capsys, monkeypatch):
    for cls in (cuda_graphs.CudaGraphs, MockGraphs):

        def replay_with_doubled_loss(graphs, capture, replay=cls._replay):
            result = replay(graphs, capture)
            return result._replace(loss=2 * result.loss)

        monkeypatch.setattr(cls, "_replay", replay_with_doubled_loss)
    create_dkt().fit(ragged_log)
    assert "its replay differs from the same step run eagerly" in capsys.readouterr().err


def test_captured_fit_is_seeded_and_preserves_global_random_state(gpu, ragged_log):
    def fit_and_predict(seed):
        model = create_dkt().set_params(dropout=0.5, lr=0.02, validation=0, seed=seed)
        return model.fit(ragged_log).probabilities(ragged_log)

    torch.manual_seed(3)
    expected = torch.rand(3, device="cuda").cpu()
    torch.manual_seed(3)
    first, second, other = map(fit_and_predict, (0, 0, 1))
    assert torch.rand(3, device="cuda").cpu().equal(expected)
    assert np.abs(first - second).max() < 1e-3 < np.abs(first - other).max()


def test_device_scorer_equals_scikit_learn(gpu):
    rng = np.random.default_rng(0)
    correct, is_scored = rng.integers(2, size=500), rng.random(500) < 0.8
    probability = rng.integers(1, 20, 500).astype(np.float32) / 20  # with ties
    on_device = torch.from_numpy(probability).to("cuda")
    expected = roc_auc_score(correct[is_scored], probability[is_scored])
    actual = DeviceScorer(correct, is_scored, on_device.device).score(on_device)
    assert actual == ("AUC", pytest.approx(expected))
    expected = -log_loss(correct[correct == 1], probability[correct == 1], labels=[0, 1])
    actual = DeviceScorer(correct, correct == 1, on_device.device).score(on_device)
    assert actual == ("log likelihood", pytest.approx(expected))


@pytest.mark.parametrize("name", ["dkt", "deepfm"])
@pytest.mark.parametrize(("device", "expected"), [(None, "cpu"), ("cuda", "cuda")])
def test_learner_runs_on_cpu_unless_device_is_set(gpu, ragged_log, name, device, expected):
    model = create_small_model(name).set_params(max_epochs=1, device=device).fit(ragged_log)
    devices = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda _, inputs, output: (
            devices.add(output.device.type) if torch.is_tensor(output) else None
        )
    ):
        model.learner().predict(ragged_log.catalog.questions.names[:2])
        assert devices == {expected}
        model.probabilities(ragged_log)
        assert "cuda" in devices
