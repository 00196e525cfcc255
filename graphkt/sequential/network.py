"""The trained torch module of a sequence model, and its batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.data import IndexedQuestions
from graphkt.embeddings.encoder import Encoder, QuestionVectors
from graphkt.errors import SettingError
from graphkt.log.batches import Window
from graphkt.nn.heads.base import Head
from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import upload
from graphkt.sequential.runner import HeadInputs
from graphkt.utils import ragged


@dataclass(frozen=True, eq=False, repr=False)
class StudentBatch:
    """Some students' whole histories: the input of the module from `model.get_module()`."""

    _inputs: HeadInputs
    _items: IndexedQuestions
    _vectors: QuestionVectors
    _window: Window
    _positions: np.ndarray  # of each row of `_inputs.log` in the whole log's frame; -1 for history

    @cached_property
    def _log_rows(self) -> np.ndarray:
        return ragged.concatenate_ranges(self._window.starts, self._window.stops)[1]

    @cached_property
    def _targets(self) -> np.ndarray:
        return np.flatnonzero(self._positions[self._log_rows] >= 0)

    @property
    def rows(self) -> np.ndarray:
        """`[rows]`: the position of each answer in `log.to_frame()` and `model.predict(log)`."""
        return self._positions[self._log_rows[self._targets]]  # type: ignore[no-any-return]

    @property
    def correct(self) -> Tensor:
        """`[rows]`: each answer's label, as a float."""
        return gather_rows(self._inputs.answers, self._log_rows[self._targets])[:, 0]

    def __repr__(self) -> str:
        return f"StudentBatch({len(self._window.students)} students, {len(self._targets)} rows)"

    def _run_head(
        self,
        head: Head,
        embed_units: Callable[[np.ndarray], Tensor],
        embed_skills: Callable[[], Tensor],
        recorded_states: list[Tensor] | None = None,
    ) -> Tensor:
        """Return the logits of `rows`. An ensemble's is that of its mean probability."""

        def lookup_vectors(vector_ids: np.ndarray) -> Tensor:
            imputed_ids, units = np.split(vector_ids, [np.searchsorted(vector_ids, 0)])
            imputed = self._vectors.gather_vectors(self._items, imputed_ids)
            vectors = upload(imputed, self._inputs.answers.device)
            return torch.cat([vectors, embed_units(units)]) if len(units) else vectors

        vector_ids = self._vectors.get_indices(self._items)
        arguments = head, self._items, vector_ids, lookup_vectors, self._window, None
        _, logits, _ = self._inputs.run(
            *arguments, embed_skills=embed_skills, recorded_states=recorded_states
        )
        logits = gather_rows(logits, self._targets)
        return logits[:, 0] if logits.shape[1] == 1 else logits.sigmoid().mean(1).logit()


class Network(nn.Module):
    """The module from `model.get_module()`.

    Attributes:
        encoder: The embedding's module. A `GNN`'s has the PyG network as `network`.
        head: The `kt.nn.Head`.
    """

    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, batch: StudentBatch) -> Tensor:
        """Return the logit of a correct answer for each of `batch.rows`."""
        return batch._run_head(self.head, self.encoder, self.encoder.embed_skills)

    def compute_states(self, batch: StudentBatch) -> Tensor:
        """Return the head's hidden state before each of `batch.rows`, `[rows, width]`."""
        states: list[Tensor] = []
        batch._run_head(self.head, self.encoder, self.encoder.embed_skills, states)
        if not states or any(len(part) != len(batch._log_rows) for part in states):
            raise SettingError(
                f"{type(self.head).__name__}.trace must call batch.record_states(hidden), with a "
                "tensor that has a row for each row of the batch"
            )
        joined = torch.cat([part.reshape(len(part), -1) for part in states], 1)
        return gather_rows(joined, batch._targets)
