"""The head of simpleKT and sparseKT."""

import torch
from torch import Tensor, nn

from graphkt.nn.attention import Contexts
from graphkt.nn.blocks import build_output_mlp
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.layers import lookup_embedding


class SimpleKTHead(Head):
    def __init__(
        self, question: nn.Module, blocks: nn.ModuleList, dim: int, context: int, dropout: float
    ) -> None:
        super().__init__()
        self.context = context
        self.question = question
        self.answer = nn.Embedding(2, dim)
        self.blocks = blocks
        self.out = build_output_mlp(dim, dim, dropout)

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        contexts = Contexts(batch, state, self.context)
        question, skills = batch.project(self.question).chunk(2, 1)
        answer = lookup_embedding(self.answer, batch.correct)
        interactions = contexts.add("interactions", skills + answer)
        x = question
        for layer, block in enumerate(self.blocks):
            x = block(x, contexts.add(f"keys {layer}", x), interactions)
        return self.out(torch.cat([batch.record_states(x), question], 1))[:, 0], contexts.state
