"""A sequence model's validation score, in static batches on the device."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from graphkt.embeddings.encoder import Encoder, QuestionVectors
from graphkt.log.batches import plan_windows
from graphkt.nn.heads.base import Head
from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import upload
from graphkt.nn.tags import Tags
from graphkt.sequential.network import Network
from graphkt.sequential.runner import HeadInputs
from graphkt.sequential.static_batches import Capacity, DeviceBlock, StaticRunner
from graphkt.sequential.training import choose_window_length
from graphkt.training.cuda_graphs import CudaGraphs
from graphkt.training.scoring import DeviceScorer
from graphkt.training.task import Score


class StaticValidation:
    """Predicts `inputs.log` as a `HeadRunner` would, in batches as large as those of training.

    Args:
        trained: Whether each question has training answers.
        build_vectors: Imputes the vectors of questions that have none, on the host.
    """

    def __init__(
        self,
        inputs: HeadInputs,
        batch_size: int,
        trained: np.ndarray,
        build_vectors: Callable[[Encoder], QuestionVectors],
    ) -> None:
        self.inputs = inputs
        self.batch_size = batch_size
        self.trained = trained
        self.build_vectors = build_vectors
        self.device = inputs.answers.device
        self.vectors: Tensor | None = None  # of the log's distinct questions

    @cached_property
    def _questions(self) -> np.ndarray:
        return np.unique(self.inputs.log.question)

    @cached_property
    def _batches(self) -> tuple[StaticRunner, Tensor]:
        log = self.inputs.log
        units = np.searchsorted(self._questions[:-1], np.arange(log.num_questions))
        block = DeviceBlock(
            self.inputs, units, Tags(log.catalog.build_tag_matrix(with_null_skill=True))
        )
        windows = plan_windows(log, self.batch_size, choose_window_length(self.batch_size))
        runner = StaticRunner(block, Capacity.measure(windows).add_margin())
        return runner, runner.upload_plans(windows)

    @cached_property
    def _probabilities(self) -> Tensor:
        """The last element receives the padding."""
        return self.inputs.answers.new_zeros(len(self.inputs.answers) + 1)

    @cached_property
    def _scorer(self) -> DeviceScorer:
        return DeviceScorer(self.inputs.log.correct, self.inputs.log.scored(), self.device)

    def __call__(self, network: Network, graphs: CudaGraphs) -> Score:
        vectors = self._compute_vectors(network.encoder)
        self.vectors = vectors.clone() if self.vectors is None else self.vectors.copy_(vectors)
        for plan in self._batches[1]:
            graphs.run(self._predict, network.head, plan=plan)
        return self._scorer.score(self._probabilities[:-1])

    def _compute_vectors(self, encoder: Encoder) -> Tensor:
        items = self.inputs.log.catalog.items
        units = encoder.get_unit_indices(items)
        queried_units = units[self._questions]
        if not encoder.needs_answers or np.bincount(units, self.trained)[queried_units].all():
            return encoder(upload(queried_units.astype(np.int64), self.device))  # type: ignore[no-any-return]
        table = self.build_vectors(encoder)
        return upload(
            table.gather_vectors(items, table.get_indices(items)[self._questions]), self.device
        )

    def _predict(self, head: Head, plan: Tensor) -> None:
        runner, probabilities = self._batches[0], self._probabilities
        assert self.vectors is not None
        batch = runner.build_rows(plan)
        logits = runner.run_head(head, partial(gather_rows, self.vectors), batch)
        rows = batch.rows.where(batch.sequences.row_mask, len(probabilities) - 1)
        probabilities.index_copy_(0, rows, logits.sigmoid().mean(1))
