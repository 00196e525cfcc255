"""The embedding of the attention models: a question's skill vector plus a learned variation."""

from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from graphkt.arguments import NonNegative
from graphkt.base.estimator import Fit
from graphkt.data import Catalog
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.encoder import Encoder, init_new_skills
from graphkt.nn.layers import lookup_embedding
from graphkt.nn.sequences import Index
from graphkt.nn.tags import Tags
from graphkt.utils.logging import log_info

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Form = Literal["scalar", "vector", "sum"]
_SKILL_STD = 0.3
_DIRECTION_STD = 1.0


class Variation(QuestionEmbedding, built_in=True):
    """With c and d the means of two vectors of each of a question's skills, the output is:

    - "scalar": [c + μd; μ], with a number μ for each question (AKT).
    - "vector": [c + μ ⊙ d; c], with a vector μ (simpleKT).
    - "sum": c + μ, with a vector μ (SAINT).

    μ starts at 0. The loss adds `penalty` times the mean of μ² over a batch's answers.
    """

    has_skills_: bool

    def __init__(self, form: Form = "scalar", penalty: NonNegative = 0.0) -> None:
        self.form = form
        self.penalty = penalty

    def learn(self, fit: Fit) -> None:
        if fit.previous is not None:
            self.has_skills_ = fit.previous.has_skills_
            return
        self.has_skills_ = fit.log.num_skills > 0
        if not self.has_skills_:
            log_info("the log has no skills, so each question is treated as a skill")

    def build(self, graph: "HeteroData", dim: int) -> nn.Module:
        tags = read_tags(graph)
        if not self.has_skills_:
            tags = Tags(sparse.csr_array(sparse.identity(tags.matrix.shape[0])))
        return _VariationEncoder(tags, self.has_skills_, dim, self.form, self.penalty)


def read_tags(graph: "HeteroData") -> Tags:
    """Return the tags of `graph`, in which the untagged questions share an extra skill 0."""
    from graphkt.graph.hetero_data import to_incidence_matrix

    tags = to_incidence_matrix(graph)
    is_untagged = sparse.csr_array(np.diff(tags.indptr)[:, None] == 0)
    return Tags(sparse.hstack([is_untagged, tags], "csr"))


class _VariationEncoder(Encoder):
    def __init__(self, tags: Tags, has_skills: bool, dim: int, form: Form, penalty: float) -> None:
        super().__init__()
        question_count, skill_count = tags.matrix.shape
        self.tags = tags
        self.has_skills = has_skills
        self.form = form
        self.penalty = penalty
        self.dim = {"scalar": dim + 1, "vector": 2 * dim, "sum": dim}[form]
        self.skill = nn.Embedding(skill_count, dim if form == "sum" else 2 * dim)
        self.question = nn.Embedding(question_count, 1 if form == "scalar" else dim)
        nn.init.normal_(self.skill.weight[:, :dim], std=_SKILL_STD)
        nn.init.normal_(self.skill.weight[:, dim:], std=_DIRECTION_STD)
        nn.init.zeros_(self.question.weight)

    def init_new_weights(self, vectors: Tensor, catalog: Catalog, previous: Catalog) -> None:
        if self.has_skills:
            init_new_skills(self.skill.weight, catalog, previous)
        else:
            known_count = len(previous.questions)
            self.skill.weight[known_count:] = self.skill.weight[:known_count].mean(0)

    def forward(self, questions: Index) -> Tensor:
        variation = lookup_embedding(self.question, questions)
        skills = self.tags.average_skills(self.skill, questions)
        if self.form == "sum":
            return skills + variation
        centre, direction = skills.chunk(2, 1)
        extra_columns = variation if self.form == "scalar" else centre
        return torch.cat([centre + variation * direction, extra_columns], 1)

    def compute_extra_loss(
        self, questions: Index, row_mask: Tensor | None = None
    ) -> Tensor | float:
        if not self.penalty or not len(questions):
            return 0.0
        squares = lookup_embedding(self.question, questions).square()
        if row_mask is None:
            return self.penalty * squares.mean()
        return self.penalty * (squares.mean(1) * row_mask).sum() / row_mask.sum().clamp(min=1)
