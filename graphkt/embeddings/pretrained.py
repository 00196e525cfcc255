"""Vectors that were trained before the head, with each question's difficulty as a feature."""

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.arguments import Natural
from graphkt.base.estimator import Fit
from graphkt.data import Catalog
from graphkt.embeddings.difficulty import WithDifficulty
from graphkt.embeddings.encoder import Encoder, TableEncoder
from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import Index

VECTOR_STD = 0.5  # the standard deviation at which a head reads the vectors


class Pretrained(WithDifficulty, built_in=True):
    """The part of a pre-trained embedding that a model stores. `set_vectors` initializes it."""

    pretrained = True
    vectors_: np.ndarray

    def __init__(self, finetune: bool = False, difficulty: bool = True, seed: Natural = 0) -> None:
        self.finetune = finetune
        self.difficulty = difficulty
        self.seed = seed

    def set_vectors(self, vectors: np.ndarray, source: Catalog, catalog: Catalog) -> "Pretrained":
        """Reindex `vectors` from the catalog `source` to `catalog`, and standardize them."""
        vectors = _reindex_vectors(vectors, source, catalog)
        vectors -= vectors.mean(axis=0)
        self.vectors_ = vectors / (vectors.std() + 1e-6) * VECTOR_STD
        return self

    def learn(self, fit: Fit) -> None:
        self._fit_vectors(fit)
        super().learn(fit)

    def _fit_vectors(self, fit: Fit) -> None:
        if (previous := fit.previous) is not None:
            self.vectors_ = _reindex_vectors(previous.vectors_, previous.catalog_, fit.log.catalog)

    def _build_encoder(self, dim: int) -> Encoder:
        if not self.finetune:
            return _FrozenTableEncoder(self.vectors_)
        table = nn.Embedding(*self.vectors_.shape)
        table.weight.data.copy_(torch.from_numpy(self.vectors_))
        return TableEncoder(table, by_skill_set=False, needs_answers=False)


class _FrozenTableEncoder(Encoder):
    needs_answers = False
    table: Tensor

    def __init__(self, table: np.ndarray) -> None:
        super().__init__()
        self.dim = table.shape[1]
        self.register_buffer("table", torch.from_numpy(table), persistent=False)

    def forward(self, questions: Index) -> Tensor:
        return gather_rows(self.table, questions)


def _reindex_vectors(vectors: np.ndarray, source: Catalog, catalog: Catalog) -> np.ndarray:
    by_skill = source.average_by_skill(vectors, np.ones(len(vectors)))
    return source.index_questions(catalog).lookup(vectors, by_skill)
