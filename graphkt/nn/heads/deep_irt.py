"""The head of Deep-IRT."""

from torch import Tensor, nn

from graphkt.nn.heads.base import Batch
from graphkt.nn.heads.dkvmn import DKVMNHead

_ABILITY_SCALE = 3.0


class DeepIRTHead(DKVMNHead):
    def __init__(self, question_dim: int, dim: int, slots: int, dropout: float) -> None:
        super().__init__(question_dim, dim, slots, dropout)
        self.difficulty = nn.Linear(question_dim, 1)

    def _compute_logits(self, read: Tensor, batch: Batch) -> Tensor:
        ability = super()._compute_logits(read, batch).tanh()
        difficulty: Tensor = self.difficulty(self.dropout(batch.questions))[:, 0].tanh()
        return _ABILITY_SCALE * ability - difficulty
