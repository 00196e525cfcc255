"""Selection and standardization of raw features."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from graphkt.features.dense import delays
from graphkt.features.dense.extractor import DIFFICULTY, FORGETTING_NAMES, list_feature_names
from graphkt.features.dense.names import find_feature_indices
from graphkt.storage import storable
from graphkt.utils.jit import compiled

_STD_FLOOR = 0.01


@storable("Scales", 1, "names low high mean std")
@dataclass(frozen=True, eq=False)
class FeatureScales:
    """The features that a model reads, by name, with their range and scale in training."""

    names: list[str]
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    columns: np.ndarray = field(init=False)  # indices of `names` in this release's features

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", find_feature_indices(self.names, list_feature_names()))

    @property
    def delay_dim(self) -> int:
        """The number of delay features, which come last."""
        return sum(name in delays.NAMES for name in self.names)

    @classmethod
    def from_features(cls, x: np.ndarray) -> "FeatureScales":
        """Fit on the raw features `x`. Constant ones are dropped, except the difficulty."""
        names, low, high = list_feature_names(), x.min(axis=0), x.max(axis=0)
        varying = np.array(names)[low < high]
        mean = x.mean(axis=0, dtype=float).astype(np.float32)
        std = (x.std(axis=0, dtype=float) + _STD_FLOOR).astype(np.float32)
        # These stay 0 without timestamps, so that a network need not read them then.
        mean[-len(FORGETTING_NAMES) :] = 0
        is_delay = np.isin(names, delays.NAMES)  # a curve keeps falling beyond the training delays
        low[is_delay], high[is_delay], std[is_delay] = 0, np.inf, 1
        scales = cls(names, low, high, mean, std)
        return scales.select_features({DIFFICULTY, *varying})

    def select_features(self, names: Collection[str]) -> "FeatureScales":
        is_selected = np.array([name in names for name in self.names])
        arrays = (array[is_selected] for array in (self.low, self.high, self.mean, self.std))
        return FeatureScales([name for name in self.names if name in names], *arrays)

    def standardize(self, raw: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Select and scale columns of `raw`, clipped so that a long history cannot extrapolate."""
        x = np.empty((len(raw), len(self.names)), np.float32) if out is None else out
        _standardize_rows(raw, self.columns, self.low, self.high, self.mean, self.std, x)
        return x


@compiled(error_model="numpy")
def _standardize_rows(
    raw: np.ndarray,
    columns: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    mean: np.ndarray,
    std: np.ndarray,
    x: np.ndarray,
) -> None:
    for row in range(len(x)):
        for c in range(len(columns)):
            x[row, c] = raw[row, np.uintp(columns[c])]
        for c in range(len(columns)):  # separate from the gather, so that it is vectorized
            x[row, c] = (min(max(x[row, c], low[c]), high[c]) - mean[c]) / std[c]
