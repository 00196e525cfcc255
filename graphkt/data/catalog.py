"""The catalog of questions: ids, skills and fixed attributes, independent of any answers."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from graphkt.data.attributes import AttributeEncoder, convert_attribute
from graphkt.data.ids import (
    Column,
    Ids,
    Labels,
    as_labels,
    concatenate_columns,
    hash_ids,
    is_present,
    take_first_present,
)
from graphkt.errors import DataError
from graphkt.storage import storable
from graphkt.utils import ragged

if TYPE_CHECKING:
    from scipy import sparse

QuestionDescription = tuple[tuple[str, ...], str]  # a question's skills and type
_RESERVED_BITS = 8  # of a hash, for the other fields of a key
_PRIOR_WEIGHT = 1e-6  # of the overall mean in a skill's mean; matters only for an empty skill


@dataclass(frozen=True, eq=False)
class IndexedQuestions:
    """Questions, indexed by the catalog that a model was fitted on.

    `skills` and `type_index` are rows of a table whose row 0 means none, so every question has
    one. The fitted graph's skill `s` is `s + 1` here.
    """

    known: np.ndarray  # index in the fitted catalog, or -1 for a new question
    key: np.ndarray  # `known`, or for a new question a negative hash of its id
    offsets: np.ndarray
    skills: np.ndarray
    skill_set: np.ndarray  # index of the question's skill set, or -1 for a new set
    type_index: np.ndarray  # index of its question_type
    catalog: "Catalog"  # holds the attributes, at least those of new questions
    row: np.ndarray  # index in `catalog`

    def __len__(self) -> int:
        return len(self.known)

    def gather_skills(self, questions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets and skill indices of `questions`, as a ragged array."""
        return ragged.take_lists(self.offsets, self.skills, questions)

    def take(self, rows: np.ndarray) -> "IndexedQuestions":
        offsets, skills = self.gather_skills(rows)
        return IndexedQuestions(
            known=self.known[rows],
            key=self.key[rows],
            offsets=offsets,
            skills=skills,
            skill_set=self.skill_set[rows],
            type_index=self.type_index[rows],
            catalog=self.catalog,
            row=self.row[rows],
        )

    def with_hashed_skills(self) -> "IndexedQuestions":
        """Return a copy whose skills and skill sets are hashes of the skill ids in `catalog`.

        This serves a model that was fitted on no question, and so has no skill indices.
        """
        offsets, skills = self.catalog.items.gather_skills(self.row)
        skill_sets = self.catalog._hash_skill_sets(offsets, skills)
        skill_sets = (skill_sets >> _RESERVED_BITS).astype(np.int64)
        skills = (self.catalog._skill_hashes[skills] >> _RESERVED_BITS).astype(np.int64)
        return replace(self, offsets=offsets, skills=skills, skill_set=skill_sets)

    def lookup(self, by_question: np.ndarray, by_skill: np.ndarray) -> np.ndarray:
        """Return each question's row of `by_question`.

        A new question gets the mean of its skills' rows of `by_skill`.
        """
        rows = ragged.take_rows_or_zeros(by_question, self.known)
        new_questions = np.flatnonzero(self.known < 0)
        if len(new_questions):
            offsets, skills = self.gather_skills(new_questions)
            rows[new_questions] = ragged.average_lists(offsets, by_skill[skills])
        return rows


@storable("Catalog", 1, "questions skills offsets tags skill_names attributes")
@dataclass(frozen=True, eq=False)
class Catalog:
    """Question and skill ids, the tags that link them, and the questions' attributes."""

    questions: Ids
    skills: Ids
    offsets: np.ndarray  # question q has the skills tags[offsets[q]:offsets[q + 1]]
    tags: np.ndarray
    skill_names: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, Column] = field(default_factory=dict)

    @classmethod
    def from_tags(
        cls,
        questions: Ids,
        question: np.ndarray,
        skill: Labels,
        skill_names: dict[str, str] | None = None,
        attributes: dict[str, Column] | None = None,
    ) -> "Catalog":
        """Build a catalog from pairs of a `question` index and a `skill`, which may repeat."""
        skill_count = max(len(skill.ids), 1)
        pairs = np.sort(pd.unique(question.astype(np.int64) * skill_count + skill.codes))
        offsets = np.searchsorted(pairs, np.arange(len(questions) + 1) * skill_count)
        tags = (pairs % skill_count).astype(np.int32)
        return cls(questions, skill.ids, offsets, tags, skill_names or {}, attributes or {})

    @classmethod
    def from_question_ids(cls, questions: Ids) -> "Catalog":
        """Build a catalog without skills or attributes."""
        return cls(questions, Ids(), np.zeros(len(questions) + 1, np.int64), np.zeros(0, np.int32))

    @classmethod
    def from_descriptions(cls, descriptions: dict[str, QuestionDescription]) -> "Catalog":
        lengths = [len(skills) for skills, _ in descriptions.values()]
        question = np.arange(len(lengths)).repeat(lengths)
        skill = Labels.from_strings(name for skills, _ in descriptions.values() for name in skills)
        types = Labels.from_strings(question_type for _, question_type in descriptions.values())
        return cls.from_tags(Ids(descriptions), question, skill, {}, {"question_type": types})

    def describe_question(self, question: int | np.integer) -> QuestionDescription:
        skills = self.skills[self.tags[self.offsets[question] : self.offsets[question + 1]]]
        types = self.question_types
        return tuple(skills), str(types.ids[types.codes[question]] or "")

    def take(self, questions: np.ndarray) -> "Catalog":
        """Return a catalog of the indices `questions`, with their skills and attributes."""
        offsets, tags = ragged.take_lists(self.offsets, self.tags, questions)
        ids = Ids(self.questions[questions])
        skill = Labels(tags, self.skills).drop_unused_ids()
        attributes: dict[str, Column] = {}
        for name, column in ({"question_type": self.question_types} | self.attributes).items():
            values = column[questions]
            attributes[name] = values.drop_unused_ids() if isinstance(values, Labels) else values
        return Catalog.from_tags(ids, ragged.compute_list_indices(offsets), skill, {}, attributes)

    def union(self, other: "Catalog") -> "Catalog":
        """Return this catalog with its indices unchanged, plus the questions and skills of `other`.

        A question in both has the skills of both. For its attributes, this catalog has priority.
        """
        if other is self:
            return self
        questions = self.questions.union(other.questions)
        skills = self.skills.union(other.skills)
        other_indices = questions.find(other.questions)
        question_indices = np.concatenate([np.arange(len(self.questions)), other_indices])
        question_counts = [len(self.questions), len(other.questions)]
        attributes = {}
        for name in self.attributes | other.attributes:
            columns = [self.attributes.get(name), other.attributes.get(name)]
            try:
                combined = concatenate_columns(columns, question_counts)
            except DataError as error:
                message = f"in the attribute {name!r}, {error.message}"
                raise DataError(message, *error.hints) from None
            attributes[name] = take_first_present(combined, question_indices, len(questions))
        tag_questions = np.append(self._tag_questions, other_indices[other._tag_questions])
        tags = np.append(self.tags, skills.find(other.skills)[other.tags])
        names = other.skill_names | self.skill_names
        return Catalog.from_tags(questions, tag_questions, Labels(tags, skills), names, attributes)

    def merge_metadata(
        self, other: "Catalog", described_questions: Container[str] = ()
    ) -> "Catalog":
        """Return these questions, with the skills and attributes that `other` has for them.

        The `described_questions` take neither their skills nor their type from `other`.
        """
        other_indices = other.questions.find(self.questions)
        if not (other_indices >= 0).any():
            return self
        shared = other.take(other_indices[other_indices >= 0])
        is_undescribed = np.array([name not in described_questions for name in shared.questions])
        is_new_tag = is_undescribed[shared._tag_questions]
        question = shared._tag_questions[is_new_tag]
        skill = Labels(shared.tags[is_new_tag], shared.skills).drop_unused_ids()
        types = shared.question_types
        types = Labels(np.where(is_undescribed, types.codes, -1), types.ids).drop_unused_ids()
        attributes = shared.attributes | {"question_type": types}
        return self.union(Catalog.from_tags(shared.questions, question, skill, {}, attributes))

    def has_attribute(self, name: str) -> np.ndarray:
        """Return a mask of the questions that have a value for the attribute `name`."""
        column = self.attributes.get(name)
        return np.zeros(len(self.questions), bool) if column is None else is_present(column)

    def list_usable_attributes(self) -> list[str]:
        """Return the attributes that hold numbers, categories or vectors, not text or ids."""
        columns = self.attributes.items()
        return [name for name, column in columns if convert_attribute(name, column) is not None]

    def with_vectors(self, name: str, questions: np.ndarray, vectors: np.ndarray) -> "Catalog":
        """Return a copy with `vectors` as the attribute `name` of the `questions` that lack it."""
        if not len(questions):
            return self
        lengths = [len(self.questions), len(questions)]
        combined = concatenate_columns([self.attributes.get(name), vectors], lengths)
        question_indices = np.append(np.arange(len(self.questions)), questions)
        column = take_first_present(combined, question_indices, len(self.questions))
        return replace(self, attributes=self.attributes | {name: column})

    def find_skill_set_examples(self, previous: "Catalog") -> np.ndarray:
        """Return a question for each skill set, preferring one that had that set in `previous`.

        This catalog must extend `previous`. New tags change the indices of the skill sets.
        """
        skill_sets = self.items.skill_set
        old_rows = slice(len(previous.questions))
        is_changed = np.ones(len(skill_sets), bool)
        is_changed[old_rows] = np.diff(self.offsets)[old_rows] != np.diff(previous.offsets)
        order = np.lexsort((is_changed, skill_sets))
        return order[ragged.mark_run_starts(skill_sets[order])]

    def map_previous_skill_sets(self, previous: "Catalog") -> np.ndarray:
        """Return, for each skill set, the index of its predecessor in `previous`, or -1."""
        return previous.index_questions(self).skill_set[self.find_skill_set_examples(previous)]

    @property
    def _tag_questions(self) -> np.ndarray:
        """The question index of each of `tags`."""
        return ragged.compute_list_indices(self.offsets)

    @cached_property
    def question_types(self) -> Labels:
        column = self.attributes.get("question_type")
        return Labels.create_missing(len(self.questions)) if column is None else as_labels(column)

    @cached_property
    def encoder(self) -> AttributeEncoder:
        """An attribute encoder that is fitted on these questions."""
        return AttributeEncoder.fit(self)

    @cached_property
    def _skill_hashes(self) -> np.ndarray:
        return hash_ids(["", *self.skills])

    def _hash_skill_sets(self, offsets: np.ndarray, skills: np.ndarray) -> np.ndarray:
        """Return a hash of each question's skill set. `skills` start at 1, with 0 for none."""
        return np.add.reduceat(self._skill_hashes[skills], offsets[:-1])

    @cached_property
    def _skill_set_indices(self) -> dict[int, int]:
        """The index of each skill set, by its hash."""
        set_hashes = pd.unique(self._hash_skill_sets(self.items.offsets, self.items.skills))
        return {set_hash: index for index, set_hash in enumerate(set_hashes.tolist())}

    @cached_property
    def items(self) -> IndexedQuestions:
        """All questions, indexed by this catalog."""
        indices = np.arange(len(self.questions))
        offsets, skills = _add_null_skill(self.offsets, self.tags)
        skill_set, _ = pd.factorize(self._hash_skill_sets(offsets, skills))
        types = self.question_types.codes + 1
        return IndexedQuestions(indices, indices, offsets, skills, skill_set, types, self, indices)

    @property
    def num_skill_sets(self) -> int:
        return len(self._skill_set_indices)

    def index_questions(self, other: "Catalog") -> IndexedQuestions:
        """Return the questions of `other`, indexed by this catalog.

        A known question keeps the skills that it has here. A new question keeps its skills from
        `other`, except those that are unknown here.
        """
        if other is self:
            return self.items
        known = self.questions.find(other.questions)
        is_new = known < 0
        if not is_new.any():
            return self.items.take(known)
        old_offsets, old_tags = ragged.take_lists(self.offsets, self.tags, known[~is_new])
        old_questions = np.flatnonzero(~is_new)[ragged.compute_list_indices(old_offsets)]
        tag_questions = other._tag_questions
        tags = self.skills.find(other.skills)[other.tags]
        is_new_tag = is_new[tag_questions] & (tags >= 0)
        tag_questions = np.concatenate([old_questions, tag_questions[is_new_tag]])
        tags = np.concatenate([old_tags, tags[is_new_tag]]).astype(np.int32)
        offsets = ragged.compute_offsets(np.bincount(tag_questions, minlength=len(known)))
        offsets, skills = _add_null_skill(offsets, tags[np.lexsort((tags, tag_questions))])
        set_hashes = self._hash_skill_sets(offsets, skills).tolist()
        skill_set = np.array([self._skill_set_indices.get(set_hash, -1) for set_hash in set_hashes])
        key = known.copy()
        key[is_new] = -1 - (hash_ids(other.questions[np.flatnonzero(is_new)]) >> 2).astype(np.int64)
        type_codes = other.question_types.reindex_codes(self.question_types.ids).astype(np.int32)
        type_codes[~is_new] = self.question_types.codes[known[~is_new]]
        rows = np.arange(len(known))
        return IndexedQuestions(known, key, offsets, skills, skill_set, type_codes + 1, other, rows)

    def build_tag_matrix(self, with_null_skill: bool = False) -> "sparse.csr_array":
        """Return the binary matrix of questions by skills.

        With `with_null_skill`, column 0 marks the questions without skills, as in
        `IndexedQuestions`.
        """
        from scipy import sparse

        offsets = self.items.offsets if with_null_skill else self.offsets
        tags = self.items.skills if with_null_skill else self.tags
        shape = (len(self.questions), len(self.skills) + int(with_null_skill))
        return sparse.csr_array((np.ones(len(tags), np.float32), tags, offsets), shape=shape)

    def average_by_skill(self, by_question: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the mean of `by_question` over each skill's questions, weighted by `weight`.

        Row 0 is the null skill. A skill without questions gets the mean over all questions.
        """
        by_skill = self.build_tag_matrix(with_null_skill=True).T
        weight = weight.astype(by_question.dtype)
        weighted = (by_question.T * weight).T
        overall_mean = weighted.sum(axis=0) / max(weight.sum(), 1e-9)
        sums = by_skill @ weighted + _PRIOR_WEIGHT * overall_mean
        return (sums.T / (by_skill @ weight + _PRIOR_WEIGHT)).T

    def list_skill_labels(self) -> list[str]:
        """Return each skill's display label: its name, or else its id."""
        return [self.skill_names.get(skill, skill) for skill in self.skills]

    def join_skill_ids(self) -> Labels:
        """Return each question's skill ids, joined by semicolons."""
        _, examples = np.unique(self.items.skill_set, return_index=True)
        cells = (";".join(self.describe_question(question)[0]) for question in examples)
        return Labels.from_strings(cells)[self.items.skill_set]


def _add_null_skill(offsets: np.ndarray, tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `offsets` and `tags + 1`, with the null skill 0 for each untagged question."""
    lengths = offsets[1:] - offsets[:-1]
    if lengths.all():
        return offsets, tags + 1
    skills = np.insert(tags + 1, offsets[:-1][lengths == 0], 0)
    return ragged.compute_offsets(np.maximum(lengths, 1)), skills
