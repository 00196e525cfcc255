"""Features of how a question's difficulty in training depended on the student's context."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphkt.features.dense import history
from graphkt.features.keyed_sums import HeldOutSums, KeyedSums, NamedColumns
from graphkt.log import Log
from graphkt.storage import storable

_CONTEXTS = ("after the last answer", "at this repeat", "this far into its skills")
NAMES = tuple(f"context: {name}" for name in _CONTEXTS)
_ANY = "any"
# Files store keys that depend on these constants, so they must not change.
_CONTEXT_BITS = 30
_MAX_REPEATS = 12


class ContextInputs(NamedTuple):
    """The context of each row. A question is its index in the fitted catalog, or -1."""

    question: np.ndarray
    previous: np.ndarray  # the last question before the row's horizon
    summaries: np.ndarray  # [rows, history.NAMES]

    def compute_keys(self) -> dict[str, np.ndarray]:
        """Return the keys of (question, context value) by context, or -1 for a new question."""
        repeats = np.minimum(self._count_answers("question"), _MAX_REPEATS)
        is_retry = self.previous == self.question
        context_values = (
            2 * (self.previous + 1) + self._is_last_correct("all"),
            4 * repeats + 2 * self._is_last_correct("question") + is_retry,
            np.log2(1 + self._count_answers("skill set")).astype(np.int64),
        )
        question = self.question.astype(np.int64) << _CONTEXT_BITS
        keys = np.array([question, *(question + value for value in context_values)])
        keys[:, self.question < 0] = -1
        return dict(zip((_ANY, *_CONTEXTS), keys, strict=True))

    def _count_answers(self, scope: str) -> np.ndarray:
        log_counts = self.summaries[:, history.NAMES.index(f"{scope}: log answers")]
        return np.rint(np.expm1(log_counts)).astype(np.int64)

    def _is_last_correct(self, scope: str) -> np.ndarray:
        return self.summaries[:, history.NAMES.index(f"{scope}: last residual")] > 0


@storable("Contexts", 1, "tallies prior_precision", tallies="keyed_sums")
@dataclass(frozen=True, eq=False)
class ContextStatistics:
    """Sums of the residuals of ability and difficulty, by question and context."""

    keyed_sums: dict[str, KeyedSums]
    prior_precision: float = 8.0

    @classmethod
    def create_empty(cls) -> "ContextStatistics":
        empty = KeyedSums.create_empty(["residual", "information"])
        return cls(dict.fromkeys((_ANY, *_CONTEXTS), empty))

    def add_answers(
        self, log: Log, inputs: ContextInputs, probability: np.ndarray, fold: np.ndarray
    ) -> tuple["ContextStatistics", dict[str, KeyedSums]]:
        """Return a copy with the target rows of `log` added, and each fold's sums."""
        correct, mask = log.correct, log.is_target
        sums = {"residual": correct - probability, "information": probability * (1 - probability)}
        keyed_sums, by_fold = {}, {}
        for name, keys in inputs.compute_keys().items():
            keyed_sums[name], by_fold[name] = self.keyed_sums[name].add_rows(keys, sums, mask, fold)
        return ContextStatistics(keyed_sums, self.prior_precision), by_fold

    def compute_features(self, inputs: ContextInputs, held_out: HeldOutSums | None) -> NamedColumns:
        """Return the features `NAMES`, in logits."""
        keys = inputs.compute_keys()
        sums = {name: self.keyed_sums[name].lookup(keys[name], name, held_out) for name in keys}
        # Other folds' residuals come from difficulties that contain this fold's labels. That shifts
        # all of a question's residuals equally, so only their contrast is free of those labels.
        overall = sums[_ANY]["residual"] / (sums[_ANY]["information"] + 1e-3)
        features = {}
        for name, context in zip(NAMES, _CONTEXTS, strict=True):
            information = sums[context]["information"]
            contrast = sums[context]["residual"] - information * overall
            features[name] = contrast / (information + self.prior_precision)
        return features
