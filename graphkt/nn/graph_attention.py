"""A layer of attention to a student's earlier answers, biased by the relations of a graph."""

import torch
from torch import Tensor, nn

from graphkt.nn.attention import Contexts, compute_slopes
from graphkt.nn.heads.base import Batch
from graphkt.nn.kernels.attention import compute_attention
from graphkt.nn.kernels.attention_torch import RelationBias, Weighting
from graphkt.nn.layers import Dropout

_HEAD_COUNT = 4
_WIDTH = 32  # of all heads' queries, keys or values
# Adam moves each weight by about the learning rate, and a bias must be able to reach several units.
_BIAS_SCALE = 10.0


class GraphAttentionLayer(nn.Module):
    """Adds to a hidden state h what the row reads from the earlier answers. That is 0 at first.

    With u = [h, x], a row has the query q = Wq·u. It writes the key Wk·u and, by its label, the
    value W₀·u or W₁·u, each plus a linear map of `batch.answers`. A head's logit for a key is
    q·k / √width − slope · distance + the biases of all relations between the two questions. With
    the heads' output r, the result is h + Wo·ReLU(Wu·u + Wr·r).

    The state holds projected keys and values, so that an answer is projected only once.
    """

    slopes: Tensor

    def __init__(self, dim: int, outcome_dim: int, relation_count: int, dropout: float) -> None:
        super().__init__()
        self.widths = [_WIDTH] * 4 + [dim]
        self.project = nn.Linear(2 * dim, sum(self.widths))
        self.outcomes = nn.Linear(outcome_dim, 2 * _WIDTH, bias=False)
        self.scaled_biases = nn.Parameter(torch.zeros(_HEAD_COUNT, relation_count))
        self.register_buffer("slopes", compute_slopes(_HEAD_COUNT))
        self.read = nn.Linear(_WIDTH, dim, bias=False)
        self.dropout = Dropout(dropout)
        self.out = nn.Linear(dim, dim, bias=False)
        nn.init.zeros_(self.out.weight)

    @property
    def biases(self) -> Tensor:
        """`[heads, relations]`: what each relation adds to an attention logit."""
        return _BIAS_SCALE * self.scaled_biases

    def forward(
        self, batch: Batch, hidden: Tensor, x: Tensor, masks: Tensor, contexts: Contexts, name: str
    ) -> Tensor:
        """Return the next `hidden`, and add the rows' keys and values to `contexts` as `name`.

        `masks` are those of `RelationBias`.
        """
        projected = self.project(torch.cat([hidden, x], 1))
        query, key, wrong, right, direct = projected.split(self.widths, 1)
        value = torch.where(batch.answers[:, :1] > 0.5, right, wrong)
        written = torch.cat([key, value], 1) + self.outcomes(batch.answers)
        keys, values = contexts.add(name, written).entries.chunk(2, 1)
        relations = RelationBias(masks, self.biases)
        read = compute_attention(
            query, keys, values, self.slopes, contexts.line, Weighting(), relations
        )
        return hidden + self.out(self.dropout((direct + self.read(read)).relu_()))  # type: ignore[no-any-return]
