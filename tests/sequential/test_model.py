"""The extension points of `SequenceModel`: a user's head, embedding and schedule."""

import dataclasses
import functools

import numpy as np
import pytest
import torch

import graphkt as kt
from graphkt.training.checkpoint import Checkpoint
from graphkt.training.task import Task
from graphkt.training.trainer import train


class TableEmbedding(kt.QuestionEmbedding):
    def build(self, graph, dim):
        return torch.nn.Embedding(graph["question"].num_nodes, 5)


class PositionHead(kt.nn.Head):
    """Its logit encodes the row's position and time."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def trace(self, batch, state):
        return 0 * self.weight + batch.positions / 1000 + (batch.times % 7).float() / 10, {}

    def extra_loss(self):
        return (self.weight - 1) ** 2


class PositionModel(kt.SequenceModel):
    def build_head(self, question_dim):
        return PositionHead()


def test_head_receives_positions_and_times_and_extra_loss_is_trained():
    log = kt.datasets.Simulated(students=3, answers=700).log  # longer than a window
    model = PositionModel(max_epochs=5, lr=0.1, validation=0, device="cpu").fit(log)
    expected = torch.tensor(log.position / 1000 + log.times % 7 / 10).sigmoid()
    np.testing.assert_allclose(model.probabilities(log), expected, atol=1e-6)
    assert model.weights_["head.weight"] == pytest.approx(1, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "embedding"),
    [
        (kt.DKT, kt.PEBG(max_epochs=9)),
        (kt.DKT, TableEmbedding()),
        (kt.DKVMN, "skill"),
        (kt.SAKT, "question"),
    ],
    ids=["dkt-pebg", "dkt-table", "dkvmn-skill", "sakt-question"],
)
def test_embedding_and_head_combination_trains_and_loads(parts, tmp_path, head, embedding):
    model = head(embedding, 16, max_epochs=8, lr=0.01).fit(parts[0])
    model.save(tmp_path / "m")
    assert (
        kt.evaluate(kt.load(tmp_path / "m"), parts[1]).auc
        == kt.evaluate(model, parts[1]).auc
        > 0.58
    )


class RecordingEmbedding(TableEmbedding):
    def learn(self, fit):
        self.students_ = list(fit.log.students)

    def impute_vectors(self, items, by_skills):
        return np.full_like(by_skills, 9)


def test_embedding_excludes_validation_answers_and_imputes_new_questions(parts):
    frame = parts[0].to_frame()
    train_part = kt.read_log(
        frame[frame["question"] != "q1"], questions=frame[["question", "skills"]]
    )
    model = kt.DKT(RecordingEmbedding(), max_epochs=1).fit(train_part, parts[1])
    assert set(model.embedding_.students_) == set(parts[0].students)
    assert (model.embeddings() == 9).all(axis=1).loc[
        lambda is_imputed: is_imputed
    ].index.tolist() == ["q1"]
    assert not model.can_update
    assert kt.DKT(TableEmbedding()).can_update


def run_descent(schedule, checkpoint=None):
    """Minimize 10w with two steps per epoch, and return the weight w after each step."""
    network, trajectory = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(network.weight)

    def compute_loss(network, _):
        trajectory.append(network.weight.item())
        return 10 * network.weight.sum()

    task = Task("line", lambda *_: range(2), compute_loss, 2)
    train(network, task, dataclasses.replace(schedule, average=0), Checkpoint(checkpoint))
    return [*trajectory[1:], network.weight.item()]


SGD = kt.Schedule(max_epochs=2, lr=0.1, seed=0, optimizer=torch.optim.SGD)
HALVING = functools.partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)


@pytest.mark.parametrize(
    ("changes", "steps"),
    [
        ({}, [1, 1, 1, 1]),
        ({"clip": 2.0}, [0.2] * 4),
        ({"warmup": 2}, [0.25, 0.5, 0.75, 1]),
        ({"scheduler": HALVING, "warmup": 1}, [0.5, 0.5, 0.25, 0.125]),
        ({"optimizer": None, "scheduler": HALVING}, [0.1, 0.05, 0.025, 0.0125]),
        ({"optimizer": None, "warmup": 1}, [0.05, 0.1, 0.1, 0.1]),
    ],
)
def test_schedule_options_give_expected_steps(changes, steps):
    actual = run_descent(dataclasses.replace(SGD, **changes))
    np.testing.assert_allclose(actual, -np.cumsum(steps), rtol=1e-5)


def test_checkpoint_restores_custom_optimizer_and_scheduler(tmp_path):
    momentum = functools.partial(torch.optim.SGD, momentum=0.9)
    schedule = dataclasses.replace(SGD, max_epochs=3, optimizer=momentum, scheduler=HALVING)
    run_descent(dataclasses.replace(schedule, max_epochs=1), tmp_path / "c")
    assert run_descent(schedule, tmp_path / "c") == run_descent(schedule)[2:]


def test_head_forward_rejects_missing_state_key(monkeypatch):
    monkeypatch.setattr(PositionHead, "initial_state", lambda self: {"recent": torch.zeros(2)})
    with pytest.raises(
        kt.SettingError, match=r"PositionHead\.trace must return the state's 'recent'"
    ):
        PositionHead()(torch.zeros(1, 2), torch.zeros(1, 1), kt.nn.Sequences.from_lengths([1]))
