"""The head of ReKT."""

from typing import get_args

import torch
from torch import Tensor, nn

from graphkt.nn.chain_states import ChainType, open_chains
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.kernels.rekt_scan import scan_rekt
from graphkt.nn.layers import Dropout, gather_rows
from graphkt.nn.question_ids import QuestionTable, SkillTable
from graphkt.nn.sequences import upload

# The lower bound of each bucket of gaps. A first visit has its own bucket, before these.
_GAP_BOUNDS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_CHAIN_TYPES = get_args(ChainType)
_INITIAL_STD = 0.3


class _States(nn.Module):
    """The states of one `chain_type`, stored for each pair of student and key that has occurred."""

    gap_bounds: Tensor

    def __init__(self, chain_type: ChainType, dim: int) -> None:
        super().__init__()
        self.chain_type = chain_type
        self.register_buffer("gap_bounds", torch.tensor(_GAP_BOUNDS), persistent=False)
        self.first = nn.Parameter(_INITIAL_STD * torch.randn(1, dim))
        self.gate = nn.Linear(dim, dim)
        self.update = nn.Linear(dim, dim)
        # At random weights, some gates grow with their state, which then diverges.
        self.recurrent = nn.Parameter(torch.zeros(2, dim, dim))

    def forward(
        self, batch: Batch, x: Tensor, gaps: Tensor, state: HeadState
    ) -> tuple[Tensor, HeadState]:
        """Return each row's s̃, and the states after the rows have written `x`."""
        chains = open_chains(self.chain_type, batch, state, self.first)
        gap_buckets = torch.bucketize(upload(chains.gaps, x.device), self.gap_bounds, right=True)
        gates = gather_rows(self.gate(gaps), gap_buckets)
        updates = self.update(gather_rows(x, chains.rows))
        decayed, final = scan_rekt(gates, updates, self.recurrent, chains.sizes, chains.start)
        read = gather_rows(decayed, chains.reads)
        return batch.ids.mean(read) if self.chain_type == "skill" else read, chains.store(final)


class ReKTHead(Head):
    has_state_by_sequence = False  # it has a row for each visited question and skill

    def __init__(
        self, question_dim: int, dim: int, question_count: int, skill_count: int, dropout: float
    ) -> None:
        super().__init__()
        self.question = nn.Identity() if question_dim == dim else nn.Linear(question_dim, dim)
        self.skills = SkillTable(skill_count, 2 * dim)  # E and D
        self.difficulty = QuestionTable(question_count, 1)
        self.answers = nn.Parameter(_INITIAL_STD * torch.randn(2, dim))
        self.gaps = nn.Parameter(_INITIAL_STD * torch.randn(1 + len(_GAP_BOUNDS), dim))
        self.states = nn.ModuleList(_States(chain_type, dim) for chain_type in _CHAIN_TYPES)
        self.dropout = Dropout(dropout)
        self.mix = nn.Linear((len(_CHAIN_TYPES) + 1) * dim, dim)
        self.out = nn.Linear(dim, 1)

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        ids = batch.ids
        skill, variation = ids.mean(self.skills(ids)).chunk(2, 1)
        e = batch.project(self.question) + skill + self.difficulty(ids) * variation
        x = self.dropout(e + gather_rows(self.answers, batch.correct))

        reads = []
        next_state: HeadState = {}
        for states in self.states:
            read, chain_state = states(batch, x, self.gaps, state)
            reads.append(batch.record_states(read))
            next_state |= chain_state
        hidden = self.mix(self.dropout(torch.cat([*reads, e], 1))).relu_()
        return self.out(self.dropout(hidden))[:, 0], next_state
