"""The methods that expose a fitted sequence model's vectors, torch module and hidden states."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from graphkt.arguments import Count
from graphkt.base.fitted_state import FittedStateMixin, as_fitted
from graphkt.base.predictor import BLOCK_ROWS
from graphkt.data import Catalog, IndexedQuestions
from graphkt.embeddings.base import build_embedding_table
from graphkt.log import Log
from graphkt.log.batches import plan_windows
from graphkt.sequential.network import Network, StudentBatch
from graphkt.sequential.runner import HeadInputs, HeadRunner
from graphkt.training.networks import Weights, load_network
from graphkt.training.runtime import Device

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class InspectionMixin(FittedStateMixin):
    """The read-only methods of `SequenceModel`."""

    if TYPE_CHECKING:  # `SequenceModel` defines these
        device: Device
        catalog_: Catalog
        weights_: Weights

        @property
        def _runner(self) -> HeadRunner: ...
        def _build_network(self) -> Network: ...
        def _index_log(self, log: Log) -> IndexedQuestions: ...
        def _build_prediction_inputs(self, log: Log, items: IndexedQuestions) -> HeadInputs: ...

    @as_fitted
    def embeddings(self) -> pd.DataFrame:
        """Return the vector that the head reads for each question, indexed by question id."""
        vectors = self._runner.vectors.gather_all_vectors(self.catalog_.items)
        return build_embedding_table(self.catalog_, vectors)

    @as_fitted
    def get_module(self) -> Network:
        """Return a copy of the trained torch module, in evaluation mode. It maps a batch from
        `iter_batches` to logits."""
        return load_network(self._build_network, self.device, self.weights_)

    @as_fitted
    def iter_batches(self, log: Log, batch_size: Count = 4096) -> Iterator[StudentBatch]:
        """Yield the inputs of `get_module()` for `log`: whole histories, with about `batch_size`
        answers in all."""
        items, runner = self._index_log(log), self._runner
        first_position = 0
        for block in log.iter_blocks(BLOCK_ROWS):
            inputs = self._build_prediction_inputs(block, items)
            positions = np.where(block.is_target, first_position + block.is_target.cumsum() - 1, -1)
            first_position += len(block)
            for window in plan_windows(block, batch_size, max_length=len(block.question)):
                yield StudentBatch(inputs, items, runner.vectors, window, positions)

    @as_fitted
    @torch.no_grad()
    def compute_states(self, log: Log) -> np.ndarray:
        """Return the head's hidden state before each answer, `[rows, width]`, in the order of
        `predict`."""
        network = self.get_module()
        parts = [(b.rows, network.compute_states(b).cpu().numpy()) for b in self.iter_batches(log)]
        rows, states = map(np.concatenate, zip(*parts, strict=True))
        return states[np.argsort(rows)]  # type: ignore[no-any-return]

    @as_fitted
    def get_graph_module(self, log: Log) -> tuple[torch.nn.Module, "HeteroData"]:
        """Return a copy of a `GNN` embedding and its head for PyG's `Explainer`, and its graph.

        `module(graph.x_dict, graph.edge_index_dict)` gives the logits of `log`, in the order of
        `predict`. The graph has the edges that predictions use, of the types that affect `log`.
        """
        from graphkt.sequential.graph_module import GraphModule

        module = GraphModule(self.get_module(), list(self.iter_batches(log)))
        return module, module.build_graph(self.catalog_)
