"""The embeddings "skill" and "question": a learned vector for each id."""

from typing import Literal

from torch import nn

from graphkt.base.estimator import Fit
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.encoder import Encoder, TableEncoder
from graphkt.utils.logging import log_info

Embedding = Literal["skill", "question"] | QuestionEmbedding
# Of the initial vectors. A question has too few answers to overcome much initial noise.
_SKILL_STD = 0.3
_QUESTION_STD = 0.02


class IdEmbedding(QuestionEmbedding, built_in=True):
    """A vector for each skill set, or each question if `unit` is "question" or no skills exist.

    It does not implement `build`, whose `HeteroData` would make the default DKT load PyG.
    """

    by_set_: bool

    def __init__(self, unit: Literal["skill", "question"] = "skill") -> None:
        self.unit = unit

    def learn(self, fit: Fit) -> None:
        if fit.previous is not None:
            self.by_set_ = fit.previous.by_set_
            return
        self.by_set_ = self.unit == "skill" and fit.log.num_skills > 0
        if self.unit == "skill" and not self.by_set_:
            log_info("the log has no skills, so each question is treated as a skill")

    def _build_encoder(self, dim: int) -> Encoder:
        unit_count = self.catalog_.num_skill_sets if self.by_set_ else len(self.catalog_.questions)
        table = nn.Embedding(unit_count, dim)
        table.weight.data *= _SKILL_STD if self.by_set_ else _QUESTION_STD
        return TableEncoder(table, self.by_set_, needs_answers=True)
