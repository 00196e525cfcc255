"""The layers around attention that the attention models share."""

from collections.abc import Callable

from torch import Tensor, nn

from graphkt.nn.attention import Attention, Context
from graphkt.nn.layers import Dropout


class TransformerBlock(nn.Module):
    """a = LN(query + attention), and then LN(a + FFN(a)) unless the FFN's `hidden` width is 0."""

    def __init__(self, attention: Attention, hidden: int, dropout: float) -> None:
        super().__init__()
        dim = attention.out.out_features
        self.attention = attention
        self.feed_forward = None
        if hidden:
            layers = (nn.Linear(dim, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, dim))
            self.feed_forward = nn.Sequential(*layers)
        self.attended_norm = nn.LayerNorm(dim)
        self.output_norm = nn.LayerNorm(dim) if hidden else nn.Identity()
        self.dropout = Dropout(dropout)

    def forward(self, query: Tensor, context: Context, values: Context | None = None) -> Tensor:
        attention_output = self.attention(query, context, values)
        attended: Tensor = self.attended_norm(query + self.dropout(attention_output))
        if self.feed_forward is None:
            return attended
        return self.output_norm(attended + self.dropout(self.feed_forward(attended)))  # type: ignore[no-any-return]


def stack_blocks(
    count: int, build_attention: Callable[[], Attention], hidden: int, dropout: float
) -> nn.ModuleList:
    return nn.ModuleList(TransformerBlock(build_attention(), hidden, dropout) for _ in range(count))


def build_output_mlp(dim: int, hidden: int, dropout: float) -> nn.Sequential:
    """Return an MLP from [attention output; question] to a logit, of widths `hidden` and `dim`."""
    return nn.Sequential(
        nn.Linear(2 * dim, hidden),
        nn.ReLU(inplace=True),
        Dropout(dropout),
        nn.Linear(hidden, dim),
        nn.ReLU(inplace=True),
        Dropout(dropout),
        nn.Linear(dim, 1),
    )
