"""The head of SAINT+."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.nn.attention import Attention, Contexts
from graphkt.nn.blocks import stack_blocks
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.layers import gather_rows, lookup_embedding

LAG_EDGES = 60 * np.r_[0:6, 10:1441:10]  # 0 to 5 minutes, then tens of minutes up to a day
_POSITION_STD = 0.3


class SAINTPlusHead(Head):
    def __init__(
        self, question: nn.Module, dim: int, layers: int, heads: int, context: int, dropout: float
    ) -> None:
        build_blocks = partial(stack_blocks, layers, partial(Attention, dim, heads, itself=True))
        super().__init__()
        self.context = context
        self.question = question
        self.position = nn.Parameter(_POSITION_STD * torch.randn(context, dim))
        self.answer = nn.Embedding(2, dim)
        # Initialized to 0, so that a time that is absent from training has no effect.
        self.elapsed = nn.Parameter(torch.zeros(dim))
        self.lag = nn.Parameter(torch.zeros(len(LAG_EDGES) + 1, dim))
        self.start = nn.Parameter(torch.zeros(dim))
        self.encoder = build_blocks(dim, dropout)
        self.decoder = build_blocks(0, dropout)
        self.cross = build_blocks(dim, dropout)
        self.out = nn.Linear(dim, 1)

    def initial_state(self) -> HeadState:
        return {"response": self.start}

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        contexts = Contexts(batch, state, self.context)
        position = self.position.index_select(0, batch.positions % self.context)
        x = batch.project(self.question) + position
        for layer, block in enumerate(self.encoder):
            x = block(x, contexts.add(f"questions {layer}", x))
        encoded = contexts.add("encoded", x)

        _, elapsed, lag = batch.answers.unbind(1)
        responses = lookup_embedding(self.answer, batch.correct) + elapsed[:, None] * self.elapsed
        responses = responses + self.lag.index_select(0, lag.long())
        previous, last = _average_previous_step(responses, batch, state["response"])
        y = previous + position
        for layer, block in enumerate(self.decoder):
            y = block(y, contexts.add(f"responses {layer}", y))
            y = self.cross[layer](y, encoded)
        return self.out(batch.record_states(y))[:, 0], contexts.state | {"response": last}


def _average_previous_step(rows: Tensor, batch: Batch, initial: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of `rows` over the step before each row's, and over each sequence's last
    step."""
    offsets, horizon, owners = batch.sequences.get_layout(rows.device)
    sums = torch.zeros_like(rows).index_add(0, horizon, rows)  # at each step's first row
    step_sizes = torch.zeros_like(horizon).index_add(0, horizon, torch.ones_like(horizon))
    table = torch.cat([initial, sums / step_sizes.clamp(min=1)[:, None]])
    # The index in the table of the step that ends before each row.
    ending_at = nn.functional.pad(len(initial) + horizon, (1, 0))

    def gather_previous_mean(stops: Tensor, owners: Tensor) -> Tensor:
        return gather_rows(table, torch.where(stops == offsets[owners], owners, ending_at[stops]))

    last = gather_previous_mean(offsets[1:], torch.arange(len(initial), device=rows.device))
    return gather_previous_mean(horizon, owners), last
