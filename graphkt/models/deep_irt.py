"""Deep-IRT."""

from graphkt.models.dkvmn import DKVMN
from graphkt.nn import DKVMNHead
from graphkt.nn.heads.deep_irt import DeepIRTHead


class DeepIRT(DKVMN, built_in=True):
    """Deep-IRT (Yeung, EDM 2019): DKVMN's memory under a one-parameter item response function.

    DKVMN summarizes its read and the question's vector k as f. The ability is θ = tanh(Wf), the
    difficulty β = tanh(W′k), and p = σ(3θ - β). So p stays between 0.018 and 0.982; and θ depends
    on the question, so it is not an ability in the sense of `kt.IRT`.

    As in `kt.DKVMN`, whose arguments and search space it has, an answer's vector is a linear map
    of k and not a table's row, so that any embedding works.

    Example:
        model = kt.DeepIRT("skill", slots=20).fit(train)
    """

    def build_head(self, question_dim: int) -> DKVMNHead:
        return DeepIRTHead(question_dim, self.dim, self.slots, self.dropout)
