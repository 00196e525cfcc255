"""The head of Attentive Knowledge Tracing."""

from functools import partial

import torch
from torch import Tensor, nn

from graphkt.nn.attention import Attention, Contexts
from graphkt.nn.blocks import build_output_mlp, stack_blocks
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.layers import lookup_embedding


class AKTHead(Head):
    def __init__(
        self, question: nn.Module, dim: int, layers: int, heads: int, context: int, dropout: float
    ) -> None:
        def build_blocks(itself: bool, hidden: int) -> nn.ModuleList:
            build_attention = partial(Attention, dim, heads, tied=True, itself=itself, decay=True)
            return stack_blocks(layers, build_attention, hidden, dropout)

        super().__init__()
        self.context = context
        self.question = question
        self.answer = nn.Embedding(2, 2 * dim)  # g and f
        self.knowledge_encoder = build_blocks(itself=True, hidden=2 * dim)
        self.question_encoder = build_blocks(itself=True, hidden=0)
        self.retriever = build_blocks(itself=False, hidden=2 * dim)
        self.out = build_output_mlp(dim, 2 * dim, dropout)

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        contexts = Contexts(batch, state, self.context)
        question, difficulty = batch.project(self.question).tensor_split([-1], 1)
        answer, variation = lookup_embedding(self.answer, batch.correct).chunk(2, 1)
        y = question + answer + difficulty * variation
        for layer, block in enumerate(self.knowledge_encoder):
            y = block(y, contexts.add(f"interactions {layer}", y))
        knowledge = contexts.add("knowledge", y)
        x = question
        for layer, block in enumerate(self.question_encoder):
            x = block(x, contexts.add(f"questions {layer}", x))
            x = self.retriever[layer](x, contexts.add(f"keys {layer}", x), knowledge)
        return self.out(torch.cat([batch.record_states(x), question], 1))[:, 0], contexts.state
