"""The head of Deep Knowledge Tracing."""

import torch
from torch import Tensor, nn

from graphkt.arguments import Count, Share, checked
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.heads.interaction import Interaction
from graphkt.nn.kernels.lstm import lstm_scan
from graphkt.nn.layers import Dropout, gather_rows
from graphkt.utils import ragged


def create_recurrent_weights(dim: int) -> nn.Parameter:
    """Return recurrent weights for `lstm_scan`, initialized as those of `nn.LSTM`."""
    return nn.Parameter(torch.empty(dim, 4 * dim).uniform_(-(dim**-0.5), dim**-0.5))


def get_initial_hidden(batch: Batch, memory: Tensor) -> Tensor:
    """Return each row's hidden state in a `query_only` batch: its sequence's initial one."""
    owners = ragged.compute_list_indices(batch.sequences.offsets)
    return gather_rows(memory[:, : memory.shape[1] // 2], owners)


class DKTHead(Head):
    """Deep Knowledge Tracing (Piech et al. 2015): an LSTM over past interactions.

    Only the output for the queried question is computed. It is ⟨h, We⟩ + b(e), as in DKT, or with
    `hidden_layer` an MLP of the state h and the question e.
    """

    @checked
    def __init__(
        self, question_dim: Count, dim: Count, dropout: Share = 0.0, hidden_layer: bool = False
    ) -> None:
        super().__init__()
        self.gates = Interaction(question_dim, 4 * dim)
        self.recurrent = create_recurrent_weights(dim)
        self.dropout = Dropout(dropout)
        self.query = nn.Linear(question_dim, dim)
        self.easiness = nn.Linear(question_dim, 1)
        self.mix = nn.Linear(dim, dim) if hidden_layer else None
        self.out = nn.Linear(dim, 1) if hidden_layer else None

    def initial_state(self) -> HeadState:
        return {"memory": self.recurrent.new_zeros(2 * len(self.recurrent))}

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        hidden, memory = self._compute_states(batch, state)
        batch.record_states(hidden)
        return self._compute_logits(self.dropout(hidden), batch), {"memory": memory}

    def _compute_states(self, batch: Batch, state: HeadState) -> tuple[Tensor, Tensor]:
        if batch.query_only:
            return get_initial_hidden(batch, state["memory"]), state["memory"]
        gates, gate_index = self.gates.tabulate(batch.table, batch.answers, batch.index)
        return lstm_scan(gates, self.recurrent, batch.sequences, state["memory"], gate_index)

    def _compute_logits(self, hidden: Tensor, batch: Batch) -> Tensor:
        query, easiness = batch.project(self.query), batch.project(self.easiness)[:, 0]
        if self.mix is None or self.out is None:
            return (hidden * query).sum(1) + easiness
        logits: Tensor = self.out((self.mix(hidden) + query).relu())[:, 0]
        return logits + easiness
