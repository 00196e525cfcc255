"""Questions' slopes and intercepts in two-parameter IRT, for `IRT` and for any placement test."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphkt.data import Catalog, IndexedQuestions
from graphkt.log import Log
from graphkt.solvers.irt import two_pl
from graphkt.storage import storable


@storable("ItemModel", 1, "parameters by_skill information weighted_mode")
@dataclass(frozen=True, eq=False)
class ItemModel:
    parameters: np.ndarray  # each question's slope and intercept
    by_skill: np.ndarray  # their expected values for a new question
    information: np.ndarray  # with `weighted_mode`, the likelihood that a later fit adds to
    weighted_mode: np.ndarray

    @classmethod
    def fit(cls, log: Log, previous: Self | None, intercept_variance: float | None = None) -> Self:
        prior = None
        if previous is not None:
            likelihood = two_pl.Likelihood(previous.information, previous.weighted_mode)
            prior = previous.parameters, likelihood
        fitted = two_pl.calibrate(
            two_pl.TwoPLResponses(log.offsets, log.question, log.correct, log.is_target),
            log.catalog.build_tag_matrix(with_null_skill=True),
            intercept_variance=intercept_variance,
            previous_fit=prior,
        )
        return cls(fitted.parameters, fitted.by_skill, *fitted.likelihood)

    @classmethod
    def from_difficulties(cls, catalog: Catalog, difficulty: np.ndarray) -> Self:
        """Create one with slopes of 1 and an empty likelihood."""
        count = len(difficulty)
        parameters = np.column_stack([np.ones(count), -difficulty])
        by_skill = catalog.average_by_skill(parameters, np.ones(count))
        return cls(parameters, by_skill, np.zeros((count, 2, 2)), np.zeros((count, 2)))

    def lookup_parameters(self, items: IndexedQuestions) -> np.ndarray:
        """Return the slope and intercept of each of `items`."""
        return items.lookup(self.parameters, self.by_skill)
