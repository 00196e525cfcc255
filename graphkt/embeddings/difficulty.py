"""Embeddings whose head also reads each question's cross-fitted difficulty."""

import numpy as np
from scipy import sparse

from graphkt.base.estimator import Fit
from graphkt.data import IndexedQuestions
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.features.difficulty import (
    CrossFittedDifficulty,
    Difficulty,
    fit_difficulty,
    lookup_row_difficulty,
)
from graphkt.log import Log
from graphkt.solvers.pseudo_counts import compute_pseudo_count_fraction

_SCALE = 3.0  # offsets the weight of one feature against a whole vector


class WithDifficulty(QuestionEmbedding, built_in=True):
    """A subclass has the settings `difficulty` and `seed`, and calls `super().learn`."""

    difficulty: bool
    difficulty_: Difficulty | None = None
    difficulty_scale_: float
    _folds: CrossFittedDifficulty | None = None

    def learn(self, fit: Fit) -> None:
        # Identical labels give every question an extreme difficulty, which a barely trained head
        # would propagate to its logits.
        scale = _SCALE * (1 - compute_pseudo_count_fraction(fit.log.correct[fit.log.is_target]))
        self.difficulty_scale_ = scale if fit.previous is None else fit.previous.difficulty_scale_
        self._fit_difficulty(fit)

    def _fit_difficulty(self, fit: Fit) -> None:
        if self.difficulty:
            neighbours, previous = self._build_neighbour_design(), get_previous_difficulty(fit)
            self._folds = fit_difficulty(fit.log, self.seed, neighbours, previous)
            self.difficulty_ = self._folds.full

    def _build_neighbour_design(self) -> sparse.csr_array | None:
        """Return the `[questions, effects]` design matrix of effects shared with neighbours."""
        return None

    def _finish_fit(self, fit: Fit) -> None:
        self._fit_difficulty(fit)
        self._folds = None

    @property
    def _feature_dim(self) -> int:
        return int(self.difficulty)

    def _compute_features(
        self, log: Log, items: IndexedQuestions, training: bool
    ) -> np.ndarray | None:
        source = self._folds if training else self.difficulty_
        if source is None:
            return None
        return self.difficulty_scale_ * lookup_row_difficulty(source, log, items)[0][:, None]


def get_previous_difficulty(fit: Fit) -> Difficulty | None:
    previous: Difficulty | None = getattr(fit.previous, "difficulty_", None)
    return None if previous is None else previous.reindex_skill_sets(fit.former_sets)
