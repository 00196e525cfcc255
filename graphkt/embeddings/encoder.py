"""An embedding's torch module, and imputed vectors for questions without training answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.data import Catalog, IndexedQuestions
from graphkt.errors import SettingError
from graphkt.log import Log
from graphkt.nn.layers import lookup_embedding
from graphkt.nn.sequences import Index
from graphkt.utils import ragged


class Encoder(nn.Module):
    """The trainable module of an embedding. `forward` maps unit indices to `[units, dim]` vectors.

    A *unit* is a question or, with `by_skill_set`, a skill set. The indices are a host array or,
    in a static batch, a tensor that may have duplicates. A subclass sets `dim` and implements
    `forward`; the other methods are optional hooks.
    """

    dim: int
    by_skill_set = False
    needs_answers = True  # whether the vector of a unit without training answers must be imputed

    def get_unit_indices(self, items: IndexedQuestions) -> np.ndarray:
        """Return the unit index of each of `items`, or -1 for a new one."""
        return items.skill_set if self.by_skill_set else items.known

    def compute_extra_loss(
        self, questions: Index, row_mask: Tensor | None = None
    ) -> Tensor | float:
        """Return a term to add to the loss of a batch with these `questions`.

        In a static batch, the padding rows, where `row_mask` is False, repeat one of them.
        """
        return 0.0

    def get_student_folds(self, log: Log) -> np.ndarray | None:
        """Return the fold of each student of `log` if the vectors depend on labels, or None.

        Each training batch then holds one fold, and `exclude_fold` is called before it.
        """
        return None

    def exclude_fold(self, fold: int) -> None:
        """Make later calls return the vectors that were computed without the labels of `fold`."""

    def embed_skills(self) -> Tensor:
        """Return `[skills, width]` vectors, for a head that reads `batch.skill_vectors`."""
        raise SettingError("batch.skill_vectors needs a model whose embedding is a kt.GNN")

    def embed_new_questions(
        self, items: IndexedQuestions, by_skills: np.ndarray
    ) -> np.ndarray | None:
        """Return the vectors of the new `items`, or None to leave them to
        `QuestionEmbedding.impute_vectors`, which has the same arguments."""
        return None

    def init_new_weights(self, vectors: Tensor, catalog: Catalog, previous: Catalog) -> None:
        """Initialize the weights of the questions and skills added since `previous`.

        It is called in `partial_fit`, after the previous weights are loaded. `vectors` has
        the previous model's vector for each question of `catalog`.
        """


def init_new_skills(table: Tensor, catalog: Catalog, previous: Catalog) -> None:
    """Set each new skill's row of `table` to the mean of its questions' previous skill vectors."""
    items = previous.index_questions(catalog)
    known_count = len(previous.skills) + 1
    by_question = ragged.average_lists(items.offsets, table.cpu().numpy()[items.skills])
    by_skill = catalog.average_by_skill(by_question, np.ones(len(items)))
    table[known_count:] = torch.from_numpy(by_skill[known_count:])


@dataclass(frozen=True, eq=False)
class QuestionVectors:
    """An encoder's output, computed once for prediction."""

    table: np.ndarray
    usable: np.ndarray  # by unit; the last entry is for a new unit
    by_skill: np.ndarray
    impute: Callable[[IndexedQuestions, np.ndarray], np.ndarray]
    encoder: Encoder

    @classmethod
    def from_encoder(
        cls,
        encoder: Encoder,
        catalog: Catalog,
        trained: np.ndarray,
        impute: Callable[[IndexedQuestions, np.ndarray], np.ndarray],
    ) -> "QuestionVectors":
        unit = encoder.get_unit_indices(catalog.items)
        table = encoder(np.arange(unit.max(initial=-1) + 1)).cpu().numpy()
        usable = (np.bincount(unit, trained) > 0) | (not encoder.needs_answers)
        by_skill = catalog.average_by_skill(table[unit], trained)
        return cls(table, np.append(usable, False), by_skill, impute, encoder)

    @cached_property
    def skill_vectors(self) -> Tensor:
        return self.encoder.embed_skills()

    def get_indices(self, items: IndexedQuestions) -> np.ndarray:
        """Return the unit index of each of `items` or, if its vector is imputed, -1 minus its
        position."""
        unit = self.encoder.get_unit_indices(items)
        return np.where(self.usable[unit], unit, -1 - np.arange(len(unit)))

    def gather_vectors(self, items: IndexedQuestions, indices: np.ndarray) -> np.ndarray:
        """Return the vectors at `indices`, which come from `get_indices(items)`."""
        vectors = ragged.take_rows_or_zeros(self.table, indices)
        is_imputed = indices < 0
        if is_imputed.any():
            vectors[is_imputed] = self._impute_vectors(items.take(-1 - indices[is_imputed]))
        return vectors

    def _impute_vectors(self, items: IndexedQuestions) -> np.ndarray:
        by_skills = ragged.average_lists(items.offsets, self.by_skill[items.skills])
        vectors = self.encoder.embed_new_questions(items, by_skills)
        return self.impute(items, by_skills) if vectors is None else vectors

    def gather_all_vectors(self, items: IndexedQuestions) -> np.ndarray:
        return self.gather_vectors(items, self.get_indices(items))


class TableEncoder(Encoder):
    """A trainable vector for each unit, initialized randomly or from a pre-trained table."""

    def __init__(self, table: nn.Embedding, by_skill_set: bool, needs_answers: bool) -> None:
        super().__init__()
        self.table = table
        self.dim = table.embedding_dim
        self.by_skill_set = by_skill_set
        self.needs_answers = needs_answers

    def init_new_weights(self, vectors: Tensor, catalog: Catalog, previous: Catalog) -> None:
        if self.by_skill_set:
            vectors = vectors[catalog.find_skill_set_examples(previous)]
        self.table.weight.copy_(vectors)

    def forward(self, units: Index) -> Tensor:
        return lookup_embedding(self.table, units)
