"""GraphKT's built-in question vector, concatenated with that of another embedding."""

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from graphkt.base.estimator import Fit
from graphkt.data import Catalog, IndexedQuestions
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.co_practice import CoPractice
from graphkt.embeddings.encoder import Encoder
from graphkt.graph.array_graph import ArrayGraph
from graphkt.log import Log
from graphkt.nn.sequences import Index


class Joined(QuestionEmbedding, built_in=True):
    """Concatenates two embeddings. Both come from `_prepare_for_head`, so are fitted in place."""

    own_: CoPractice
    other_: QuestionEmbedding

    def __init__(self, own: CoPractice, other: QuestionEmbedding) -> None:
        self.own = own
        self.other = other

    def learn(self, fit: Fit) -> None:
        previous_base, previous_other = _get_previous_parts(fit)
        self.own_ = self.own if previous_base is None else clone(previous_base)
        self.own_._fit_inplace(fit.for_submodel("", previous_base))
        self.other_ = self.other if previous_other is None else clone(previous_other)
        self.other_._fit_inplace(fit.for_submodel("", previous_other))

    def _finish_fit(self, fit: Fit) -> None:
        for part, previous in zip((self.own_, self.other_), _get_previous_parts(fit), strict=True):
            part._finish_fit(fit.for_submodel("", previous))

    def _list_transformed_graphs(self) -> list[ArrayGraph]:
        return self.other_._list_transformed_graphs()

    def _build_encoder(self, dim: int) -> Encoder:
        base, other = self.own_._build_encoder(dim), self.other_._build_encoder(dim)
        return _ConcatEncoder(base, other, self.catalog_.items)

    def impute_vectors(self, items: IndexedQuestions, by_skills: np.ndarray) -> np.ndarray:
        base, other = np.hsplit(by_skills, [self.own_.coordinates_.shape[1]])
        return np.hstack([base, self.other_.impute_vectors(items, other)])


def _get_previous_parts(fit: Fit) -> tuple[CoPractice | None, QuestionEmbedding | None]:
    return (None, None) if fit.previous is None else (fit.previous.own_, fit.previous.other_)


class _ConcatEncoder(Encoder):
    other_unit_table: Tensor

    def __init__(self, base: Encoder, other: Encoder, items: IndexedQuestions) -> None:
        super().__init__()
        self.own = base
        self.other = other
        self.other_units = other.get_unit_indices(items)
        table = torch.from_numpy(self.other_units.astype(np.int64))
        self.register_buffer("other_unit_table", table, persistent=False)
        self.dim = base.dim + other.dim
        self.needs_answers = other.needs_answers

    def compute_extra_loss(
        self, questions: Index, row_mask: Tensor | None = None
    ) -> Tensor | float:
        return self.other.compute_extra_loss(questions, row_mask)  # `own` has none

    def get_student_folds(self, log: Log) -> np.ndarray | None:
        return self.other.get_student_folds(log)

    def exclude_fold(self, fold: int) -> None:
        self.other.exclude_fold(fold)

    def embed_new_questions(
        self, items: IndexedQuestions, by_skills: np.ndarray
    ) -> np.ndarray | None:
        base, other = np.hsplit(by_skills, [self.own.dim])
        vectors = self.other.embed_new_questions(items, other)
        return None if vectors is None else np.hstack([base, vectors])

    def init_new_weights(self, vectors: Tensor, catalog: Catalog, previous: Catalog) -> None:
        self.own.init_new_weights(vectors[:, : self.own.dim], catalog, previous)
        self.other.init_new_weights(vectors[:, self.own.dim :], catalog, previous)

    def forward(self, questions: Index) -> Tensor:
        units = self.other_unit_table if isinstance(questions, Tensor) else self.other_units
        return torch.cat([self.own(questions), self.other(units[questions])], 1)
