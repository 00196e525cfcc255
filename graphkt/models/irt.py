"""Item response theory."""

import numpy as np
import pandas as pd

from graphkt.arguments import Natural, NonNegative
from graphkt.base.estimator import Fit, as_fitted
from graphkt.data import IndexedQuestions
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.model import Model
from graphkt.models.search_spaces import Trial
from graphkt.solvers.irt import ability_filter, two_pl
from graphkt.tutoring.item_model import ItemModel
from graphkt.utils.logging import log_info

_MIN_L2 = 0.01  # at 0, a question without wrong answers has no finite difficulty


class IRT(Model, built_in=True):
    """Two-parameter item response theory: σ(discrimination * (ability - difficulty)).

    It is fitted by EM with standard normal abilities integrated out. A rarely answered question
    is shrunk towards its skills' difficulty and the mean discrimination, which a new one gets.
    Every student starts from the standard normal, and their posterior follows their answers.

    Args:
        l2: The precision with which a question's logit is shrunk towards its skills'. By default
            it is estimated.
        seed: Has no effect: the fit is deterministic.

    Example:
        model = kt.IRT().fit(train)
        model.parameters(), model.abilities(test), model.placement_test()
    """

    can_update = True
    items_: ItemModel

    def __init__(self, *, l2: NonNegative | None = None, seed: Natural = 0) -> None:
        self.l2 = l2
        self.seed = seed

    def learn(self, fit: Fit) -> None:
        log_info("IRT: fitting by EM on cpu")
        variance = None if self.l2 is None else 1 / max(self.l2, _MIN_L2)
        self.items_ = ItemModel.fit(fit.log, fit.previous and fit.previous.items_, variance)

    @property
    def _item_model(self) -> ItemModel:
        return self.items_

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        initial = tuple(state["ability"]) if state else ability_filter.PRIOR
        probabilities, posteriors = self._filter_abilities(log, items, initial)
        return probabilities, {"ability": posteriors[-1]}

    def _filter_abilities(
        self, log: Log, items: IndexedQuestions, initial: tuple[float, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        answers = (log.offsets, log.horizon, log.question, log.correct)
        return ability_filter.filter_ability(
            *answers, self.items_.lookup_parameters(items), initial
        )

    @as_fitted
    def parameters(self) -> pd.DataFrame:
        """Return each question's `difficulty` on the scale of ability, its `discrimination`, and
        its training `answers`."""
        table = {
            "difficulty": two_pl.compute_difficulty(self.items_.parameters),
            "discrimination": self.items_.parameters[:, two_pl.SLOPE],
            "answers": self.counts_,
        }
        return pd.DataFrame(table, pd.Index(self.catalog_.questions.names, name="question"))

    @as_fitted
    def abilities(self, log: Log) -> pd.DataFrame:
        """Return each student's posterior `ability` and its `standard_error` after all their
        `answers`, those of the history too."""
        items = self._index_questions(log.catalog)
        _, posteriors = self._filter_abilities(log, items, ability_filter.PRIOR)
        students = pd.Index(log.students.names, name="student")
        table = pd.DataFrame(posteriors, students, ["ability", "standard_error"])
        return table.assign(answers=log.labelled_stops - log.offsets[:-1])

    def search_space(self, trial: Trial) -> dict[str, object]:
        return {"l2": trial.suggest_float("l2", 0.05, 100, log=True)}
