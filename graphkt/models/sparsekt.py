"""sparseKT."""

from dataclasses import KW_ONLY

from graphkt.arguments import Count
from graphkt.base.params import generate_init
from graphkt.models.search_spaces import Trial
from graphkt.models.simplekt import SimpleKT
from graphkt.nn import Attention


@generate_init
class SparseKT(SimpleKT, built_in=True):
    """Attention-based knowledge tracing with k-sparse attention (Huang et al., SIGIR 2023).

    `SimpleKT`, in which each head keeps only its `top_k` best keys. With p the dense weights,
    theirs are softmax(p). A row with no more keys than that keeps p.

    Besides `SimpleKT`'s differences, it differs from the paper in these ways:

    - Keys are chosen by logit, among those that the row may see. Chosen by p, which can underflow
      to 0, later answers would tie with earlier ones and be read.
    - Keys whose logits are within 0.001 of the cut are kept in part, so that a rounding error
      cannot change a prediction from one batch to another.
    - The paper's other variant, which keeps keys up to a total weight, is not offered.
    - As in `SimpleKT`, `dropout` applies neither to the attention weights nor between the
      feed-forward layers. pyKT applies it to both, so the same rate regularises less here.

    Example:
        model = kt.SparseKT(top_k=8).fit(train)
    """

    _: KW_ONLY
    top_k: Count = 5

    def _build_attention(self) -> Attention:
        return Attention(self.dim, self.heads, tied=True, top=self.top_k)

    def search_space(self, trial: Trial) -> dict[str, object]:
        return super().search_space(trial) | {"top_k": trial.suggest_int("top_k", 2, 16, log=True)}
