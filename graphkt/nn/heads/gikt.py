"""The head of Graph-based Interaction Knowledge Tracing."""

import torch
from torch import Tensor, nn

from graphkt.nn.attention import Context
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.heads.dkt import create_recurrent_weights
from graphkt.nn.kernels.lstm import lstm_scan
from graphkt.nn.layers import Dropout, gather_rows, lookup_embedding
from graphkt.nn.sequences import Sequences

# The recap is a hard choice, which a rounding error could flip in one batch and not in another.
# So it compares integers up to this magnitude, whose products float32 sums exactly for any
# width up to 1,024.
_KEY_LEVELS = 128
_COSINE_LEVELS = 2**20


class GIKTHead(Head):
    """Two LSTMs, a recap of similar interactions, and attention over pairs; see `kt.GIKT`.

    A question's vector has `dim` values in [-1, 1] for itself, then `dim` for each skill slot.
    """

    def __init__(self, dim: int, recap: int, bound: float, context: int, dropout: float) -> None:
        super().__init__()
        self.dim = dim
        self.recap = recap
        self.bound = bound
        self.context = context
        lower_dim = 2 * dim
        self.question = nn.Linear(dim, dim)
        self.answer = nn.Embedding(2, dim)
        self.interaction = nn.Linear(2 * dim, dim)
        self.lower_gates = nn.Linear(dim, 4 * lower_dim)
        self.lower_recurrent = create_recurrent_weights(lower_dim)
        self.upper_gates = nn.Linear(lower_dim, 4 * dim)
        self.upper_recurrent = create_recurrent_weights(dim)
        self.upper_start = nn.Parameter(torch.zeros(2 * dim))
        self.left_score = nn.Linear(dim, 1)
        self.right_score = nn.Linear(dim, 1, bias=False)
        self.dropout = Dropout(dropout)

    def initial_state(self) -> HeadState:
        return {
            "lower": self.upper_start.new_zeros(2 * len(self.lower_recurrent)),
            "upper": self.upper_start,
            "memory": self.upper_start.new_zeros(self.context, 2 * self.dim),
        }

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        question_vectors, skills = batch.table.tensor_split([self.dim], 1)
        transformed = self.question(question_vectors).relu()
        right_sets = torch.cat([transformed, skills], 1).unflatten(1, (-1, self.dim))
        right = gather_rows(right_sets, batch.index)
        answers = lookup_embedding(self.answer, batch.correct)
        interactions = self.interaction(torch.cat([right[:, 0], answers], 1))

        outputs, lower = self._run_lower_lstm(interactions, batch.sequences, state["lower"])
        gates = self.upper_gates(self.dropout(outputs))
        hidden, upper = lstm_scan(gates, self.upper_recurrent, batch.sequences, state["upper"])
        batch.record_states(hidden)

        keys = gather_rows((question_vectors.detach() * _KEY_LEVELS).round(), batch.index)
        context = Context(batch, torch.cat([keys, interactions], 1), state["memory"])
        left = self.dropout(torch.cat([hidden[:, None], self._select_recap(keys, context)], 1))

        scores = (self.left_score(left) + self.right_score(right).mT).tanh()
        logits = (scores.flatten(1).softmax(1) * (left @ right.mT).flatten(1)).sum(1)
        return logits, {"lower": lower, "upper": upper, "memory": context.memory}

    def _run_lower_lstm(
        self, interactions: Tensor, sequences: Sequences, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the output after each row, which the upper LSTM reads, and the final state."""
        gates = self.lower_gates(interactions)
        hidden, final_state = lstm_scan(gates, self.lower_recurrent, sequences.split_steps(), state)
        offsets, _, owners = sequences.get_layout(gates.device)
        next_rows = torch.arange(1, len(owners) + 1, device=gates.device)
        is_last = next_rows == offsets[owners + 1]
        outputs = torch.cat([hidden, final_state[:, : hidden.shape[1]]])
        output_index = torch.where(is_last, len(owners) + owners, next_rows)
        return gather_rows(outputs, output_index), final_state

    def _select_recap(self, keys: Tensor, context: Context) -> Tensor:
        """Return `[rows, recap, dim]`: the interactions with the most similar questions, or
        zeros."""
        context_keys, interactions = context.keys.split(self.dim, 2)
        sequence_count, length = interactions.shape[:2]
        cosine = _compute_cosines(context.pad(keys), context_keys.detach())
        is_candidate = context.visible & (cosine > self.bound)
        # Among equally similar questions, the latest comes first. No candidate ranks below 1.
        rank = ((cosine * _COSINE_LEVELS).long() + 1) * self.context - context.distance
        top_ranks, indices = (rank * is_candidate).topk(min(self.recap, length))
        indices = indices + length * torch.arange(sequence_count, device=keys.device)[:, None, None]
        selected = nn.functional.embedding(context.unpad(indices), interactions.flatten(0, 1))
        selected = selected * (context.unpad(top_ranks) > 0)[:, :, None]
        return nn.functional.pad(selected, (0, 0, 0, self.recap - selected.shape[1]))


def _compute_cosines(rows: Tensor, columns: Tensor) -> Tensor:
    """Return the cosines between integer vectors; 0 where one is all zeros."""
    squares = rows.square().sum(2)[:, :, None] * columns.square().sum(2)[:, None]
    return rows @ columns.mT / squares.sqrt().clamp(min=1)
