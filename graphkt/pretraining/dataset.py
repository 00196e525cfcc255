"""Features of new students in simulated courses, from statistics of a varying number of others."""

from dataclasses import dataclass

import numpy as np

from graphkt.data import Catalog, Ids
from graphkt.features.dense.extractor import RawFeatures, TrainingStatistics
from graphkt.features.dense.fitting import fit_statistics
from graphkt.features.dense.scaler import FeatureScales
from graphkt.log import Log
from graphkt.simulation.course_sampler import draw_course, draw_deck
from graphkt.utils import ragged
from graphkt.utils.logging import ThrottledLogger

_COLD_START_FRACTION = 0.12  # the fraction of courses without training students
_MAX_STUDENTS, _MAX_ANSWERS = 600, 30_000  # for the training statistics
_ROWS_PER_COURSE = 1200
_DECK_PERIOD = 6  # one course in this many is a flash-card deck
_ROWS_PER_DECK, _MAX_DECK_ANSWERS = 2000, 20_000
_DECK_FIT_PROBABILITIES = {"none": 0.35, "own reviews": 0.45, "other students": 0.2}
_MIN_DECK_STUDENTS, _MAX_DECK_STUDENTS = 4, 20
_SCALING_ROWS = 500_000
_PROGRESS_SECONDS = 10


@dataclass(frozen=True, eq=False)
class PretrainingDataset:
    log: Log  # the students and steps of the rows; the column "row" indexes `features`
    features: np.ndarray  # standardized
    outcomes: np.ndarray
    scales: FeatureScales

    @classmethod
    def simulate(cls, course_count: int, seed: int) -> "PretrainingDataset":
        logs, features, outcomes = [], [], []
        ticker = ThrottledLogger(_PROGRESS_SECONDS)
        for index in range(course_count):
            simulate = _simulate_new_students if (index + 1) % _DECK_PERIOD else _simulate_reviews
            log, raw = simulate(np.random.default_rng([seed, index]))
            logs.append(log)
            features.append(raw.features)
            outcomes.append(raw.outcomes.astype(np.float32))
            ticker.log_info(f"simulated {index + 1:,} of {course_count:,} courses")
        x = np.concatenate(features)
        scales = FeatureScales.from_features(x[:: len(x) // _SCALING_ROWS + 1])
        return cls(_concatenate_logs(logs), scales.standardize(x), np.concatenate(outcomes), scales)


def _simulate_new_students(rng: np.random.Generator) -> tuple[Log, RawFeatures]:
    """Simulate a course, and return its new students' log and raw features."""
    course = draw_course(rng)
    max_students = min(_MAX_STUDENTS, _MAX_ANSWERS / course.answers)
    is_cold_start = rng.random() < _COLD_START_FRACTION
    train_count = 0 if is_cold_start else int(max_students ** rng.random() ** 0.7)
    new_count = -(-_ROWS_PER_COURSE // course.answers)
    seed = int(rng.integers(1 << 31))
    log = course.run(train_count + new_count, seed).log
    statistics = TrainingStatistics.from_catalog(log.catalog, seed)
    if train_count:
        statistics = _fit_on(log.take(np.arange(train_count)), statistics, seed)
    new_log = log.take(train_count + np.arange(new_count))
    return new_log, statistics.extract_features(new_log, log.catalog.items, None, None)


def _simulate_reviews(rng: np.random.Generator) -> tuple[Log, RawFeatures]:
    """Simulate a deck, and return one student's latest reviews and their raw features."""
    deck, seed = draw_deck(rng), int(rng.integers(1 << 31))
    fit_data = rng.choice(list(_DECK_FIT_PROBABILITIES), p=[*_DECK_FIT_PROBABILITIES.values()])
    train_count = 0
    if fit_data == "other students":
        train_count = int(rng.integers(_MIN_DECK_STUDENTS, _MAX_DECK_STUDENTS))
    max_answers = _MAX_ANSWERS // train_count if train_count else _MAX_DECK_ANSWERS
    log = deck.run(train_count + 1, seed, max_answers)
    new_log = log.take(np.array([train_count]))
    first_row = max(len(new_log) - _ROWS_PER_DECK, 0)
    statistics = TrainingStatistics.from_catalog(log.catalog, seed)
    if train_count:
        statistics = _fit_on(log.take(np.arange(train_count)), statistics, seed)
    elif fit_data == "own reviews":
        first_row = max(first_row, len(new_log) // 2)
        statistics = _fit_on(new_log.head(first_row), statistics, seed)
    raw = statistics.extract_features(new_log, log.catalog.items, None, None)
    rows = np.arange(first_row, len(new_log))
    index = np.zeros(1, np.int64)
    latest = new_log.select_rows(index, np.array([len(rows)]), rows, history=index)
    return latest, RawFeatures(raw.features[rows], raw.outcomes[rows], iter(()))


def _fit_on(log: Log, prior: TrainingStatistics, seed: int) -> TrainingStatistics:
    return fit_statistics(log, log, seed, (), prior)[0]


def _concatenate_logs(logs: list[Log]) -> Log:
    offsets = ragged.compute_offsets(np.concatenate([np.diff(log.offsets) for log in logs]))
    steps = np.concatenate([log.step_start for log in logs])
    return Log(
        students=Ids(map(str, range(len(offsets) - 1))),
        catalog=Catalog.from_question_ids(Ids(["any"])),
        offsets=offsets,
        question=np.zeros(len(steps), np.int32),
        correct=np.concatenate([log.correct for log in logs]),
        history=np.zeros(len(offsets) - 1, np.int64),
        columns={"step": steps, "row": np.arange(len(steps))},
    )
