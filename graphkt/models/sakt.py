"""Self-Attentive Knowledge Tracing."""

from dataclasses import KW_ONLY
from functools import partial

from graphkt.arguments import Count
from graphkt.base.params import generate_init
from graphkt.models.search_spaces import Trial, suggest_attention_settings
from graphkt.nn import Attention, Head
from graphkt.nn.blocks import stack_blocks
from graphkt.nn.heads.sakt import SAKTHead
from graphkt.sequential.model import SequenceModel


@generate_init
class SAKT(SequenceModel, built_in=True):
    """A Self-Attentive model for Knowledge Tracing (Pandey and Karypis, EDM 2019).

    The question q attends to the student's last `context` interactions:
    a = LN(q + attention(q, interactions)), h = LN(a + FFN(a)), p = σ(Wh).

    Two things differ from the paper, so that no prediction depends on where a window starts and a
    learner keeps only those interactions. Order enters as a penalty on distance, not as learned
    positions; and each of the `layers` attends to the interactions, with the last one's h as its
    query. The other arguments are `SequenceModel`'s.

    Example:
        model = kt.SAKT(kt.PEBG(), context=100).fit(train)
    """

    _: KW_ONLY
    layers: Count = 1
    heads: Count = 4
    context: Count = 100

    def build_head(self, question_dim: int) -> Head:
        build_attention = partial(Attention, self.dim, self.heads)
        blocks = stack_blocks(self.layers, build_attention, self.dim, self.dropout)
        return SAKTHead(question_dim, self.dim, self.context, blocks)

    def search_space(self, trial: Trial) -> dict[str, object]:
        return super().search_space(trial) | suggest_attention_settings(trial)
