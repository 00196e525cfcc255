"""The base class of AKT and simpleKT."""

from dataclasses import KW_ONLY
from typing import ClassVar

from torch import nn

from graphkt.arguments import Count, NonNegative
from graphkt.base.params import generate_init
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.ids import Embedding
from graphkt.embeddings.variation import Form, Variation
from graphkt.models.search_spaces import Trial, suggest_attention_settings
from graphkt.sequential.model import SequenceModel


@generate_init
class VariationModel(SequenceModel, built_in=True):
    """An attention model whose default embedding is a `Variation` of the form `_form`."""

    embedding: Embedding | None = None  # type: ignore[assignment]
    _: KW_ONLY
    layers: Count = 1
    heads: Count = 4
    context: Count = 200
    penalty: NonNegative = 0.0

    _form: ClassVar[Form]

    def _resolve_embedding(self) -> QuestionEmbedding:
        if self.embedding is None:
            return Variation(self._form, self.penalty)
        return super()._resolve_embedding()

    def _build_projection(self, question_dim: int, variation_dim: int) -> nn.Module:
        """Return the map from the embedding's vectors to the width of the default embedding's."""
        return nn.Identity() if self.embedding is None else nn.Linear(question_dim, variation_dim)

    def search_space(self, trial: Trial) -> dict[str, object]:
        return super().search_space(trial) | suggest_attention_settings(trial)
