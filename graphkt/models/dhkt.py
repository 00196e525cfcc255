"""Deep Hierarchical Knowledge Tracing."""

from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.arguments import NonNegative
from graphkt.base.params import generate_init
from graphkt.data import Catalog
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.encoder import Encoder, init_new_skills
from graphkt.embeddings.ids import Embedding
from graphkt.embeddings.variation import read_tags
from graphkt.nn import DKTHead
from graphkt.nn.layers import lookup_embedding
from graphkt.nn.sequences import Index
from graphkt.nn.tags import Tags
from graphkt.sequential.model import SequenceModel

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@generate_init
class DHKT(SequenceModel, built_in=True):
    """Deep Hierarchical Knowledge Tracing (after Wang et al., EDM 2019).

    DKT on [question vector, mean skill vector]. The loss adds `hinge` times the mean over
    question-skill pairs of max(0, 1 - y⟨q, s⟩), with y = ±1 for linked or not. The other
    arguments are `SequenceModel`'s.

    Example:
        model = kt.DHKT().fit(train)
    """

    _: KW_ONLY
    hinge: NonNegative = 1.0
    lr: NonNegative = 0.005
    embedding: Embedding = field(init=False)
    finetune: bool = field(default=False, init=False)

    def _resolve_embedding(self) -> QuestionEmbedding:
        return Hierarchy(self.hinge)

    def build_head(self, question_dim: int) -> DKTHead:
        return DKTHead(question_dim, self.dim, self.dropout)


class Hierarchy(QuestionEmbedding, built_in=True):
    """A question's vector concatenated with the mean of its skills', tied by a hinge loss."""

    def __init__(self, hinge: NonNegative = 1.0) -> None:
        self.hinge = hinge

    def build(self, graph: "HeteroData", dim: int) -> nn.Module:
        return _Encoder(read_tags(graph), dim, self.hinge)


class _Encoder(Encoder):
    def __init__(self, tags: Tags, dim: int, hinge: float) -> None:
        super().__init__()
        self.dim = 2 * dim
        self.hinge = hinge
        self.tags = tags
        self.question, self.skill = (nn.Embedding(count, dim) for count in tags.matrix.shape)
        nn.init.normal_(self.question.weight, std=0.02)
        nn.init.normal_(self.skill.weight, std=0.3)

    def init_new_weights(self, vectors: Tensor, catalog: Catalog, previous: Catalog) -> None:
        self.question.weight.copy_(vectors[:, : self.question.embedding_dim])
        init_new_skills(self.skill.weight, catalog, previous)

    def forward(self, questions: Index) -> Tensor:
        question_vectors = lookup_embedding(self.question, questions)
        return torch.cat([question_vectors, self.tags.average_skills(self.skill, questions)], 1)

    def compute_extra_loss(self, questions: Index, row_mask: Tensor | None = None) -> Tensor:
        """Return the hinge loss, in which each distinct one of `questions` counts once."""
        weights = None
        if isinstance(questions, Tensor):
            questions = questions.sort().values
            weights = torch.searchsorted(questions, questions, right=True)
            weights = 1 / (weights - torch.searchsorted(questions, questions))
        else:
            questions = np.unique(questions)
        skills = self.tags.sample_skills_like(questions)
        scores = lookup_embedding(self.question, questions) @ lookup_embedding(self.skill, skills).T
        signs = 2 * self.tags.select_links(questions, skills, scores.device) - 1
        margins = (1 - signs * scores).relu()
        if weights is None:
            return self.hinge * margins.sum() / max(margins.numel(), 1)
        return self.hinge * margins.mean(1) @ weights / weights.sum()
