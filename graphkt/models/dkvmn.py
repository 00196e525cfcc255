"""Dynamic Key-Value Memory Networks."""

from dataclasses import KW_ONLY

from graphkt.arguments import Count, NonNegative
from graphkt.base.params import generate_init
from graphkt.models.search_spaces import Trial
from graphkt.nn import DKVMNHead
from graphkt.sequential.model import SequenceModel


@generate_init
class DKVMN(SequenceModel, built_in=True):
    """Dynamic Key-Value Memory Networks (Zhang et al., WWW 2017), on whole histories.

    A question attends to `slots` memories of width `dim`: w = softmax(Kk). It reads r = Σ wᵢMᵢ to
    predict, and its answer then writes Mᵢ ← Mᵢ(1 - wᵢe) + wᵢa. The other arguments are
    `SequenceModel`'s.

    Example:
        model = kt.DKVMN(kt.PEBG(), slots=20).fit(train)
    """

    slots: Count = 20
    _: KW_ONLY
    lr: NonNegative = 0.005

    def build_head(self, question_dim: int) -> DKVMNHead:
        return DKVMNHead(question_dim, self.dim, self.slots, self.dropout)

    def search_space(self, trial: Trial) -> dict[str, object]:
        slots = trial.suggest_categorical("slots", [5, 10, 20, 50])
        return super().search_space(trial) | {"slots": slots}
