"""The base class of question embeddings."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self, get_args

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor, nn

from graphkt.base.estimator import Estimator, Fit
from graphkt.data import Catalog, IndexedQuestions
from graphkt.data.attributes import AttributeEncoder
from graphkt.embeddings.encoder import Encoder
from graphkt.errors import SettingError
from graphkt.graph.array_graph import ArrayGraph
from graphkt.graph.catalog_graph import build_catalog_graph
from graphkt.graph.overlay import Edits, GraphPart, apply_label_free_steps
from graphkt.log import Log
from graphkt.nn.sequences import Index, upload
from graphkt.training.runtime import Device
from graphkt.utils.built_in import is_built_in

if TYPE_CHECKING:
    from optuna import Trial
    from torch_geometric.data import HeteroData


class QuestionEmbedding(Estimator, built_in=True):
    """Maps each question to a vector, for any head to read, as in `kt.DKT(MyEmbedding())`.

    A subclass implements `build`. Its module is trained together with the head.

    Attributes:
        inductive: Whether the module's vector is meaningful for a question of the graph that has no
            training answers. If not, its vector is imputed like a new question's.
    """

    # A model calls the hooks in this order: `_prepare_for_head`, `learn`, `_build_encoder` (which
    # calls `build` by default), `_compute_features` for each log, and `_finish_fit`.

    can_update = True  # unless a user's subclass overrides `learn`, whose state would be lost
    inductive: ClassVar[bool] = False
    pretrained: ClassVar[bool] = False
    # So that `build` gets the graph of the fit again after loading.
    attributes_: AttributeEncoder | None = None
    edits_: Edits | None = None
    _advice: ClassVar = "such as kt.PEBG()"

    def build(self, graph: "HeteroData", dim: int) -> nn.Module:
        """Return a module that maps a tensor of question indices in `graph` to their vectors.

        `dim` is the model's width, which the vectors need not have. It is called again after
        loading, and on a larger graph in `partial_fit`, where weights that have grown keep their
        previous values. So register buffers that come from the graph with `persistent=False`.
        """
        raise NotImplementedError

    def learn(self, fit: Fit) -> None:
        """Compute whatever `build` needs from `fit.log`, which holds no validation answer, and
        store it in attributes that end in `_`. The default does nothing."""

    def impute_vectors(self, items: IndexedQuestions, by_skills: np.ndarray) -> np.ndarray:
        """Return vectors for `items`, the questions that the module was not trained on.

        The default is `by_skills`: for each one, the mean vector of the questions that share its
        skills.
        """
        return by_skills

    def search_space(self, trial: "Trial") -> dict[str, object]:
        """Return this embedding's settings for `kt.tune` to try. The default has none."""
        return {}

    def __init_subclass__(cls, built_in: bool = False, **options: object) -> None:
        super().__init_subclass__(built_in, **options)
        if not built_in and "learn" in vars(cls) and "can_update" not in vars(cls):
            cls.can_update = False

    @property
    def _has_user_build(self) -> bool:
        """Whether `build` is a user's code, which may read any part of the graph."""
        return not is_built_in(type(self).build)

    def _list_graph_parts(self) -> Collection[GraphPart]:
        if self._has_user_build:  # `build` gets a single graph, which cannot be cross-fitted
            return [part for part in get_args(GraphPart) if part != "labelled edges"]
        return super()._list_graph_parts()

    def _list_transformed_graphs(self) -> list[ArrayGraph]:
        """Return the graphs that a user's transforms made in the fit, indexed by `catalog_`."""
        return []

    def _fit_inplace(self, fit: Fit) -> Self:
        if self._has_user_build and fit.previous is not None:
            self.attributes_, self.edits_ = fit.previous.attributes_, fit.previous.edits_
        elif self._has_user_build:
            self.attributes_ = fit.log.catalog.encoder
            self.edits_ = fit.log.edits and apply_label_free_steps(fit.log, fit.log.edits)
        return super()._fit_inplace(fit)

    def _prepare_for_head(
        self, fit: Fit, seed: int, device: Device, finetune: bool
    ) -> "QuestionEmbedding":
        """Return the embedding that a model fits and stores in place of this one.

        `seed`, `device` and `finetune` are the model's settings. The default is an unfitted clone;
        `PEBG` pre-trains on `fit` here, and returns only its vectors.
        """
        return clone(self)  # type: ignore[no-any-return]

    def _build_encoder(self, dim: int) -> Encoder:
        """Return a new `Encoder` for the fitted state, in a fit and after loading.

        The default calls `build`. An embedding that must not load PyG, as any `HeteroData` does,
        or that stores another graph overrides this instead.
        """
        # A built-in `build` reads only the tags, so the attributes are not encoded for it.
        catalog = self.catalog_ if self._has_user_build else replace(self.catalog_, attributes={})
        graph = build_catalog_graph(catalog, self.attributes_)
        if self.edits_ is not None:
            self.edits_.add_to(graph, catalog)
        module = self.build(graph, dim)
        return module if isinstance(module, Encoder) else _ModuleEncoder(module, not self.inductive)

    @property
    def _feature_dim(self) -> int:
        """The width of the result of `_compute_features`."""
        return 0

    def _compute_features(
        self, log: Log, items: IndexedQuestions, training: bool
    ) -> np.ndarray | None:
        """Return `[rows, _feature_dim]` inputs that the head reads besides the vectors, or None.

        With `training`, `log` is the training part, and no row's features may depend on its label.
        """
        return None

    def _finish_fit(self, fit: Fit) -> None:
        """Update the fitted state after the head is trained. `fit.log` now includes the validation
        answers."""

    def _add_attributes(self, catalog: Catalog, questions: np.ndarray) -> Catalog:
        """Return `catalog` with any attributes that this embedding supplies for the indices
        `questions`. It is called before the fit, and for new questions after it."""
        return catalog


class _ModuleEncoder(Encoder):
    """Adapts the module that a user's `build` returned."""

    anchor: Tensor

    def __init__(self, module: nn.Module, needs_answers: bool) -> None:
        super().__init__()
        self.module = module
        self.needs_answers = needs_answers
        self.register_buffer("anchor", torch.zeros(0), persistent=False)  # tracks the device
        with torch.no_grad():
            vectors = self.eval()(np.zeros(2, np.int64))
        if vectors.ndim != 2 or len(vectors) != 2:
            shape = list(vectors.shape)
            raise SettingError(f"for 2 questions, an embedding must return [2, width], got {shape}")
        self.dim = vectors.shape[1]

    def forward(self, questions: Index) -> Tensor:
        return self.module(upload(questions, self.anchor.device))  # type: ignore[no-any-return]


def build_embedding_table(catalog: Catalog, vectors: np.ndarray) -> pd.DataFrame:
    columns = [f"e{i}" for i in range(vectors.shape[1])]
    return pd.DataFrame(vectors, pd.Index(catalog.questions.names, name="question"), columns)
