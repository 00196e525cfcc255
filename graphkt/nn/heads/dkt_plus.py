"""The head of DKT+."""

import torch
from torch import Tensor

from graphkt.nn.heads.base import Batch, HeadState
from graphkt.nn.heads.dkt import DKTHead
from graphkt.nn.layers import gather_rows
from graphkt.nn.sampling import sample_indices
from graphkt.nn.sequences import upload

_MAX_OUTPUTS = 64  # questions on which a batch's waviness is measured


class DKTPlusHead(DKTHead):
    def __init__(
        self,
        question_dim: int,
        dim: int,
        dropout: float,
        reconstruction: float,
        l1: float,
        l2: float,
    ) -> None:
        super().__init__(question_dim, dim, dropout)
        self.reconstruction = reconstruction
        self.l1 = l1
        self.l2 = l2
        self.penalty: Tensor | float = 0.0

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        hidden, memory = self._compute_states(batch, state)
        hidden = self.dropout(batch.record_states(hidden))
        if batch.targets is not None:
            states = torch.cat([hidden, self.dropout(memory[:, : hidden.shape[1]])])
            next_index = _find_next_state_index(batch)
            reconstructed = self._compute_logits(gather_rows(states, next_index), batch)

            outputs, weights = _sample_outputs(batch)
            logits = torch.addmm(self.easiness(outputs).T, states, self.query(outputs).T)
            probabilities = logits.sigmoid()
            change = gather_rows(probabilities, next_index) - probabilities[: len(hidden)]
            waviness = (self.l1 * change.abs() + self.l2 * change.square()) @ weights

            self.penalty = self.reconstruction * batch.targets.log_loss(reconstructed[:, None])
            self.penalty += batch.targets.mean(waviness * (batch.positions > 0))
        return self._compute_logits(hidden, batch), {"memory": memory}

    def extra_loss(self) -> Tensor | float:
        return self.penalty


def _find_next_state_index(batch: Batch) -> Tensor:
    """Return the index of the state after each row's step, in [row states; final states]."""
    offsets, horizon, owners = batch.sequences.get_layout(batch.answers.device)
    step_end = torch.searchsorted(horizon, horizon, right=True)
    return torch.where(step_end < offsets[owners + 1], step_end, len(owners) + owners)


def _sample_outputs(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the vectors of a sample of the batch's questions, and their weights in a mean."""
    is_used = batch.row_mask
    if batch.index is not None:
        index = upload(batch.index, is_used.device)
        is_used = is_used.new_zeros(len(batch.table)).index_fill_(0, index, True)
    sampled = sample_indices(is_used, _MAX_OUTPUTS)
    weights = is_used[sampled].to(batch.table.dtype)
    return gather_rows(batch.table, sampled), weights / weights.sum().clamp(min=1)
