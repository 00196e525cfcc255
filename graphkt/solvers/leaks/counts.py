"""The sufficient statistics of each unit's answers."""

from typing import NamedTuple

import numpy as np


class AnswerCounts(NamedTuple):
    """How many answers each unit has, and how many of them are correct."""

    total: np.ndarray
    correct: np.ndarray

    @classmethod
    def from_answers(cls, unit: np.ndarray, correct: np.ndarray, unit_count: int) -> "AnswerCounts":
        return cls(np.ones(len(unit)), correct).sum_by_group(unit, unit_count)

    @property
    def rate(self) -> np.ndarray:
        return np.asarray(self.correct / np.maximum(self.total, 1))

    def take(self, units: np.ndarray) -> "AnswerCounts":
        return AnswerCounts(self.total[units], self.correct[units])

    def sum_by_group(self, group: np.ndarray, group_count: int) -> "AnswerCounts":
        return AnswerCounts(*(np.bincount(group, column, group_count) for column in self))


class SplitCounts(NamedTuple):
    """The counts of the same units in the training answers and in the scored answers."""

    training: AnswerCounts
    scored: AnswerCounts

    @property
    def pooled(self) -> AnswerCounts:
        return AnswerCounts(*map(np.add, self.training, self.scored))

    def take(self, units: np.ndarray) -> "SplitCounts":
        return SplitCounts(*(counts.take(units) for counts in self))

    def sum_by_group(self, group: np.ndarray, group_count: int) -> "SplitCounts":
        return SplitCounts(*(counts.sum_by_group(group, group_count) for counts in self))
