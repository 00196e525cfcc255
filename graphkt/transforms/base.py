"""The base classes of graphkt's transforms, and their shared helpers."""

import copy
from typing import ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from graphkt.arguments import checked, require
from graphkt.data import Ids
from graphkt.errors import SettingError
from graphkt.graph.deferred_transforms import GraphProvenance, Transform, compute_fingerprint
from graphkt.graph.edge_types import REVERSE_EDGE_TYPES, EdgeType
from graphkt.graph.hetero_data import to_edge_index
from graphkt.log import Log
from graphkt.utils import ragged
from graphkt.utils.built_in import is_built_in


class RepeatableTransform(BaseTransform):
    """A transform that records itself in a graph's provenance, so that a fit can run it again.

    A graph has a provenance once a `LogTransform` has read answers.
    """

    def __call__(self, data: HeteroData) -> HeteroData:
        require("the graph", data, HeteroData)
        provenance = self._get_provenance(data)
        result = super().__call__(data)
        if provenance is not None:
            steps: tuple[Transform, ...] = (*provenance.steps, self)
            fingerprint = compute_fingerprint(result)
            result._provenance = GraphProvenance(provenance.before, steps, fingerprint)
        return result

    def _get_provenance(self, data: HeteroData) -> GraphProvenance | None:
        """Return None if `data` has no provenance, or changed after the last recorded transform."""
        provenance: GraphProvenance | None = getattr(data, "_provenance", None)
        is_current = provenance and provenance.fingerprint == compute_fingerprint(data)
        return provenance if is_current else None

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)  # cloning a model must not copy a whole log

    def __repr__(self) -> str:
        shown = (item for item in vars(self).items() if item[0] != "log" and item[0][0] != "_")
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown)})"


class LogTransform(RepeatableTransform):
    """A transform that makes nodes, edges or attributes from answers.

    A subclass defines `forward(data)`, which reads `self.log`. Inside a fit it is constructed
    again, and `self.log` is the answers that may be learned from, whatever log was given here.

    Attributes:
        uses_labels: If so, it is cross-fitted: it runs again without each fold of the training
            students, who are trained on that graph. If not, its log in a fit has no labels, nor any
            column that is known only after an answer, such as `score` or `response_time`.
    """

    uses_labels: ClassVar[bool] = True
    log: Log

    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        transform = super().__new__(cls)
        transform._arguments = args, kwargs
        return transform

    @checked
    def __init__(self, log: Log | None = None) -> None:
        if log is not None:
            self.log = log

    def __call__(self, data: HeteroData) -> HeteroData:
        if getattr(self, "log", None) is None:
            name = type(self).__name__
            raise SettingError(f"outside a fit, {name} needs its answers: use {name}(log)")
        return super().__call__(data)

    def _copy_with_log(self, log: Log) -> Self:
        """Return a copy that reads `log`. A user's transform is constructed again, so that it
        retains nothing computed from another log."""
        args, kwargs = self._arguments
        if is_built_in(type(self)):
            transform = copy.copy(self)
        else:
            args = tuple(log if isinstance(value, Log) else value for value in args)
            kwargs = {name: log if isinstance(v, Log) else v for name, v in kwargs.items()}
            transform = type(self)(*args, **kwargs)  # type: ignore[arg-type]
        transform.log = log
        return transform

    def _get_provenance(self, data: HeteroData) -> GraphProvenance | None:
        if hasattr(data, "_provenance"):
            return super()._get_provenance(data)
        return GraphProvenance(data.clone(), (), fingerprint=0)

    def question_nodes(self, data: HeteroData) -> np.ndarray:
        """Return the node index in `data` of each question of `self.log`, or -1."""
        questions = self.log.catalog.questions
        return Ids(getattr(data["question"], "ids", questions)).find(questions)


def add_edges(data: HeteroData, edge_type: EdgeType, weights: sparse.coo_array) -> None:
    """Add a row-to-column edge for each entry of `weights`, and its reverse type if one exists."""
    device = next((t.device for t in data["question"].values() if torch.is_tensor(t)), None)
    index = to_edge_index(weights).to(device)
    weight = torch.tensor(weights.data, dtype=torch.float32, device=device)
    data[edge_type].update({"edge_index": index, "edge_weight": weight})
    if reverse_type := REVERSE_EDGE_TYPES.get(edge_type):
        data[reverse_type].update({"edge_index": index.flip(0), "edge_weight": weight})


def select_edges(
    weights: sparse.coo_array, nodes: np.ndarray, node_count: int, top_k: int | None
) -> sparse.coo_array:
    """Return `weights` reindexed by `nodes`, with only the `top_k` heaviest edges into each node.

    Edges of a node whose entry in `nodes` is -1 are dropped.
    """
    sources, targets = nodes[weights.row], nodes[weights.col]
    selected = np.flatnonzero((sources >= 0) & (targets >= 0))
    if top_k is not None:
        selected = selected[np.lexsort((-weights.data[selected], targets[selected]))]
        run_starts = ragged.find_run_starts(ragged.mark_run_starts(targets[selected]))
        selected = selected[np.arange(len(selected)) - run_starts < top_k]
    index = sources[selected], targets[selected]
    return sparse.coo_array((weights.data[selected], index), (node_count, node_count))


def count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.coo_array:
    """Return a matrix of the count of each pair of `rows` and `columns`."""
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape).tocoo()
