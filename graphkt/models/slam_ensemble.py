"""Factorization machines stacked under boosted trees."""

from collections.abc import Collection
from dataclasses import KW_ONLY, field, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from graphkt.arguments import Count, Natural
from graphkt.base.estimator import Fit
from graphkt.base.params import generate_init
from graphkt.data import IndexedQuestions
from graphkt.features import slam
from graphkt.features.dense.names import find_feature_indices
from graphkt.features.dense.pipeline import FeaturePipeline, FoldStatistics
from graphkt.features.slam import SlamFeatures
from graphkt.features.sparse.encoder import FeatureEncoder, FeatureSpec
from graphkt.features.sparse.fields import FieldInputs
from graphkt.features.student_sums import State, as_states
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.log.folds import assign_folds
from graphkt.model import Model
from graphkt.models.deepfm import DeepFM
from graphkt.models.fm import FM
from graphkt.models.search_spaces import Trial
from graphkt.solvers import gibbs
from graphkt.solvers.trees import BoostedTrees
from graphkt.training.runtime import Device
from graphkt.utils import ragged
from graphkt.utils.logging import log_info

_FOLD_COUNT = 5
SLAM_FIELDS = (
    "student", "question", "part_of_speech", "dependency_label", "exercise_index", "country",
    "client", "session", "format", "bins(time)*format", "category(prompt)", "prompt*word",
    "previous_word*word", "student*lesson",
)  # fmt: skip
_MAX_TREE_ROWS = 1_000_000
_TREE_WEIGHT = 0.7  # of the logit; the rest is the DeepFM's
_DEEP_RANK = 4
_MIN_PROBABILITY = 1e-6


@generate_init
class SLAMEnsemble(Model, built_in=True):
    """Boosted trees over a Bayesian `FM`, averaged with a field-aware `DeepFM`.

    The trees read the FM's out-of-fold output, `GraphKT`'s features, and the learner's label-free
    SLAM features. On a log that is not SLAM's, the machines take its default fields and there are
    no SLAM features.

    Args:
        features, rank, sweeps: The FM's. The DeepFM has the same features.
        trees: How many trees are boosted.

    Example:
        model = kt.SLAMEnsemble().fit(kt.datasets.SLAM(track="es_en").train)
    """

    features: FeatureSpec = None
    rank: Natural = 10
    _: KW_ONLY
    sweeps: Count = 200
    trees: Count = 300
    max_epochs: Count = 50
    seed: Natural = 0
    device: Device = None

    can_update = True
    machine_: FM = field(init=False)
    deep_: DeepFM = field(init=False)
    habits_: SlamFeatures | None = field(init=False)
    evidence_: FeaturePipeline = field(init=False)
    trees_: BoostedTrees = field(init=False)
    tree_inputs_: list[str] = field(init=False)
    tree_share_: float = field(init=False)

    def learn(self, fit: Fit) -> None:
        previous = fit.previous
        self.habits_ = previous.habits_ if previous else None
        if previous is None and fit.log.columns.keys() >= slam.COLUMNS:
            self.habits_ = SlamFeatures.fit(
                FieldInputs(fit.log, self.catalog_.items, self.catalog_)
            )
        features = SLAM_FIELDS if self.features is None and self.habits_ else self.features
        fm = FM(features, self.rank, sweeps=self.sweeps, seed=self.seed)
        deep = DeepFM(features, _DEEP_RANK, field_aware=True, max_epochs=self.max_epochs)
        deep.set_params(seed=self.seed, device=self.device)
        self.machine_ = fm._fit_inplace(fit.for_submodel("", previous and previous.machine_))
        self.deep_ = deep._fit_inplace(fit.for_submodel("", previous and previous.deep_))
        pipeline = previous and previous.evidence_.reindex_skill_sets(fit.former_sets)
        without = "bank_order", "forgetting"
        self.evidence_, folds = FeaturePipeline.fit(fit.log, self.seed, without, pipeline)
        # `partial_fit` updates the component models, and keeps the trees that combine them.
        self.trees_ = previous.trees_ if previous else self._fit_trees(fit, folds)
        self.tree_inputs_ = previous.tree_inputs_ if previous else self._list_input_names()
        self.tree_share_ = previous.tree_share_ if previous else _TREE_WEIGHT

    def _list_input_names(self) -> list[str]:
        """Return the column names of `_compute_fm_terms`, then of `_compute_context_features`."""
        fields = enumerate(self.machine_.encoder_.names)  # numbered, since a name may repeat
        terms = [f"FM term {index}: {name}" for index, name in fields]
        slam_names = [f"habits: {name}" for name in self.habits_.names] if self.habits_ else []
        return ["FM logit", *terms, *self.evidence_.names, *slam_names]

    def _fit_trees(self, fit: Fit, folds: FoldStatistics | None) -> BoostedTrees:
        fold = _assign_row_folds(fit.log, self.seed)
        terms = self._compute_out_of_fold_terms(fit, fold)
        indexed_log = replace(fit.log, columns=fit.log.columns | {"_row": np.arange(len(fold))})
        log = indexed_log.sample(_MAX_TREE_ROWS, self.seed)
        rows = np.asarray(log.columns["_row"])
        # For a blind split, the trees must train on histories that are as stale as that split's.
        stale = replace(log, columns=log.columns | {"step": fold[rows]}) if log.split_blind else log
        context, _ = self._compute_context_features(log, stale, self.catalog_.items, None, folds)
        x = np.hstack([terms[rows], context])[log.is_target]
        log_info(f"SLAMEnsemble: boosting {self.trees} trees on cpu")
        return BoostedTrees.fit(x, log.correct[log.is_target], self.trees, self.seed)

    def _compute_out_of_fold_terms(self, fit: Fit, fold: np.ndarray) -> np.ndarray:
        """Return each row's FM terms, from an FM that was fitted without that row's `fold`."""
        encoder = self.machine_.encoder_
        is_target = fit.log.is_target
        x = encoder.build_matrix(fit.log)
        correct = fit.log.correct[is_target]
        terms = np.zeros((len(is_target), len(encoder.fields) + 1), np.float32)
        for fold_index in np.unique(fold[is_target]).tolist():
            is_kept = fold[is_target] != fold_index
            sampler = gibbs.GibbsSampler(x[is_kept], correct[is_kept], encoder.bounds, self.rank)
            seed = self.seed + 1 + fold_index
            label = f"FM without fold {fold_index + 1}"
            draws = sampler.run(self.sweeps, self.machine_.draws, seed, label, fit.checkpoint)
            terms[is_target & (fold == fold_index)] = _compute_fm_terms(x[~is_kept], draws, encoder)
        return terms

    def _compute_context_features(
        self,
        log: Log,
        labels: Log,
        items: IndexedQuestions,
        state: State | None,
        folds: FoldStatistics | None = None,
    ) -> tuple[np.ndarray, State]:
        """Return GraphKT's features of the log `labels`, the SLAM features, and the next state."""
        states = as_states(labels, _get_substate(state, "evidence"))
        features, _, next_states = self.evidence_.transform(labels, items, states, folds)
        rows = FieldInputs(log, items, self.catalog_, state)
        if self.habits_ is not None:
            features = np.hstack([features, self.habits_.compute_features(rows)])
        return features, rows.new_state | {"evidence": next(next_states, {})}

    @property
    def _post_answer_columns(self) -> list[str]:
        slam_names = ["time"] if self.habits_ else []
        return list(dict.fromkeys([*self.machine_._post_answer_columns, *slam_names]))

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return ["question attributes"]

    def _list_columns(self, log: Log) -> list[str]:
        slam_names = sorted(slam.COLUMNS) if self.habits_ else []
        field_columns = [*self.machine_._list_columns(log), *self.deep_._list_columns(log)]
        return [*field_columns, *self.evidence_.list_columns(log), *slam_names]

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        encoder = self.machine_.encoder_
        x, counts = encoder.encode(log, items, self.catalog_, _get_substate(state, "counts"))
        network = self.deep_._take_snapshot()
        network.device = self.device
        deep, deep_counts = network.trace(log, items, _get_substate(state, "deep"))
        context, state = self._compute_context_features(log, log, items, state)
        inputs = np.hstack([_compute_fm_terms(x, self.machine_.draws_, encoder), context])
        columns = find_feature_indices(self.tree_inputs_, available=self._list_input_names())
        boosted = self.trees_.compute_logits(inputs.take(columns, 1))
        logits = self.tree_share_ * boosted + (1 - self.tree_share_) * _to_finite_logit(deep)
        return expit(logits), state | {"counts": counts, "deep": deep_counts}

    def search_space(self, trial: Trial) -> dict[str, object]:
        return {
            "rank": trial.suggest_int("rank", 4, 24),
            "trees": trial.suggest_int("trees", 100, 1500, log=True),
        }


def _get_substate(state: State | None, name: str) -> State | None:
    """Return `state[name]`: None in batch prediction, and empty before a learner's first answer."""
    return None if state is None else state.get(name, {})


def _assign_row_folds(log: Log, seed: int) -> np.ndarray:
    """Return each row's fold: by segment of the history for a temporal split, else by student."""
    if log.split_by in ("time", "date"):
        position = log.step_start - log.offsets[log.student]
        return np.asarray(position * _FOLD_COUNT // np.diff(log.offsets)[log.student])
    return assign_folds(log, _FOLD_COUNT, seed)[log.student]


def _compute_fm_terms(
    x: sparse.csr_array, draws: np.ndarray, encoder: FeatureEncoder
) -> np.ndarray:
    """Return the FM's logit, and each field's linear term relative to that of an unseen value."""
    unique_features, inverse_index = np.unique(x.indices, return_inverse=True)
    field_count = len(encoder.fields)
    field = encoder.bounds.searchsorted(unique_features, "right") - 1
    differences = draws[:, unique_features, 0] - draws[:, encoder.bounds[field], 0]
    weights = differences.mean(axis=0, dtype=float)
    cell = ragged.compute_list_indices(x.indptr) * field_count + field[inverse_index]
    linear = np.bincount(cell, weights[inverse_index] * x.data, x.shape[0] * field_count)
    logits = _to_finite_logit(gibbs.compute_mean_probability(x, draws, "probit"))
    return np.column_stack([logits, linear.reshape(-1, field_count)]).astype(np.float32)


def _to_finite_logit(probability: np.ndarray) -> np.ndarray:
    return logit(probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
