"""The weights that `python -m graphkt.pretraining` learned from simulated courses."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from graphkt import storage
from graphkt.features.dense.scaler import FeatureScales

WEIGHTS_PATH = Path(__file__).with_name("pretrained.safetensors")


@storage.storable("Prior", 1, "scales dim head coefficients")
@dataclass(frozen=True, eq=False)
class PretrainedPrior:
    scales: FeatureScales
    dim: int
    head: dict[str, np.ndarray]  # the weights of a `GraphKTHead` that reads the features alone
    coefficients: np.ndarray  # of a logistic regression on them, and last its intercept

    @property
    def member_count(self) -> int:
        return len(self.head["direct.bias"])


@cache
def load_pretrained_prior() -> PretrainedPrior:
    prior: PretrainedPrior = storage.read_object(WEIGHTS_PATH, "prior")
    return prior
