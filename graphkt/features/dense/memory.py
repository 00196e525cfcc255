"""Features of a student's memory of the question, and of how their other reviews went."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from graphkt.data import IndexedQuestions, Labels
from graphkt.data.column_names import match_outcome_columns
from graphkt.data.ids import Column
from graphkt.features.dense.clock import Clock, compute_clock
from graphkt.features.dense.history import HistoryKeys
from graphkt.features.student_sums import State, States, compute_student_sums, merge_memory
from graphkt.log import Log
from graphkt.reading.outcome_columns import find_outcome_columns, parse_outcome_numbers
from graphkt.solvers import laplace, recall
from graphkt.solvers.recall import RecallParameters, Reviews
from graphkt.storage import storable

_SCOPES = ("all", "skills", "question", "nearby ids")
_SUMMARIES = ("review residual", "recent review residual", "first answers", "slowness")
NAMES = (
    "session: has timestamps",
    "session: is new",
    "session: log answers",
    "memory: log stability",
    "memory: difficulty",
    "memory: logit offset",
    "memory: log training reviews",
    *(f"memory: {summary} on {scope}" for scope in _SCOPES for summary in _SUMMARIES),
)
# For each of `_SUMMARIES`, a decayed sum is divided by a decayed weight plus a prior weight. Stored
# models and learner states depend on these.
_DECAYS = np.tile([1.0, 0.99, 0.998, 0.9], 2)
_PRIOR_WEIGHTS = np.array([3.0, 1.5, 3.0, 1.0])
_MAX_FIT_ROWS = 40_000  # enough for so few parameters


class MemoryFeatures(NamedTuple):
    features: np.ndarray  # [rows, NAMES]
    logit_loss: np.ndarray  # what the delay has cost the question's memory
    states: Iterator[State]


@storable("QuestionMemory", 1, "values precision review_count reads_grade reads_pace")
@dataclass(frozen=True, eq=False)
class QuestionMemory:
    """The fitted parameters of `solvers.recall`. No question has one of its own."""

    values: dict[str, float]
    precision: np.ndarray  # of their posterior
    review_count: int  # in training
    reads_grade: bool
    reads_pace: bool

    @classmethod
    def create_prior(cls) -> "QuestionMemory":
        return cls(RecallParameters()._asdict(), recall.PRIOR.precision, 0, True, True)

    @cached_property
    def parameters(self) -> RecallParameters:
        return RecallParameters(**{name: float(value) for name, value in self.values.items()})

    def select_columns(self, log: Log, uses_outcomes: bool) -> "QuestionMemory":
        """Return a copy that reads only what the first training `log` has for each answer."""
        reads_grade = uses_outcomes and "credit" in find_outcome_columns(log)
        reads_pace = uses_outcomes and "response_time" in log.columns
        return replace(self, reads_grade=reads_grade, reads_pace=reads_pace)

    def list_columns(self, log: Log) -> list[str]:
        grade_columns = match_outcome_columns("credit", log.columns)[:1]
        return [*grade_columns * self.reads_grade, *["response_time"] * self.reads_pace]

    def add_answers(self, log: Log, session_seconds: float) -> "QuestionMemory":
        """Return a copy whose posterior includes the reviews among the target rows of `log`."""
        if log.times is None:
            return self
        clock, _ = self.compute_clock(log, session_seconds, None)
        reviews, _ = _build_reviews(log, clock)
        is_scored = recall.mark_reviews(reviews.trace, clock.time) & log.is_target
        if not is_scored.any():
            return self
        prior = laplace.Gaussian(np.array(self.parameters), self.precision)
        mean, precision = recall.fit_recall(reviews, is_scored, prior, _MAX_FIT_ROWS)
        values = RecallParameters(*mean.tolist())._asdict()
        review_count = self.review_count + int(is_scored.sum())
        return replace(self, values=values, precision=precision, review_count=review_count)

    def compute_clock(
        self, log: Log, session_seconds: float, states: States
    ) -> tuple[Clock, Iterator[np.ndarray]]:
        scores = response_times = np.full(len(log.question), np.nan)
        for name in self.list_columns(log):
            if name != "response_time":
                scores = self._parse_scores(log.columns[name], name)
            elif name in log.columns:
                response_times = np.asarray(log.columns[name])
        return compute_clock(log, scores, response_times, session_seconds, states)

    def _parse_scores(self, column: Column, name: str) -> np.ndarray:
        """Return `column` as floats. Before any fit, its text may be anything, and is missing."""
        if self.review_count or not isinstance(column, Labels):
            return parse_outcome_numbers(column, name)
        return np.asarray(pd.to_numeric([*column.ids, None], errors="coerce"), float)[column.codes]

    def compute_features(
        self, log: Log, items: IndexedQuestions, keys: HistoryKeys, clock: Clock, states: States
    ) -> MemoryFeatures:
        reviews, pairs = _build_reviews(log, clock)
        question_keys = items.key[pairs % log.num_questions].astype(np.int64)
        starts = pairs.searchsorted(np.arange(log.num_students + 1) * log.num_questions)
        spans = [] if states is None else [slice(*span) for span in pairwise(starts.tolist())]
        traces = recall.create_traces(len(pairs))
        empty_memory = question_keys[:0], traces[:0]
        memories = [state.get("traces", empty_memory) for state in states or ()]
        for span, (stored_keys, stored_traces) in zip(spans, memories, strict=True):
            if len(stored_keys):
                index = stored_keys.searchsorted(question_keys[span]) % len(stored_keys)
                is_stored = stored_keys[index] == question_keys[span]
                traces[span][is_stored] = stored_traces[index[is_stored]]
        row_traces, logit_loss, logits = recall.scan_traces(self.parameters, reviews, traces)
        summaries, sums = _summarize_reviews(log, keys, clock, row_traces, logits, states)
        logit_offset = logits + logit_loss - recall.MAX_LOGIT
        is_timed = ~np.isnan(clock.query_time)
        columns = (
            is_timed,
            clock.session_start == np.inf,
            np.log1p(clock.session_length),
            row_traces[:, recall.LOG_STABILITY],
            row_traces[:, recall.DIFFICULTY],
            np.where(np.isnan(row_traces[:, recall.LAST_TIME]), 0, logit_offset),
            np.full(len(logits), np.log1p(self.review_count)),
        )
        features = np.concatenate([np.array(columns).T, summaries], axis=1, dtype=np.float32)
        features[~is_timed] = 0
        updated = (
            merge_memory(stored_keys, stored_traces, question_keys[span], traces[span])
            for span, (stored_keys, stored_traces) in zip(spans, memories, strict=True)
        )
        next_states = ({"traces": t, "reviews": s} for t, s in zip(updated, sums, strict=False))
        return MemoryFeatures(features, logit_loss, next_states)


def _build_reviews(log: Log, clock: Clock) -> tuple[Reviews, np.ndarray]:
    """Return the input of `recall.scan_traces`, and each trace's student and question in one."""
    row_pairs = log.student.astype(np.int64) * log.num_questions + log.question
    pairs, trace = np.unique(row_pairs, return_inverse=True)
    horizon, correct = log.horizon.astype(np.int64), log.correct.astype(float)
    times = clock.time, clock.query_time
    return Reviews(trace, horizon, *times, correct, clock.grade, clock.slowness), pairs


def _summarize_reviews(
    log: Log,
    keys: HistoryKeys,
    clock: Clock,
    row_traces: np.ndarray,
    logits: np.ndarray,
    states: States,
) -> tuple[np.ndarray, Iterator[tuple[np.ndarray, np.ndarray]]]:
    """Return `[rows, _SCOPES × _SUMMARIES]`, and the students' next sums."""
    elapsed = clock.time - row_traces[:, recall.LAST_TIME]
    is_review, is_first = elapsed >= recall.MIN_REVIEW_SECONDS, np.isnan(elapsed)
    expected = expit(logits)
    residual = is_review * (log.correct - expected)
    information = is_review * expected * (1 - expected)
    totals = residual, residual, is_first * (log.correct - 0.5), clock.slowness
    weights = information, information, is_first, log.correct > 0
    values = (np.array([*totals, *weights], float) * ~np.isnan(clock.time)).T
    keys = keys.select_scopes(_SCOPES)
    sums, memories = compute_student_sums(log, keys.by_row, values, _DECAYS, states, "reviews")
    ratios = sums[:, : len(totals)] / (sums[:, len(totals) :] + _PRIOR_WEIGHTS)
    return keys.average_by_scope(ratios, _SCOPES), memories
