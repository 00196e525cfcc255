"""The `GNN` embedding: any PyG network on any graph."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, field
from functools import partial
from typing import TYPE_CHECKING, get_args

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import clone
from torch import nn

from graphkt.arguments import Count, Natural, require
from graphkt.base.estimator import Fit, as_fitted
from graphkt.base.params import generate_init
from graphkt.embeddings.base import QuestionEmbedding, build_embedding_table
from graphkt.embeddings.difficulty import WithDifficulty
from graphkt.embeddings.encoder import Encoder
from graphkt.embeddings.gnn.encoder import (
    FoldGraphs,
    GraphEncoder,
    NodeInputs,
    explain_missing_node_types,
)
from graphkt.embeddings.gnn.fitted_graph import FittedGraph, NewNodeBuilder
from graphkt.embeddings.gnn.pretraining import FrozenEncoder, pretrain
from graphkt.embeddings.gnn.reachability import count_required_hops, describe_unused_edges
from graphkt.errors import ArgumentError, SettingError
from graphkt.graph import deferred_transforms
from graphkt.graph.array_graph import ArrayGraph
from graphkt.graph.deferred_transforms import Transform
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.nn.gnn import Metadata, RelationalGNN
from graphkt.storage.user_code import UserCode, get_code_name
from graphkt.training.networks import (
    Weights,
    copy_weights,
    create_network,
    load_fitted_network,
    to_tensors,
)
from graphkt.training.runtime import Device
from graphkt.transforms import AddCoPracticeEdges, AddImplicitEdges
from graphkt.utils.built_in import is_built_in
from graphkt.utils.logging import log_info

if TYPE_CHECKING:
    from optuna import Trial

_MAX_FULL_GRAPH_EDGES = 100_000  # on a larger graph, neighbours are sampled
_CUSTOM_MODULE_NEIGHBOURS = (10, 10)
_DEFAULT_MODULE_NEIGHBOURS = 2  # more did not improve the default network


@generate_init
class GNN(WithDifficulty, built_in=True):
    """A graph neural network as the embedding, trained together with any head.

    It reads the log's graph, after `transform`. Each node enters as a vector of `dim`
    numbers: a linear map of its attributes, plus a learned vector if it is a skill or has none.
    A new question is embedded from its attributes, its tags and its implicit edges.

    Args:
        module: A class or function that makes a torch module from `(metadata, dim)`. Its
            `forward(x_dict, edge_index_dict)` returns a dict with "question". It also gets
            `edge_weight_dict` and `edge_attr_dict` if it names them. By default
            `nn.RelationalGNN`, with a layer for each hop of `neighbours`, or else as many as your
            edges need. `kt.load` needs your own again, in `modules=`.
        transform: A PyG transform, or a list of them. It runs inside the fit, and any log in it
            is replaced by the training answers. With neither a module, a transform nor a graph of
            your own, the nearest implicit and co-practice edges are added; `[]` adds none.
        neighbours: The count to sample at each hop, for each edge type. By default your
            module runs on the whole graph, and beyond 100,000 edges on samples of `[10, 10]`.
        pretrain: Train with PEBG's losses first. The head then reads fixed vectors, unless it
            has `finetune=True`.
        question_ids: Give each question a learned vector too. A new one has zeros.
        difficulty: Let the head also read each question's cross-fitted difficulty, smoothed
            over the edges between questions.

    Example:
        model = kt.DKT(kt.GNN()).fit(train)
        model = kt.SAKT(kt.GNN(MyConv, kt.transforms.AddImplicitEdges(top_k=10))).fit(train)
    """

    module: Callable[[Metadata, int], nn.Module] | None = None
    transform: Transform | Sequence[Transform] | None = None
    _: KW_ONLY
    dim: Count = 32
    neighbours: Sequence[Count] | None = None
    pretrain: bool = False
    question_ids: bool = False
    difficulty: bool = True
    seed: Natural = 0
    device: Device = None

    inductive = True
    graph_: FittedGraph = field(init=False)
    neighbours_: list[int] | None = field(init=False)
    with_ids_: list[str] = field(init=False)  # the node types that have learned vectors
    frozen_: bool = field(default=True, init=False)  # whether pre-trained weights are frozen
    weights_: Weights | None = field(default=None, init=False)  # from pre-training
    _graph_folds: FoldGraphs | None = field(default=None, init=False)
    _has_edges_to_check = False  # by the first network that is built
    _has_user_steps = False  # in the fit that made `graph_`

    def learn(self, fit: Fit) -> None:
        if (previous := fit.previous) is not None:
            graph = previous.graph_
            self.graph_ = graph.extend_to_catalog(self.catalog_, previous.catalog_, self.seed)
            if _has_user_edges(fit.log):
                log_info(
                    "GNN: partial_fit keeps the first fit's graph, and adds only questions and tags"
                )
            self.neighbours_, self.with_ids_ = previous.neighbours_, previous.with_ids_
            self.frozen_ = previous.frozen_
        else:
            steps = self._list_transforms(fit.log)
            self.graph_, self._graph_folds = FittedGraph.fit(fit.log, steps, self.seed)
            deferred_steps = fit.log.edits.steps if fit.log.edits else ()
            self._has_user_steps = not all(map(is_built_in, [*deferred_steps, *steps]))
            self._has_edges_to_check = self.transform is not None or _has_user_edges(fit.log)
            self.neighbours_ = self._choose_neighbours(fit.log)
            self.with_ids_ = self._list_node_types_with_ids()
        super().learn(fit)
        if self.pretrain or not self._is_nested:  # a standalone GNN has no head to train with
            weights = None if previous is None else previous.weights_
            encoder = create_network(self._build_graph_encoder, self.seed, self.device, weights)
            if weights is None:
                pretrain(encoder, fit, self.seed)
            elif previous is not None:
                with torch.no_grad():
                    encoder.init_new_weights(torch.empty(0), self.catalog_, previous.catalog_)
            self.weights_ = copy_weights(encoder)

    def search_space(self, trial: "Trial") -> dict[str, object]:
        return {
            "dim": trial.suggest_categorical("dim", [16, 32, 64]),
            "question_ids": trial.suggest_categorical("question_ids", [False, True]),
        }

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.neighbours is not None and not len(self.neighbours):
            raise SettingError(f"neighbours needs at least one hop, got {self.neighbours!r}")
        if self.module is not None and not _is_module_factory(self.module):
            raise ArgumentError(
                "module must be a class or function that each fit can call with (metadata, dim), "
                f"which {get_code_name(self.module)} is not. A transform goes in transform=."
            )

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return get_args(GraphPart)

    def _list_transformed_graphs(self) -> list[ArrayGraph]:
        return [self.graph_.to_array_graph(self.catalog_)] if self._has_user_steps else []

    def _should_add_default_edges(self, log: Log) -> bool:
        return self.module is None and self.transform is None and not _has_user_edges(log)

    def _list_transforms(self, log: Log) -> list[Transform]:
        if self._should_add_default_edges(log):
            return [AddImplicitEdges(top_k=10), AddCoPracticeEdges(top_k=32, coordinates=32)]
        return deferred_transforms.flatten_transforms(self.transform)

    def _choose_neighbours(self, log: Log) -> list[int] | None:
        if self.neighbours is not None:
            return list(self.neighbours)
        if self._should_add_default_edges(log):
            return [_DEFAULT_MODULE_NEIGHBOURS]
        if self.module is None:
            return [_DEFAULT_MODULE_NEIGHBOURS] * count_required_hops(self.graph_.graph.edges)
        if self.graph_.graph.num_edges <= _MAX_FULL_GRAPH_EDGES:
            return None
        log_info(f"GNN: the graph is large; sampling neighbours={list(_CUSTOM_MODULE_NEIGHBOURS)}")
        return list(_CUSTOM_MODULE_NEIGHBOURS)

    def _list_node_types_with_ids(self) -> list[str]:
        """Return the node types whose features do not distinguish their nodes.

        Types made from labels are excluded, since cross-fitting reindexes them.
        """
        graph = self.graph_.graph
        others = self._graph_folds.graphs if self._graph_folds else []
        node_types = ["question", "skill"] if self.question_ids else ["skill"]
        for node_type, x in graph.features.items():
            is_fixed = all(len(other.features[node_type]) == len(x) for other in others)
            if node_type not in ("question", "skill") and is_fixed and (x == x[:1]).all():
                node_types.append(node_type)
        return node_types

    def _build_neighbour_design(self) -> sparse.csr_array | None:
        means = self.graph_.build_neighbour_means()
        return sparse.hstack(means, format="csr") if means else None

    def _finish_fit(self, fit: Fit) -> None:
        super()._finish_fit(fit)
        self._graph_folds = None

    def _prepare_for_head(
        self, fit: Fit, seed: int, device: Device, finetune: bool
    ) -> QuestionEmbedding:
        embedding = clone(self).set_params(seed=self.seed + seed, device=self.device or device)
        embedding.frozen_ = not finetune
        return embedding  # type: ignore[no-any-return]

    def _build_graph_encoder(self) -> GraphEncoder:
        graph = self.graph_.graph
        metadata = (list(graph.features), list(graph.edges))
        module = self.module or partial(RelationalGNN, layers=len(self.neighbours_ or ()))
        with explain_missing_node_types(graph):
            network = module(metadata, self.dim)
        require("what the GNN's module made", network, nn.Module)
        inputs = {
            name: NodeInputs(name, x.shape[1], len(x) * (name in self.with_ids_), self.dim)
            for name, x in graph.features.items()
        }
        new_nodes = NewNodeBuilder(self.graph_, self.catalog_).build_nodes
        folds = self._graph_folds
        encoder = GraphEncoder(network, inputs, graph, self.neighbours_, new_nodes, folds)
        if self._has_edges_to_check:
            self._has_edges_to_check = False
            for warning in describe_unused_edges(encoder, self.difficulty):
                log_info(f"GNN: {warning}")
        return encoder

    def _build_encoder(self, dim: int) -> Encoder:
        encoder = self._build_graph_encoder()
        if self.weights_ is None:
            return encoder
        encoder.load_state_dict(to_tensors(self.weights_))
        return FrozenEncoder(encoder) if self.frozen_ else encoder

    @as_fitted
    def embeddings(self) -> pd.DataFrame:
        """Return a row for each question, indexed by id, from a GNN that was fitted by itself."""
        assert self.weights_ is not None
        encoder = load_fitted_network(self._build_graph_encoder, self.device, self.weights_)
        vectors = encoder(np.arange(len(self.catalog_.questions)))
        return build_embedding_table(self.catalog_, vectors.cpu().numpy())

    def _to_stored(self) -> dict[str, object]:
        stored = super()._to_stored()
        settings = stored["settings"]
        assert isinstance(settings, dict)
        if settings.get("module") is not None:
            settings["module"] = UserCode(get_code_name(settings["module"]), needed=True)
        if settings.get("transform") is not None:
            transforms = deferred_transforms.flatten_transforms(settings["transform"])
            settings["transform"] = deferred_transforms.serialize_transforms(transforms)
        return stored


def _is_module_factory(module: Callable[..., object]) -> bool:
    try:
        inspect.signature(module).bind("metadata", "dim")
    except TypeError:
        return False
    return not isinstance(module, nn.Module)  # an instance's signature accepts any arguments


def _has_user_edges(log: Log) -> bool:
    return log.edits is not None and log.edits.has_edges
