"""The head of SAKT."""

from torch import Tensor, nn

from graphkt.nn.attention import Contexts
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.heads.interaction import Interaction


class SAKTHead(Head):
    def __init__(self, question_dim: int, dim: int, context: int, blocks: nn.ModuleList) -> None:
        super().__init__()
        self.context = context
        self.query = nn.Linear(question_dim, dim)
        self.interaction = Interaction(question_dim, dim)
        self.blocks = blocks
        self.out = nn.Linear(dim, 1)

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        contexts = Contexts(batch, state, self.context)
        interactions = contexts.add("memory", self.interaction(batch))
        hidden = batch.project(self.query)
        for block in self.blocks:
            hidden = block(hidden, interactions)
        return self.out(batch.record_states(hidden))[:, 0], contexts.state
