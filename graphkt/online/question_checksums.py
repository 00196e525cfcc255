"""Detection of states that counted answers under a description that `add_questions` changed."""

import zlib
from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

import numpy as np

from graphkt.base.question_index import QuestionIndex
from graphkt.data import Catalog, Labels
from graphkt.data.catalog import QuestionDescription
from graphkt.data.ids import as_id, is_present
from graphkt.errors import StoredFileError
from graphkt.online.state import Checksums, LearnerState

_NOT_ADDED = -1
# By `Model.added_`, which is replaced and never modified: the checksums computed so far.
_added_checksums: WeakKeyDictionary[Catalog, dict[str, int]] = WeakKeyDictionary()


def compute_checksums(
    index: QuestionIndex,
    questions: Iterable[str],
    descriptions: Mapping[str, QuestionDescription],
    attribute_catalog: Catalog | None,
) -> dict[str, Checksums]:
    """Return the checksums of those `questions` that the fit lacks. `descriptions` and
    `attribute_catalog` are as in `LearnerState`."""
    fitted, added = index.fitted.questions, index.added
    if not len(fitted):  # `add_questions` replaces such a model, so all its states are rejected
        return {}
    return {
        question: (
            _get_added_checksum(added, question),
            _compute_checksum(question, descriptions.get(question), (added, attribute_catalog)),
        )
        for question in questions
        if question not in fitted
    }


def record_checksums(
    index: QuestionIndex, state: LearnerState, questions: Iterable[str]
) -> LearnerState:
    """Return `state` with checksums for those of the answered `questions` that have none."""
    missing = (question for question in questions if question not in state.checksums)
    if new := compute_checksums(index, missing, state.descriptions, state.attribute_catalog):
        return state._replace(checksums={**state.checksums, **new})
    return state


def validate_checksums(index: QuestionIndex, state: LearnerState) -> None:
    """Raise `StoredFileError` if a replay would describe an answered question differently."""
    added = index.added
    for question, (added_checksum, merged_checksum) in state.checksums.items():
        if added_checksum == _get_added_checksum(added, question):
            continue
        description = state.descriptions.get(question)
        catalogs = added, state.attribute_catalog
        if merged_checksum != _compute_checksum(question, description, catalogs):
            owner = f"student {state.student!r}" if state.student else "this learner"
            raise StoredFileError(
                f"the state of {owner} counted an answer to {question!r} under other skills or "
                "attributes than the model's add_questions now gives that question. Rebuild it "
                "with model.learner(student, history), or all states with model.learners(history)."
            )


def _get_added_checksum(added: Catalog | None, question: str) -> int:
    if added is None or question not in added.questions:
        return _NOT_ADDED
    checksums = _added_checksums.setdefault(added, {})
    if question not in checksums:
        checksums[question] = _compute_checksum(question, None, [added])
    return checksums[question]


def _compute_checksum(
    question: str, description: QuestionDescription | None, catalogs: Iterable[Catalog | None]
) -> int:
    """Hash the skills in all sources, and the attributes of the last source that has each.

    States store the result, so its definition is part of the file format.
    """
    skills: set[str] = set()
    attributes: dict[str, str] = {}
    for catalog in catalogs:
        if catalog is not None and question in catalog.questions:
            rows = catalog.questions.find([question])
            skills.update(catalog.describe_question(rows[0])[0])
            for name, column in catalog.attributes.items():
                if is_present(cell := column[rows])[0]:
                    attributes[name] = _format_cell(cell)
    if description is not None:
        skills.update(description[0])
        if description[1]:
            attributes["question_type"] = description[1]
    pairs = (f"{name}={value}" for name, value in sorted(attributes.items()))
    return zlib.crc32("\0".join([*sorted(skills), "", *pairs]).encode())


def _format_cell(cell: np.ndarray | Labels) -> str:
    if isinstance(cell, Labels):
        return str(cell.to_strings()[0])
    values = cell.astype("<f4")  # a union of catalogs may change the precision
    return values.tobytes().hex() if cell.ndim == 2 else as_id(values[0])
