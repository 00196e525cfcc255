"""GraphKT's embedding: a question's skills, its type, and its co-practice coordinates."""

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.arguments import Natural, Share
from graphkt.base.estimator import Fit
from graphkt.data import Catalog
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.encoder import Encoder, init_new_skills
from graphkt.features import co_practice
from graphkt.features.dense.pipeline import SAMPLE_ROWS
from graphkt.nn.layers import Dropout, gather_rows, lookup_embedding
from graphkt.nn.sequences import Index, upload
from graphkt.nn.tags import Tags

_DIM = 32


class CoPractice(QuestionEmbedding, built_in=True):
    """The mean of a question's skill vectors, plus its type's vector and projected coordinates."""

    coordinates_: np.ndarray

    def __init__(self, coordinates: bool = True, dropout: Share = 0.0, seed: Natural = 0) -> None:
        self.coordinates = coordinates
        self.dropout = dropout
        self.seed = seed

    def learn(self, fit: Fit) -> None:
        question_count = fit.log.num_questions
        dim = _DIM if fit.previous is None else fit.previous.coordinates_.shape[1]
        coordinates = np.zeros((question_count, dim), np.float32)
        if self.coordinates and len(fit.log):
            sample = fit.log.sample(SAMPLE_ROWS, self.seed)
            graph = co_practice.count_co_practice(sample, co_practice.NEAR_REACH)
            counts = np.bincount(sample.question, minlength=question_count)
            coordinates = co_practice.compute_spectral_embedding(graph, counts, dim, self.seed)
        if fit.previous is not None:
            previous = fit.previous.coordinates_
            previous = np.pad(previous, ((0, question_count - len(previous)), (0, 0)))
            # The network was trained on the previous coordinates, so those stay fixed. The new
            # questions' are rotated onto the same axes (orthogonal Procrustes).
            left, _, right = np.linalg.svd(coordinates.T @ previous, full_matrices=False)
            is_known = previous.any(axis=1, keepdims=True)
            coordinates = np.where(is_known, previous, coordinates @ left @ right)
        self.coordinates_ = coordinates

    def _build_encoder(self, dim: int) -> Encoder:
        return _CoPracticeEncoder(self.catalog_, self.coordinates_, self.dropout)


class _CoPracticeEncoder(Encoder):
    needs_answers = False
    coordinates: Tensor
    types: Tensor

    def __init__(self, catalog: Catalog, coordinates: np.ndarray, dropout: float) -> None:
        super().__init__()
        self.dim = coordinates.shape[1]
        self.items = catalog.items
        self.tags = Tags(catalog.build_tag_matrix(with_null_skill=True))
        types = torch.from_numpy(self.items.type_index.astype(np.int64))
        self.register_buffer("types", types, persistent=False)
        self.skill = nn.EmbeddingBag(len(catalog.skills) + 1, self.dim, include_last_offset=True)
        self.kind = nn.Embedding(len(catalog.question_types.ids) + 1, self.dim)
        for table in (self.skill, self.kind):
            nn.init.normal_(table.weight, std=0.1)
        self.register_buffer("coordinates", torch.from_numpy(coordinates), persistent=False)
        self.place = nn.Linear(self.dim, self.dim)
        self.dropout = Dropout(dropout)

    def init_new_weights(self, vectors: Tensor, catalog: Catalog, previous: Catalog) -> None:
        init_new_skills(self.skill.weight, catalog, previous)

    def forward(self, questions: Index) -> Tensor:
        if isinstance(questions, Tensor):
            skill_means = self.tags.average_skills(self.skill, questions)
        else:
            tags = self.items.gather_skills(questions)
            offsets, skills = (upload(part.astype(np.int64), self.types.device) for part in tags)
            skill_means = self.skill(skills, offsets)
        vectors = skill_means + lookup_embedding(self.kind, gather_rows(self.types, questions))
        return self.dropout(vectors + self.place(gather_rows(self.coordinates, questions)))  # type: ignore[no-any-return]
