"""Deep Knowledge Tracing."""

from dataclasses import KW_ONLY, field

from graphkt.base.estimator import Fit
from graphkt.base.params import generate_init
from graphkt.embeddings.difficulty import WithDifficulty
from graphkt.nn import DKTHead
from graphkt.sequential.model import SequenceModel


@generate_init
class DKT(SequenceModel, built_in=True):
    """Deep Knowledge Tracing (Piech et al., NeurIPS 2015), on whole histories.

    An LSTM reads [e, 0] after a right answer and [0, e] after a wrong one, and the next answer
    is predicted from its state and the next question's vector e.

    Args:
        hidden_layer: Predict with an MLP of the state and e, instead of their product. By default
            only on pre-trained vectors and on a `GNN`. The other arguments are `SequenceModel`'s.

    Example:
        model = kt.DKT(kt.PEBG()).fit(train)
    """

    _: KW_ONLY
    hidden_layer: bool | None = None

    hidden_layer_: bool = field(default=False, init=False)

    def learn(self, fit: Fit) -> None:
        embedding = self._resolve_embedding()
        by_default = embedding.pretrained or isinstance(embedding, WithDifficulty)
        self.hidden_layer_ = by_default if self.hidden_layer is None else self.hidden_layer
        super().learn(fit)

    def build_head(self, question_dim: int) -> DKTHead:
        return DKTHead(question_dim, self.dim, self.dropout, self.hidden_layer_)
