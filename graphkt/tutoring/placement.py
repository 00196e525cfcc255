"""An adaptive test that estimates a new student's ability in few questions."""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from scipy.special import expit

from graphkt.arguments import Count, Natural, NonNegative, Range, checked, format_suggestion
from graphkt.base.predictor import PinnedFit
from graphkt.data import Catalog
from graphkt.data.ids import Id, as_ids, parse_id
from graphkt.errors import DataError
from graphkt.solvers.irt import ability_filter, two_pl
from graphkt.tutoring.item_model import ItemModel
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

Exposure = Annotated[float, Range(above=0, at_most=1)]
_REPEAT_DISCOUNT = 0.7  # of a question's information, for each previous one on its skills


class PlacementTest:
    """Get one from `model.placement_test()`, and ask until it is `done`.

    It asks the question with the highest Fisher information at the present ability, discounted for
    each earlier question on its skills. To limit exposure, each test withholds a random part of
    the questions for as long as others are left.

    Attributes:
        ability, standard_error: The posterior mean and standard deviation, at first 0 and 1.
        answers: Whether each question was answered correctly, in the order asked.

    Example:
        test = model.placement_test()
        while not test.done:
            question = test.next_question()
            test.observe(question, ask(question))
    """

    @checked
    def __init__(
        self,
        catalog: Catalog,
        difficulty: np.ndarray,
        discrimination: np.ndarray,
        questions: Iterable[Id],
        *,
        max_questions: Count,
        standard_error: NonNegative,
        max_exposure: Exposure,
        seed: Natural | None,
    ) -> None:
        self.ability, self.standard_error = ability_filter.PRIOR
        self.answers: dict[str, bool] = {}
        self._catalog = catalog
        self._difficulty = difficulty
        self._discrimination = discrimination
        self._max_questions = max_questions
        self._target_error = standard_error
        self._rng = np.random.default_rng(seed)
        self._unasked = np.unique(self._find_indices(as_ids(questions, "question")))
        self._is_withheld = self._rng.random(len(catalog.questions)) >= max_exposure
        self._asked_by_skill = np.zeros(len(catalog.skills) + 1)
        self._chosen: str | None = None
        if not len(self._unasked):
            raise DataError("a placement test needs at least one question to choose from")

    def __repr__(self) -> str:
        estimate = f"ability {self.ability:.2f} ± {self.standard_error:.2f}"
        return f"PlacementTest({estimate} after {format_count(len(self.answers), 'answer')})"

    @property
    def done(self) -> bool:
        """Whether the test has reached its `standard_error` or its length, or has no question
        left."""
        is_precise = self.standard_error <= self._target_error
        return is_precise or len(self.answers) >= self._max_questions or not len(self._unasked)

    def next_question(self) -> str:
        """Return the question to ask. It stays the same until an answer is observed."""
        if self.done:
            raise DataError("this placement test is done: check test.done before asking for more")
        if self._chosen is None:
            allowed = self._unasked[~self._is_withheld[self._unasked]]
            # Shuffled, so that the order of the catalog does not break ties.
            candidates = self._rng.permutation(allowed if len(allowed) else self._unasked)
            best = candidates[self._score_questions(candidates).argmax()]
            self._chosen = self._catalog.questions.names[best]
        return self._chosen

    @checked
    def observe(self, question: Id, correct: bool) -> None:
        """Count a first answer to any `question` that the model knows, chosen or not."""
        name = parse_id(question, "question")
        indices = self._find_indices([name])
        if name in self.answers:
            raise DataError(f"question {name!r} was answered already: only a first attempt counts")
        slope = self._discrimination[indices[0]]
        intercept = -slope * self._difficulty[indices[0]]
        self.ability, self.standard_error = ability_filter.update_ability(
            self.ability, self.standard_error, slope, intercept, bool(correct)
        )
        self.answers[name] = bool(correct)
        self._unasked = self._unasked[self._unasked != indices[0]]
        self._asked_by_skill[self._catalog.items.gather_skills(indices)[1]] += 1
        self._chosen = None

    def _score_questions(self, questions: np.ndarray) -> np.ndarray:
        discrimination = self._discrimination[questions]
        probability = expit(discrimination * (self.ability - self._difficulty[questions]))
        information = discrimination**2 * probability * (1 - probability)
        offsets, skills = self._catalog.items.gather_skills(questions)
        asked_count = ragged.average_lists(offsets, self._asked_by_skill[skills])
        return information * _REPEAT_DISCOUNT**asked_count

    def _find_indices(self, names: list[str]) -> np.ndarray:
        known = self._catalog.questions
        indices = known.find(names)
        if (indices < 0).any():
            name = names[indices.argmin()]
            raise DataError(f"the model knows no question {name!r}{format_suggestion(name, known)}")
        return indices


def create_placement_test(
    fit: PinnedFit, item_model: ItemModel, questions: Iterable[Id] | None, **options: Any
) -> PlacementTest:
    """Implement `Model.placement_test`. `options` are the keywords of `PlacementTest`."""
    fitted, added, _ = fit.questions
    catalog = fitted if added is None else fitted.union(added)
    parameters = item_model.lookup_parameters(fit.questions.index_questions(catalog))
    if questions is None:
        counts = fit.model.counts_
        indices = np.flatnonzero(counts) if counts.any() else np.arange(len(parameters))
        questions = catalog.questions[indices]
    difficulty, discrimination = two_pl.compute_difficulty(parameters), parameters[:, two_pl.SLOPE]
    return PlacementTest(catalog, difficulty, discrimination, questions, **options)
