"""The head of QIKT."""

from typing import Literal

import torch
from torch import Tensor, nn

from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.heads.dkt import create_recurrent_weights
from graphkt.nn.heads.interaction import Interaction
from graphkt.nn.kernels.lstm import lstm_scan
from graphkt.nn.layers import Dropout, gather_rows
from graphkt.nn.question_ids import QuestionIds, QuestionTable, SkillTable

Combination = Literal["irt", "mean"]
_MIN_PROBABILITY = 1e-12


class QIKTHead(Head):
    def __init__(
        self,
        question_dim: int,
        dim: int,
        question_count: int,
        skill_count: int,
        *,
        layers: int,
        combine: Combination,
        part_loss: float,
        dropout: float,
    ) -> None:
        super().__init__()
        self.combine = combine
        self.part_loss = part_loss
        self.penalty: Tensor | float = 0.0
        self.skills = SkillTable(skill_count, dim)
        self.gates = nn.ModuleList(Interaction(n, 4 * dim) for n in (question_dim + dim, dim))
        self.recurrent = nn.ParameterList(create_recurrent_weights(dim) for _ in self.gates)
        joint_dim = question_dim + 2 * dim
        self.alpha, self.beta, self.zeta = (
            _build_hidden_layers(width, layers, dropout) for width in (dim, dim, joint_dim)
        )
        # An output's weights, and then its bias.
        self.alpha_out = QuestionTable(question_count, dim + 1)
        self.beta_out = SkillTable(skill_count, dim + 1, std=1 / dim)
        self.zeta_out = SkillTable(skill_count, joint_dim + 1, std=1 / joint_dim)

    def initial_state(self) -> HeadState:
        weight = self.skills.weight
        return {"memory": weight.new_zeros(len(self.gates), 2 * weight.shape[1])}

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        ids = batch.ids
        skills = ids.mean(self.skills(ids))
        question = torch.cat([batch.questions, skills], 1)
        question_hidden, question_memory = self._run_lstm(0, question, batch, state)
        skill_hidden, skill_memory = self._run_lstm(1, skills, batch, state)

        alpha = _compute_probabilities(self.alpha(question_hidden), self.alpha_out(ids))
        beta = _compute_skill_probabilities(self.beta(skill_hidden), self.beta_out, ids)
        joint_hidden = self.zeta(torch.cat([question, skill_hidden], 1))
        zeta = _compute_skill_probabilities(joint_hidden, self.zeta_out, ids)
        probabilities = torch.stack([alpha, beta, zeta], 1)
        part_logits = _to_logit(probabilities)
        if batch.targets is not None:
            weight = self.part_loss * part_logits.shape[1]
            self.penalty = weight * batch.targets.log_loss(part_logits)
        logits = part_logits.sum(1) if self.combine == "irt" else _to_logit(probabilities.mean(1))
        return logits, {"memory": torch.stack([question_memory, skill_memory], 1)}

    def extra_loss(self) -> Tensor | float:
        return self.penalty

    def _run_lstm(
        self, index: int, inputs: Tensor, batch: Batch, state: HeadState
    ) -> tuple[Tensor, Tensor]:
        gates, gate_index = self.gates[index].tabulate(inputs, batch.answers, None)  # type: ignore[operator]
        start = state["memory"][:, index]
        hidden, memory = lstm_scan(gates, self.recurrent[index], batch.sequences, start, gate_index)
        return batch.record_states(hidden), memory


def _build_hidden_layers(width: int, layers: int, dropout: float) -> nn.Module:
    pairs = [(nn.Linear(width, width), nn.ReLU(inplace=True)) for _ in range(layers)]
    return nn.Sequential(*(module for pair in pairs for module in pair), Dropout(dropout))


def _compute_probabilities(hidden: Tensor, outputs: Tensor) -> Tensor:
    """Return `[rows, 2]`: P(right) and P(wrong), since 1 - p loses precision near p = 1."""
    weight, bias = outputs.split([hidden.shape[1], 1], 1)
    logits = (hidden * weight).sum(1, keepdim=True) + bias
    return torch.cat([logits, -logits], 1).sigmoid()


def _compute_skill_probabilities(hidden: Tensor, outputs: SkillTable, ids: QuestionIds) -> Tensor:
    return ids.mean(_compute_probabilities(gather_rows(hidden, ids.tag_rows), outputs(ids)))


def _to_logit(probabilities: Tensor) -> Tensor:
    right, wrong = probabilities.clamp(min=_MIN_PROBABILITY).log().unbind(-1)
    return right - wrong
