"""Question-centric Interpretable Knowledge Tracing."""

from dataclasses import KW_ONLY

from graphkt.arguments import Count, NonNegative, Share
from graphkt.base.params import generate_init
from graphkt.embeddings.ids import Embedding
from graphkt.models.search_spaces import Trial
from graphkt.nn import Head
from graphkt.nn.heads.qikt import Combination, QIKTHead
from graphkt.sequential.model import SequenceModel


@generate_init
class QIKT(SequenceModel, built_in=True):
    """Question-centric Interpretable Knowledge Tracing (Chen et al., AAAI 2023).

    With c the mean of a question's skill vectors and u = [its `embedding`; c], one LSTM reads u
    with the answer and gives a; another reads c with the answer and gives b. Three MLPs, each of
    `layers` square ReLU layers, give three probabilities: α = σ(MLP(a)), from an output for each
    question; β = σ(MLP(b)) and ζ = σ(MLP([u; b])), from an output for each skill. Of several
    skills, β and ζ are the means.

    Only the outputs that a row needs are computed, to the same result. A question's output weights
    start at 0, not at random, so that one without training answers has α = 0.5.

    It differs from pyKT's implementation in these ways:

    - `dropout` applies only before each MLP's output layer. pyKT also applies it to the outputs
      of both LSTMs, so the same rate regularises less here.
    - The three auxiliary losses share one weight, `part_loss`, and α, β and ζ count equally in the
      prediction. pyKT has a loss weight and an output weight for each.

    Args:
        combine: "irt" is the paper's p = σ(logit α + logit β + logit ζ); "mean" is pyKT's default.
        part_loss: The weight in the loss of each of the three probabilities' own log loss.

    The other arguments are `SequenceModel`'s.

    Example:
        model = kt.QIKT(layers=2).fit(train)
    """

    embedding: Embedding = "question"
    _: KW_ONLY
    layers: Count = 1
    combine: Combination = "irt"
    part_loss: NonNegative = 0.0
    dropout: Share = 0.4

    def build_head(self, question_dim: int) -> Head:
        return QIKTHead(
            question_dim,
            self.dim,
            len(self.catalog_.questions),
            len(self.catalog_.skills),
            layers=self.layers,
            combine=self.combine,
            part_loss=self.part_loss,
            dropout=self.dropout,
        )

    def search_space(self, trial: Trial) -> dict[str, object]:
        return super().search_space(trial) | {
            "layers": trial.suggest_int("layers", 1, 2),
            "combine": trial.suggest_categorical("combine", ["irt", "mean"]),
            "part_loss": trial.suggest_float("part_loss", 0, 2),
        }
