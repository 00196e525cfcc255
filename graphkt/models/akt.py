"""Attentive Knowledge Tracing."""

from dataclasses import KW_ONLY

from graphkt.arguments import NonNegative
from graphkt.base.params import generate_init
from graphkt.models.search_spaces import Trial
from graphkt.models.variation_base import VariationModel
from graphkt.nn import Head
from graphkt.nn.heads.akt import AKTHead


@generate_init
class AKT(VariationModel, built_in=True):
    """Context-Aware Attentive Knowledge Tracing (Ghosh et al., KDD 2020).

    A question is x = c + μd, from its skills' vectors c and d and its own difficulty μ. With the
    answer r it is y = x + g[r] + μf[r]. In `layers` blocks, y attends to itself and earlier y.
    Then, `layers` times, x attends to itself and earlier x, and reads the earlier y under keys x.
    An MLP on [that; x] gives the logit.

    Attention has no positions. With scores s = q·k/√width and p = softmax(s), key j lies
    √((t - j) Σᵢ₌ⱼ₊₁ pᵢ) from row t, and the weights are softmax(s · exp(-softplus(γ) · that)).

    It differs from the paper in these ways:

    - Each block sees the last `context` answers, instead of a window that restarts. All rows
      of a step are equally far from an earlier answer, and see none of each other.
    - A question with several skills has the mean of their vectors.
    - `penalty` weighs the mean of μ², where the paper's sum grows with the batch.
    - Hidden widths follow `dim`: 2·dim in a block, and 2·dim and dim in the MLP.
    - In a block, `dropout` applies only to the outputs of attention and of the feed-forward
      layers. pyKT also applies it to the attention weights and between the feed-forward layers,
      so the same rate regularises less here.

    Args:
        embedding: By default the paper's. With any other, x and μ are a linear map of its vector.

    The other arguments are `SequenceModel`'s.

    Example:
        model = kt.AKT(dim=128, layers=2).fit(train)
    """

    _: KW_ONLY
    penalty: NonNegative = 0.05

    _form = "scalar"

    def build_head(self, question_dim: int) -> Head:
        question = self._build_projection(question_dim, self.dim + 1)
        return AKTHead(question, self.dim, self.layers, self.heads, self.context, self.dropout)

    def search_space(self, trial: Trial) -> dict[str, object]:
        penalty = trial.suggest_float("penalty", 1e-3, 1, log=True)
        return super().search_space(trial) | {"penalty": penalty}
