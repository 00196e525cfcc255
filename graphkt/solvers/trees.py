"""Boosted trees, fitted by scikit-learn and stored as plain arrays, so that no pickle is needed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from graphkt.storage import storable
from graphkt.utils.jit import compiled

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingClassifier

_FEATURE, _LOW, _HIGH, _MISSING = range(4)  # the columns of `splits`
_LEAF = -1  # the feature index of a leaf


@storable("Trees", 1, "base roots splits numbers", numbers="node_values")
@dataclass(frozen=True, eq=False)
class BoostedTrees:
    base: float
    roots: np.ndarray
    splits: np.ndarray  # by node: its feature, and the next node for a low, high or missing value
    node_values: np.ndarray  # by node: the threshold, or a leaf's value

    @classmethod
    def fit(cls, x: np.ndarray, correct: np.ndarray, tree_count: int, seed: int) -> "BoostedTrees":
        from sklearn.ensemble import HistGradientBoostingClassifier

        if correct.min() == correct.max():
            odds = (correct.sum() + 0.5) / (len(correct) - correct.sum() + 0.5)
            no_splits = np.zeros((0, 4), np.int64)
            return cls(float(np.log(odds)), np.zeros(0, np.int64), no_splits, np.zeros(0))
        booster = HistGradientBoostingClassifier(
            learning_rate=0.025,
            max_iter=tree_count,
            max_leaf_nodes=int(np.clip(len(x) // 3000, 6, 96)),
            min_samples_leaf=60,
            l2_regularization=30,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=seed,
        )
        return cls.from_booster(booster.fit(np.where(np.isnan(x).all(axis=0), 0, x), correct))

    @classmethod
    def from_booster(cls, booster: "HistGradientBoostingClassifier") -> "BoostedTrees":
        tables = [predictor.nodes for (predictor,) in booster._predictors]
        node_counts = [len(table) for table in tables]
        nodes = np.concatenate(tables)
        roots = np.cumsum([0, *node_counts[:-1]])
        low, high = (nodes[side] + roots.repeat(node_counts) for side in ("left", "right"))
        feature = np.where(nodes["is_leaf"], _LEAF, nodes["feature_idx"])
        missing = np.where(nodes["missing_go_to_left"], low, high)
        splits = np.stack([feature, low, high, missing], axis=1)
        node_values = np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"])
        return cls(booster._baseline_prediction.item(), roots, splits, node_values)

    def compute_logits(self, x: np.ndarray) -> np.ndarray:
        leaf_sums = _sum_leaf_values(x, self.roots, self.splits, self.node_values)
        return np.asarray(self.base + leaf_sums)


@compiled()
def _sum_leaf_values(
    x: np.ndarray, roots: np.ndarray, splits: np.ndarray, node_values: np.ndarray
) -> np.ndarray:
    totals = np.zeros(len(x))
    for row in range(len(x)):
        for node in roots:
            while splits[node, _FEATURE] != _LEAF:
                value = x[row, splits[node, _FEATURE]]
                side = _HIGH if value > node_values[node] else _LOW
                node = splits[node, _MISSING if np.isnan(value) else side]
            totals[row] += node_values[node]
    return totals
