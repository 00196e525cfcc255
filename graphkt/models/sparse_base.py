"""The base class of FM and DeepFM. It imports torch only if the field `pebg` is used."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from graphkt.features.sparse.encoder import FeatureEncoder, FeatureSpec
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.model import Model

if TYPE_CHECKING:
    from graphkt.training.runtime import Device


class SparseModel(Model, built_in=True):
    """A model whose inputs are the sparse fields that its setting `features` names."""

    can_update = True
    features: FeatureSpec
    device: "Device"
    encoder_: FeatureEncoder

    def _fit_encoder(self, features: FeatureSpec, log: Log, previous: "SparseModel | None") -> None:
        if previous is None:
            self.encoder_ = FeatureEncoder.fit(features, log, self._embed_with_pebg)
        else:
            self.encoder_ = previous.encoder_.extend_values(log)

    def _embed_with_pebg(self, log: Log) -> np.ndarray:
        from graphkt.embeddings.pebg import PEBG

        return PEBG(seed=self.seed, device=self.device).fit(log).embeddings_

    @property
    def _post_answer_columns(self) -> list[str]:
        return self.encoder_.post_answer_columns

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return [] if self.features is None else ["question attributes"]

    def _list_columns(self, log: Log) -> list[str]:
        return self.encoder_.list_columns(self.catalog_)

    def _list_attributes(self) -> list[str]:
        return []
