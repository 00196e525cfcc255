"""Lookup of question ids among a model's fitted and added questions."""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphkt.arguments import format_suggestion
from graphkt.data import Catalog, Ids, IndexedQuestions
from graphkt.data.catalog import QuestionDescription
from graphkt.errors import DataError, Hint


class QuestionIndex(NamedTuple):
    """The questions that a model knows.

    Attributes:
        fitted, added: The model's `catalog_` and `added_`.
        attach_attributes: Returns a catalog with the attributes, such as vectors, that the model
            itself has for the questions at some indices.
    """

    fitted: Catalog
    added: Catalog | None
    attach_attributes: Callable[[Catalog, np.ndarray], Catalog]

    def has_question(self, question: str) -> bool:
        is_added = self.added is not None and question in self.added.questions
        if is_added or question in self.fitted.questions:
            return True
        catalog = Catalog.from_question_ids(Ids([question]))
        return bool(self.attach_attributes(catalog, np.arange(1)).attributes)

    def get_skills(self, question: str) -> tuple[str, ...]:
        for catalog in (self.fitted, self.added):
            if catalog is not None and question in catalog.questions:
                return catalog.describe_question(catalog.questions.find([question])[0])[0]
        return ()

    def fill_catalog(self, catalog: Catalog, excluded: Container[str] = ()) -> Catalog:
        """Return `catalog`, completed from `added` but for the questions in `excluded`."""
        return catalog if self.added is None else catalog.merge_metadata(self.added, excluded)

    def index_questions(
        self, catalog: Catalog, descriptions: Mapping[str, QuestionDescription] = {}
    ) -> IndexedQuestions:
        """Return the questions of `catalog`, indexed by `fitted`. `descriptions` override those in
        `added`."""
        questions = catalog.questions if descriptions else ()
        overrides = {q: descriptions[q] for q in questions if any(descriptions.get(q, ()))}
        if overrides:
            catalog = catalog.union(Catalog.from_descriptions(overrides))
        items = self.fitted.index_questions(self.fill_catalog(catalog, overrides))
        new_indices = items.row[items.known < 0]
        if not len(new_indices):
            return items
        return replace(items, catalog=self.attach_attributes(items.catalog, new_indices))

    def validate_new_question(self, question: str, description: QuestionDescription | None) -> None:
        """Raise `DataError` if `description` relates `question` to no fitted skill or type, since
        such an id is most likely a typo."""
        skills, question_type = description or ((), "")
        fitted = self.fitted
        if question_type in fitted.question_types.ids or any(s in fitted.skills for s in skills):
            return
        if skills and len(fitted.skills):
            problem = f"nor its skill {skills[0]!r}{format_suggestion(skills[0], fitted.skills)}"
        elif description is None:
            problem = f"and got no skills for it{format_suggestion(question, fitted.questions)}"
        else:
            return  # it is declared to have no skills, or the model has none
        raise DataError(
            f"the model knows no question {question!r}, {problem} If the question is new, pass "
            "its `skills` too, as a keyword or a column.",
            Hint("Or register it with model.add_questions(table).", is_python_only=True),
        )

    def select_new_questions(self, catalog: Catalog) -> Catalog:
        """Validate `catalog`, and return its questions that `fitted` lacks."""
        new_indices = np.flatnonzero(self.fitted.questions.find(catalog.questions) < 0)
        self.fitted.encoder.validate_attributes(catalog)
        new = self.attach_attributes(catalog.take(new_indices), np.arange(len(new_indices)))
        self.fitted.take(new_indices[:0]).union(new)  # raises for vectors of another width
        return new


def drop_questions(catalog: Catalog, questions: Ids) -> Catalog:
    """Return `catalog` without `questions`."""
    return catalog.take(np.flatnonzero(questions.find(catalog.questions) < 0))
