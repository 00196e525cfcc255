"""Extraction of raw features from the training statistics and a student's history."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from graphkt.data import Catalog, IndexedQuestions
from graphkt.features import co_practice
from graphkt.features.dense import context, delays, history, memory, outcomes, question_stats
from graphkt.features.dense.context import ContextInputs, ContextStatistics
from graphkt.features.dense.memory import QuestionMemory
from graphkt.features.dense.outcomes import OutcomeStatistics
from graphkt.features.dense.topics import Topics
from graphkt.features.difficulty import CrossFittedDifficulty, Difficulty
from graphkt.features.keyed_sums import HeldOutSums, KeyedSums
from graphkt.features.student_sums import Memory, State, States, get_state_values
from graphkt.log import Log
from graphkt.storage import storable

DIFFICULTY = "asked: difficulty"
# Stored in files: renaming one needs a migration, adding or moving one does not.
QUESTION_NAMES = (
    DIFFICULTY,
    "asked: difficulty without neighbours",
    "asked: difficulty of its skills",
    "asked: doubt about it",
    *question_stats.NAMES,
    *context.NAMES,
    "course: log training answers",
    "course: spread of difficulty",
)
FORGETTING_NAMES = (*memory.NAMES, *delays.NAMES)  # all are 0 without timestamps
_OUTCOME_RESIDUAL_SCALE = 2.0
_BASE_OUTCOME_COUNT = 3  # the label, the residual and the slowness
_LAST_RESIDUAL = history.NAMES.index("all: last residual")


def list_feature_names() -> list[str]:
    """Return the column names of `RawFeatures.features`. The delay features come last."""
    return [*QUESTION_NAMES, *history.NAMES, *outcomes.NAMES, *FORGETTING_NAMES]


@dataclass(frozen=True, eq=False)
class FoldStatistics:
    """The cross-fitted statistics, which replace the full ones for training students."""

    plain: CrossFittedDifficulty
    refined: CrossFittedDifficulty
    keyed_sums: dict[str, KeyedSums]  # as `HeldOutSums.by_fold`


class RawFeatures(NamedTuple):
    features: np.ndarray
    outcomes: np.ndarray  # known once a row is answered: label, residual, slowness, MEASURES
    states: Iterator[State]


@storable(
    "Statistics",
    4,
    "plain refined cells topics usage contexts outcomes history_constants outcome_residual_scale "
    "memory",
    usage="question_statistics",
)
@dataclass(frozen=True, eq=False)
class TrainingStatistics:
    """The statistics of the training answers that the dense features depend on."""

    plain: Difficulty  # from the question's own answers, skills and type
    refined: Difficulty  # also from its neighbors, given each student's ability at the time
    cells: np.ndarray  # see `co_practice.assign_id_cells`
    topics: Topics | None
    question_statistics: question_stats.QuestionStatistics
    contexts: ContextStatistics | None  # these two are None if the network does not read them
    outcomes: OutcomeStatistics | None
    history_constants: history.HistoryConstants
    outcome_residual_scale: float
    # If None, the history's "log time since" are features in place of `FORGETTING_NAMES`.
    memory: QuestionMemory | None

    @classmethod
    def from_catalog(cls, catalog: Catalog, seed: int) -> "TrainingStatistics":
        """Return the statistics of `catalog` without any answer."""
        difficulty = Difficulty.from_catalog(catalog)
        constants = history.CONSTANTS
        return cls(
            plain=difficulty,
            refined=difficulty,
            cells=co_practice.assign_id_cells(catalog, constants.cell_widths, constants.grid_count),
            topics=Topics.fit(catalog, seed),
            question_statistics=question_stats.QuestionStatistics.create_empty(),
            contexts=ContextStatistics.create_empty(),
            outcomes=OutcomeStatistics.create_empty(),
            history_constants=constants,
            outcome_residual_scale=_OUTCOME_RESIDUAL_SCALE,
            memory=QuestionMemory.create_prior(),
        )

    @property
    def outcome_dim(self) -> int:
        return _BASE_OUTCOME_COUNT + (0 if self.outcomes is None else len(outcomes.MEASURES))

    @cached_property
    def answer_count(self) -> float:
        """The number of answers in the sums."""
        table = self.question_statistics.questions
        return float(table.sums[:, table.names.index("answers")].sum(dtype=float))

    @property
    def is_prior(self) -> bool:
        """Whether no fit has changed the result of `from_catalog`."""
        return not self.answer_count and not (self.memory and self.memory.review_count)

    @property
    def is_personal_deck(self) -> bool:
        """Whether a fit changed only the memory; see `fit_statistics`."""
        return not self.answer_count and not self.is_prior

    def extract_features(
        self, log: Log, items: IndexedQuestions, states: States, folds: FoldStatistics | None
    ) -> RawFeatures:
        """Return the unscaled features of each row of `log`. In training, pass `folds`."""
        held_out = HeldOutSums(folds.plain.get_row_folds(log), folds.keyed_sums) if folds else None
        difficulty, std, plain, expected = self._lookup_difficulties(log, items, folds)
        summaries, forgetting, history_states = self._summarize(log, items, difficulty, states)
        question_index = items.known[log.question]
        last_question = get_state_values(states, "question", -1)
        by_question = self.question_statistics
        last_residual = summaries[:, _LAST_RESIDUAL]
        columns = by_question.compute_features(log, items, last_question, last_residual, held_out)
        if self.contexts is None:
            columns |= dict.fromkeys(context.NAMES, np.zeros_like(std))
        else:
            previous_question = log.last_before(question_index, last_question)
            context_inputs = ContextInputs(question_index, previous_question, summaries)
            columns |= self.contexts.compute_features(context_inputs, held_out)
        columns[DIFFICULTY] = difficulty
        columns["asked: difficulty without neighbours"] = plain
        columns["asked: difficulty of its skills"] = expected
        columns["asked: doubt about it"] = std
        columns["course: log training answers"] = np.full(len(std), np.log1p(self.answer_count))
        columns["course: spread of difficulty"] = np.full(len(std), self.refined.prior_std)

        residual, _ = self.history_constants.compute_residuals(log.correct, difficulty)
        scaled_residual = self.outcome_residual_scale * residual
        slowness = by_question.compute_slowness(log, columns["time: usual log response time"])
        row_outcomes = np.zeros((len(question_index), self.outcome_dim))
        row_outcomes.T[:_BASE_OUTCOME_COUNT] = log.correct, scaled_residual, slowness
        recent = np.zeros((len(question_index), len(outcomes.NAMES)), np.float32)
        memories = None
        if self.outcomes is not None and (self.outcomes.columns or by_question.uses_time):
            last_time = get_state_values(states, "time", np.nan)
            deviations = self.outcomes.compute_deviations(log, items, last_time, held_out)
            row_outcomes[:, _BASE_OUTCOME_COUNT:] = deviations
            measures = row_outcomes[:, _BASE_OUTCOME_COUNT - 1 :]  # from the slowness on
            recent, memories = self.outcomes.compute_recent_sums(log, items, measures, states)
        question_features = np.array([columns[name] for name in QUESTION_NAMES], np.float32).T
        parts = question_features, summaries, recent, forgetting
        features = np.concatenate(parts, axis=1, dtype=np.float32)
        next_states = _iter_next_states(log, question_index, history_states, memories)
        return RawFeatures(features, row_outcomes, next_states)

    def _summarize(
        self, log: Log, items: IndexedQuestions, difficulty: np.ndarray, states: States
    ) -> tuple[np.ndarray, np.ndarray, Iterator[State]]:
        """Return the features `history.NAMES` and `FORGETTING_NAMES`, and the next states."""
        constants, seconds = self.history_constants, self.history_constants.session_seconds
        keys = history.HistoryKeys.build(log, self._impute_skills(items), self.cells, constants)
        summarize = partial(history.summarize_history, log, keys, difficulty, constants, states)
        has_clock = log.times is not None or any("clock" in state for state in states or ())
        if self.memory is None or not has_clock:
            summaries, next_states = summarize()
            forgetting = np.zeros((len(summaries), len(FORGETTING_NAMES)), np.float32)
            return summaries, forgetting, next_states
        clock, clock_states = self.memory.compute_clock(log, seconds, states)
        summaries, next_states = summarize(clock)
        recalled = self.memory.compute_features(log, items, keys, clock, states)
        delay_features = delays.compute_delay_features(summaries, recalled.logit_loss, seconds)
        summaries[:, delays.TIME_COLUMNS] = 0
        parts = zip(next_states, recalled.states, clock_states, strict=False)
        next_states = (state | traces | {"clock": clock} for state, traces, clock in parts)
        return summaries, np.hstack([recalled.features, delay_features]), next_states

    def _lookup_difficulties(
        self, log: Log, items: IndexedQuestions, folds: FoldStatistics | None
    ) -> Iterable[np.ndarray]:
        """Return by row: the refined difficulty and its std, the plain one and its prior mean."""
        if folds:
            refined, _, std = folds.refined.lookup_rows(log)
            plain, expected, _ = folds.plain.lookup_rows(log)
            return refined, std, plain, expected
        is_catalog_smaller = len(items) <= len(log.question)
        queried = items if is_catalog_smaller else items.take(log.question)
        plain, expected, _ = self.plain.lookup_difficulty(queried)
        table = np.array([*self.refined.lookup_posterior(queried), plain, expected], np.float32)
        return table[:, log.question] if is_catalog_smaller else table

    def _impute_skills(self, items: IndexedQuestions) -> IndexedQuestions:
        """Return `items` with the skills by which a student's history is summed."""
        if self.topics is not None:
            return self.topics.tag_questions(items)
        return items if len(self.cells) else items.with_hashed_skills()


def _iter_next_states(
    log: Log,
    question_index: np.ndarray,
    history_states: Iterator[State],
    outcome_memories: Iterator[Memory] | None,
) -> Iterator[State]:
    last_rows = log.offsets[1:] - 1
    questions = question_index[last_rows].tolist()
    times = None if log.times is None else log.times[last_rows].tolist()
    for student, state in enumerate(history_states):
        state["question"] = questions[student]
        if outcome_memories is not None:
            state["outcomes"] = next(outcome_memories)
            if times is not None and not math.isnan(times[student]):
                state["time"] = times[student]
        yield state
