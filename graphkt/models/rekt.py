"""ReKT: states for each question, each skill and the whole domain."""

from dataclasses import KW_ONLY, replace

from graphkt.arguments import Share
from graphkt.base.params import generate_init
from graphkt.embeddings.ids import Embedding
from graphkt.nn import Head
from graphkt.nn.heads.rekt import ReKTHead
from graphkt.sequential.model import SequenceModel
from graphkt.training.schedule import Schedule

_MAX_GRADIENT_NORM = 0.3


@generate_init
class ReKT(SequenceModel, built_in=True):
    """Revisiting Knowledge Tracing (Shen et al., ACM Multimedia 2024).

    A question is e = its `embedding` + E[skill] + μ·D[skill], with a scalar μ of its own, and an
    interaction is x = e + A[answer]. A student has a state s for each question, one for each skill
    and one overall. When it is visited, a state forgets, s̃ = s ⊙ σ(W[s; T[gap]]); the three s̃ and
    e predict through an MLP; and the answer leaves s = s̃ + tanh(W′[s̃; x]).

    It differs from the authors' code in these ways:

    - Gaps, which count answers, fall into buckets that widen up to 256, so that a history may have
      any length. A first visit has its own bucket and reads a learned state; theirs reads the state
      that the window's first answer wrote.
    - s̃ is also multiplied by 0.95. Otherwise a state can grow without bound, and a long run of
      wrong answers takes the probability to exactly 0.
    - A question with several skills has the mean of their vectors. It reads the mean of their s̃,
      and its answer updates each.
    - The answers of one step read the same states, and then update them in turn, at a gap of 0.
    - Dropout is on x and on the MLP's layers, not within the recurrence, which is a fused scan.
    - The tables start near 0, so that a question with few answers is like its skills, and so do
      the weights on s, so that states stay small in long histories.

    A learner keeps a state for each question and skill that it has visited. The arguments are
    `SequenceModel`'s.

    Example:
        model = kt.ReKT(dim=128).fit(train)
    """

    embedding: Embedding = "question"
    _: KW_ONLY
    dropout: Share = 0.4

    def build_head(self, question_dim: int) -> Head:
        question_count, skill_count = len(self.catalog_.questions), len(self.catalog_.skills)
        return ReKTHead(question_dim, self.dim, question_count, skill_count, self.dropout)

    def configure(self, schedule: Schedule) -> Schedule:
        """Clip gradients, since a gate that grows with its state can give a very large one."""
        return replace(schedule, clip=_MAX_GRADIENT_NORM)
