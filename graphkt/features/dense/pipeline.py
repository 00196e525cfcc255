"""Fitting, selection and standardization of the features of GraphKT and LogisticKT."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from graphkt.data import Catalog, IndexedQuestions
from graphkt.features.dense.extractor import FORGETTING_NAMES, FoldStatistics, TrainingStatistics
from graphkt.features.dense.fitting import BLOCK_ROWS, fit_statistics
from graphkt.features.dense.scaler import FeatureScales
from graphkt.features.ingredients import select_feature_names
from graphkt.features.student_sums import State, States
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.utils.threads import map_in_threads

SAMPLE_ROWS = 2_000_000  # of a larger log, only the difficulties use every answer
_SCALING_ROWS = 60_000
# A personal deck reads none of these features, or one review would reset other cards' curves.
_ABSENCE_PREFIXES = (
    "delay: all", "delay: skills", "delay: nearest ids", "session: is new", "session: log answers"
)  # fmt: skip


@storable("Evidence", 3, "statistics scales")
@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """Transforms a log to standardized dense features."""

    statistics: TrainingStatistics
    scales: FeatureScales

    @property
    def names(self) -> list[str]:
        return self.scales.names

    @property
    def is_personal_deck(self) -> bool:
        """Whether the fit read reviews of questions that very few students share."""
        return self.statistics.is_personal_deck

    @classmethod
    def from_catalog(
        cls, catalog: Catalog, seed: int, without: Collection[str], scales: FeatureScales
    ) -> "FeaturePipeline":
        """Return a pipeline without any answer, with `scales` from other logs."""
        selected_scales = scales.select_features(select_feature_names(without))
        return cls(TrainingStatistics.from_catalog(catalog, seed), selected_scales)

    @classmethod
    def fit(
        cls,
        log: Log,
        seed: int,
        without: Collection[str] = (),
        previous: "FeaturePipeline | None" = None,
    ) -> tuple["FeaturePipeline", FoldStatistics | None]:
        """Fit on the target rows of `log`, adding to the statistics of `previous` if it is passed.

        The second result is for `transform` on the training students.
        """
        sample, catalog = log.sample(SAMPLE_ROWS, seed), log.catalog
        start = previous.statistics if previous else TrainingStatistics.from_catalog(catalog, seed)
        names = select_feature_names(without)
        if start.is_prior and start.memory is not None:
            if log.times is None or np.isnan(log.times).all():
                names = select_feature_names([*without, "forgetting"])
            memory = start.memory.select_columns(log, "outcomes" not in without)
            start = replace(start, memory=memory if FORGETTING_NAMES[0] in names else None)
        fitted, all_folds = fit_statistics(log, sample, seed, without, start)
        folds = None if "cross_fitting" in without else all_folds
        if previous is not None and not start.is_prior:  # training continues on unchanged features
            return replace(previous, statistics=fitted), folds
        if fitted.is_personal_deck:
            names = [name for name in names if not name.startswith(_ABSENCE_PREFIXES)]
        if previous is not None:
            return cls(fitted, previous.scales.select_features(names)), folds
        blocks = sample.sample(_SCALING_ROWS, seed).iter_blocks(BLOCK_ROWS)
        raw = (fitted.extract_features(block, catalog.items, None, folds) for block in blocks)
        scales = FeatureScales.from_features(np.concatenate([block.features for block in raw]))
        return cls(fitted, scales.select_features(names)), folds

    def list_columns(self, log: Log) -> list[str]:
        """Return the additional columns that `transform` reads, if `log` has them."""
        time_columns = ["response_time"] if self.statistics.question_statistics.uses_time else []
        outcomes = self.statistics.outcomes
        outcome_columns = outcomes.match_columns(log).values() if outcomes else ()
        memory = self.statistics.memory
        memory_columns = memory.list_columns(log) if memory else ()
        return [*dict.fromkeys(["timestamp", *time_columns, *outcome_columns, *memory_columns])]

    def reindex_skill_sets(self, former_sets: np.ndarray) -> "FeaturePipeline":
        """Return a copy for an extended catalog; see `Catalog.map_previous_skill_sets`."""
        plain = self.statistics.plain.reindex_skill_sets(former_sets)
        refined = self.statistics.refined.reindex_skill_sets(former_sets)
        return replace(self, statistics=replace(self.statistics, plain=plain, refined=refined))

    def transform(
        self, log: Log, items: IndexedQuestions, states: States, folds: FoldStatistics | None = None
    ) -> tuple[np.ndarray, np.ndarray, Iterator[State]]:
        """Return the standardized features, `RawFeatures.outcomes`, and the next states."""
        features = np.empty((len(log.question), len(self.names)), np.float32)
        outcomes = np.empty((len(log.question), self.statistics.outcome_dim), np.float32)
        blocks, row, student = [], 0, 0
        for block in log.iter_blocks(BLOCK_ROWS):
            block_states = states and states[student : student + block.num_students]
            blocks.append((block, block_states, slice(row, row := row + len(block.question))))
            student += block.num_students

        def fill_rows(task: tuple[Log, States, slice]) -> Iterable[State]:
            block, block_states, rows = task
            raw = self.statistics.extract_features(block, items, block_states, folds)
            self.scales.standardize(raw.features, out=features[rows])
            outcomes[rows] = raw.outcomes
            return raw.states if block_states else ()

        return features, outcomes, chain(*map_in_threads(fill_rows, blocks))
