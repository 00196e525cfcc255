"""simpleKT."""

from graphkt.models.variation_base import VariationModel
from graphkt.nn import Attention, Head
from graphkt.nn.blocks import stack_blocks
from graphkt.nn.heads.simplekt import SimpleKTHead


class SimpleKT(VariationModel, built_in=True):
    """simpleKT: A Simple But Tough-to-Beat Baseline for Knowledge Tracing (Liu et al., ICLR 2023).

    A question is x = c + μ ⊙ d, from its skills' vectors c and d and its own vector μ. With the
    answer r it is y = c + g[r]. In each of `layers` blocks, the running x gives the queries and
    keys through one projection, and reads the earlier y. An MLP on [that; x] gives the logit.

    It differs from the paper in these ways:

    - Order enters as a penalty on distance, not as sines of the position in a window, and a block
      sees the last `context` answers. So no prediction depends on where a window starts.
    - A question with several skills has the mean of their vectors.
    - `penalty` weighs the mean of μ² in the loss. The paper has none.
    - All hidden widths are `dim`.
    - In a block, `dropout` applies only to the outputs of attention and of the feed-forward
      layers. pyKT also applies it to the attention weights and between the feed-forward layers,
      so the same rate regularises less here.

    Args:
        embedding: By default the paper's. With any other, x and c are a linear map of its vector.

    The other arguments are `SequenceModel`'s.

    Example:
        model = kt.SimpleKT(layers=2).fit(train)
    """

    _form = "vector"

    def _build_attention(self) -> Attention:
        return Attention(self.dim, self.heads, tied=True)

    def build_head(self, question_dim: int) -> Head:
        question = self._build_projection(question_dim, 2 * self.dim)
        blocks = stack_blocks(self.layers, self._build_attention, self.dim, self.dropout)
        return SimpleKTHead(question, blocks, self.dim, self.context, self.dropout)
