"""The head of Dynamic Key-Value Memory Networks."""

import torch
from torch import Tensor, nn

from graphkt.arguments import Count, Share, checked
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.heads.interaction import Interaction
from graphkt.nn.kernels.memory import memory_scan
from graphkt.nn.layers import Dropout, gather_rows, tanh


class DKVMNHead(Head):
    """Dynamic Key-Value Memory Networks (Zhang et al. 2017).

    w = softmax(Kk); r = Σ wᵢMᵢ is read before the write; the logit is linear in
    tanh(linear[r, k]); then Mᵢ ← Mᵢ(1 - wᵢe) + wᵢa. The first M is learned.
    """

    @checked
    def __init__(self, question_dim: Count, dim: Count, slots: Count, dropout: Share = 0.0) -> None:
        super().__init__()
        self.keys = nn.Linear(question_dim, slots, bias=False)
        self.first_memory = nn.Parameter(0.1 * torch.randn(slots, dim))
        self.erase = Interaction(question_dim, dim)
        self.add = Interaction(question_dim, dim)
        self.query = nn.Linear(question_dim, dim)
        self.mix = nn.Linear(dim, dim)
        self.dropout = Dropout(dropout)
        self.out = nn.Linear(dim, 1)

    def initial_state(self) -> HeadState:
        return {"memory": self.first_memory}

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        weight = gather_rows(self.keys(batch.table).softmax(1), batch.index)
        erase, interaction_index = self.erase.tabulate(batch.table, batch.answers, batch.index)
        add, _ = self.add.tabulate(batch.table, batch.answers, batch.index)
        read, memory = memory_scan(
            weight, erase.sigmoid(), tanh(add), batch.sequences, state["memory"], interaction_index
        )
        return self._compute_logits(batch.record_states(read), batch), {"memory": memory}

    def _compute_logits(self, read: Tensor, batch: Batch) -> Tensor:
        summary = tanh(self.mix(read) + batch.project(self.query))
        logits: Tensor = self.out(self.dropout(summary))
        return logits[:, 0]
