"""Question vectors that the user supplies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from graphkt import storage
from graphkt.arguments import Count, Natural, format_suggestion
from graphkt.base.estimator import Fit
from graphkt.base.params import generate_init
from graphkt.data import Catalog, Ids, IndexedQuestions
from graphkt.data.attributes import VECTOR_WIDTH, AttributeEncoder, Projection
from graphkt.data.ids import as_ids, is_present, is_vectors
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.pretrained import VECTOR_STD, Pretrained
from graphkt.errors import DataError
from graphkt.graph.overlay import GraphPart
from graphkt.training.runtime import Device
from graphkt.utils import ragged
from graphkt.utils.logging import format_count, log_info

_TABLE_ATTRIBUTE = "given vectors"  # the attribute that a table's vectors become


@storage.storable("VectorTable", 1, "questions vectors")
@dataclass(frozen=True, eq=False)
class VectorTable:
    """A user's vectors as a storable setting, whose repr shows the digest of its content."""

    questions: Ids
    vectors: np.ndarray

    @classmethod
    def from_table(cls, table: pd.DataFrame | Mapping) -> "VectorTable":
        is_frame = isinstance(table, pd.DataFrame)
        names = as_ids(table.index if isinstance(table, pd.DataFrame) else list(table), "question")
        try:
            vectors = np.array(table if is_frame else [*table.values()], np.float32, order="C")
        except (TypeError, ValueError):
            vectors = np.zeros(0, np.float32)
        if vectors.ndim != 2 or not vectors.size:
            raise DataError(
                "vectors must hold equally many numbers for each question and nothing else, with "
                "the questions' ids as the index or the keys"
            )
        if (is_duplicate := pd.Index(names).duplicated()).any():
            raise DataError(f"vectors has the question {names[is_duplicate.argmax()]!r} twice")
        if (is_invalid := ~np.isfinite(vectors).all(axis=1)).any():
            name = names[is_invalid.argmax()]
            raise DataError(f"the vector of {name!r} has a missing or infinite number")
        return cls(Ids(names), vectors)

    def __deepcopy__(self, memo: object) -> "VectorTable":
        return self

    @cached_property
    def _digest(self) -> str:
        return storage.compute_digest(self)

    def __repr__(self) -> str:
        return f"<{format_count(len(self.questions), 'vector')}, {self._digest}>"


class Vectors(QuestionEmbedding, built_in=True):
    """Your own vector for each question, for the head to read and to inform its difficulty.

    A question without one gets the mean vector of those that share its skills.

    Args:
        vectors: A DataFrame indexed by question id, or a dict by id; either may hold questions
            that are added later. Or the name of a column of vectors in `questions=`.
        dim: Wider vectors are projected onto this many principal axes.

    Example:
        model = kt.DKT(kt.Vectors(frame)).fit(train)
    """

    vectors: VectorTable | str

    def __init__(
        self, vectors: pd.DataFrame | Mapping | str | VectorTable, *, dim: Count = VECTOR_WIDTH
    ) -> None:
        self.vectors = vectors  # type: ignore[assignment]
        self.dim = dim

    def __setattr__(self, name: str, value: object) -> None:
        is_table = name == "vectors" and isinstance(value, pd.DataFrame | Mapping)
        super().__setattr__(name, VectorTable.from_table(value) if is_table else value)  # type: ignore[arg-type]

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return ["question attributes"]

    def _add_attributes(self, catalog: Catalog, questions: np.ndarray) -> Catalog:
        self._check_settings()
        if isinstance(self.vectors, str):
            return catalog
        questions = questions[~catalog.has_attribute(_TABLE_ATTRIBUTE)[questions]]
        rows = self.vectors.questions.find(catalog.questions[questions])
        vectors = self.vectors.vectors[rows[rows >= 0]]
        return catalog.with_vectors(_TABLE_ATTRIBUTE, questions[rows >= 0], vectors)

    def _prepare_for_head(self, fit: Fit, seed: int, device: Device, finetune: bool) -> "Projected":
        catalog = fit.log.catalog
        name = self.vectors if isinstance(self.vectors, str) else _TABLE_ATTRIBUTE
        if is_vectors(catalog.attributes.get(name)) and catalog.has_attribute(name).any():
            return Projected(name, self.dim, finetune, seed=seed)
        if isinstance(self.vectors, str):
            others = [other for other, cells in catalog.attributes.items() if is_vectors(cells)]
            raise DataError(
                f"{fit.log.name} has no vectors called {name!r}{format_suggestion(name, others)} "
                "They are a column of equally long lists of numbers in read_log's questions=."
            )
        raise DataError(
            f"vectors has none of the questions of {fit.log.name}: its ids look like "
            f"{self.vectors.questions.names[0]!r}, not {catalog.questions.names[0]!r}"
        )


@generate_init
class Projected(Pretrained, built_in=True):
    """The part of `Vectors` or `Text` that a model stores: an attribute's scaled vectors."""

    attribute: str
    dim: Count = VECTOR_WIDTH
    finetune: bool = False
    difficulty: bool = True
    seed: Natural = 0

    projection_: Projection = field(init=False)

    def _fit_vectors(self, fit: Fit) -> None:
        catalog = fit.log.catalog
        raw_vectors = np.asarray(catalog.attributes[self.attribute])
        present = is_present(raw_vectors)
        if fit.previous is None:
            self.projection_ = Projection.fit(raw_vectors, self.dim)
        else:
            self.projection_ = fit.previous.projection_
        self.vectors_ = VECTOR_STD * self.projection_.transform(raw_vectors)
        if not present.all():
            by_skill = catalog.average_by_skill(self.vectors_, present)
            missing = catalog.items.take(np.flatnonzero(~present))
            by_tag = by_skill[missing.skills]
            self.vectors_[~present] = ragged.average_lists(missing.offsets, by_tag)
            count = format_count(len(missing), "question")
            log_info(f"{count} without a vector will be imputed from skills")

    def impute_vectors(self, items: IndexedQuestions, by_skills: np.ndarray) -> np.ndarray:
        attribute = AttributeEncoder({self.attribute: self.projection_})
        vectors = VECTOR_STD * attribute.transform(items.catalog, items.row)
        return np.where(vectors.any(axis=1, keepdims=True), vectors, by_skills)
