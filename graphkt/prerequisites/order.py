"""A test of whether the order of a log's rows carries information."""

import numpy as np

from graphkt.prerequisites.knowledge import center_by_group
from graphkt.prerequisites.skill_answers import SkillAnswers

_MAX_ROWS = 200_000
_SHUFFLE_COUNT = 10
_MIN_Z = 8.0  # of the transitions' statistic, whose standard deviation is from few shuffles
_MIN_TREND_Z = 4.0


def has_order(answers: SkillAnswers, seed: int) -> bool:
    """Return whether students have several steps, and either timestamps or rows that differ from
    a shuffle of each student's rows: in their transitions between skills, or by a trend."""
    log = answers.log.sample(_MAX_ROWS, seed)
    student = log.student
    is_later_step = log.step_start > log.offsets[student]
    if not is_later_step.any():
        return False
    if log.times is not None and (np.diff(log.times)[is_later_step[1:]] > 0).any():
        return True
    ones = np.ones(len(student))
    residual = center_by_group(log.correct.astype(float), log.question, ones)
    trends = np.bincount(student, residual * center_by_group(log.position, student, ones))
    if trends.sum() > _MIN_TREND_Z * np.linalg.norm(trends):
        return True
    skills = np.asarray(answers.tags.argmax(axis=1), np.int64)[log.question]
    is_pair = student[1:] == student[:-1]

    def count_equal_transitions(sequence: np.ndarray) -> float:
        transitions = (sequence[:-1] * answers.skill_count + sequence[1:])[is_pair]
        return float(np.sum(np.unique(transitions, return_counts=True)[1] ** 2))

    rng = np.random.default_rng(seed)
    shuffles = (np.argsort(student + rng.random(len(student))) for _ in range(_SHUFFLE_COUNT))
    expected = np.array([count_equal_transitions(skills[order]) for order in shuffles])
    return bool(count_equal_transitions(skills) > expected.mean() + _MIN_Z * expected.std())
