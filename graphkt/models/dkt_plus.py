"""DKT+: Deep Knowledge Tracing with prediction-consistent regularization."""

from dataclasses import KW_ONLY

from graphkt.arguments import NonNegative
from graphkt.base.params import generate_init
from graphkt.models.search_spaces import Trial
from graphkt.nn import DKTHead
from graphkt.nn.heads.dkt_plus import DKTPlusHead
from graphkt.sequential.model import SequenceModel


@generate_init
class DKTPlus(SequenceModel, built_in=True):
    """DKT+ (Yeung and Yeung, L@S 2018): DKT, with a loss that smooths its curves.

    With y the probabilities of all K skills before an answer r to c, and y′ those after it, the
    loss is BCE(y[c], r) + `reconstruction`·BCE(y′[c], r) + `waviness_l1`·‖y′ - y‖₁/K +
    `waviness_l2`·‖y′ - y‖₂²/K. Only y[c] is ever predicted or scored: y′ has seen its label.

    So that the cost does not grow with the number of skill sets or questions, K counts those of
    the batch only, and of more than 64 a random 64. Where answers share a step, y′ follows the
    whole step. The other arguments are `SequenceModel`'s.

    Example:
        model = kt.DKTPlus(waviness_l2=10.0).fit(train)
    """

    _: KW_ONLY
    reconstruction: NonNegative = 0.01
    waviness_l1: NonNegative = 0.003
    waviness_l2: NonNegative = 3.0

    def build_head(self, question_dim: int) -> DKTHead:
        weights = (self.reconstruction, self.waviness_l1, self.waviness_l2)
        return DKTPlusHead(question_dim, self.dim, self.dropout, *weights)

    def search_space(self, trial: Trial) -> dict[str, object]:
        return super().search_space(trial) | {
            "reconstruction": trial.suggest_float("reconstruction", 0, 0.25),
            "waviness_l1": trial.suggest_float("waviness_l1", 1e-3, 1, log=True),
            "waviness_l2": trial.suggest_float("waviness_l2", 0.1, 30, log=True),
        }
