"""Building a `Catalog` of questions, skills and attributes from an answer or question table."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from graphkt.data.catalog import Catalog
from graphkt.data.column_names import is_outcome_name, normalize_column_name
from graphkt.data.ids import Column, Ids, LabelLists, Labels, as_id, take_first_present
from graphkt.errors import DataError, Hint, Option
from graphkt.reading import column_roles
from graphkt.reading.column_roles import QUESTION_ROLES, RoleChoices
from graphkt.reading.options import ReadOptions
from graphkt.reading.role_validation import resolve_roles
from graphkt.reading.sources import Source, read_table
from graphkt.reading.table import Table
from graphkt.reading.values import cells
from graphkt.reading.values.attributes import parse_attribute
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

_DEFAULT_SEPARATOR = ";"


def read_questions(
    source: Source, *, encoding: str | None = None, skill_separator: str | None = None
) -> Catalog:
    """Read a table of questions with their skills and attributes, one row or several for each."""
    choices: RoleChoices = dict.fromkeys(QUESTION_ROLES)
    table = read_table(source, column_roles.make_header_scorer(choices), encoding)
    return parse_question_table(table, choices, ReadOptions(skill_separator=skill_separator))


def extract_question_choices(
    question_table: Table, answers: Table, choices: RoleChoices
) -> RoleChoices:
    """Return the `choices` that name columns of `question_table`.

    Those that `answers` has no column for are reset to None in `choices`.
    """
    question_choices: RoleChoices = dict.fromkeys(QUESTION_ROLES)
    for role in QUESTION_ROLES:
        if isinstance(choice := choices[role], str) and question_table.find_columns(choice):
            question_choices[role] = choice
            choices[role] = choice if answers.find_columns(choice) else None
    return question_choices


def parse_question_table(
    table: Table, choices: RoleChoices, options: ReadOptions, answered_ids: Ids | None = None
) -> Catalog:
    """Return the catalog of a question `table`, for a log whose questions are `answered_ids`."""
    names = {normalize_column_name(name): name for name in table.columns}
    choices = choices | {"question": choices["question"] or _find_id_column(table, answered_ids)}
    if choices["skills"] is None and not column_roles.list_candidate_columns(table, "skills"):
        choices["skills"] = names.get("subjectid")  # among answers, a subject may be a person
    resolve_roles(table, choices, ("question",))
    if answered_ids is None:
        column_roles.reject_misspelled_columns(table, choices, ("skills", "question_type"))
    question = cells.parse_required_ids(table, table.roles["question"])
    if answered_ids is not None:
        _validate_quiz_prefixes(table, question.ids, answered_ids)
    catalog, _ = extract_catalog(table, question, options.skill_separator)
    for name in column_roles.list_extra_columns(table):
        if is_outcome_name(name) and _is_varying_within_questions(table, name, question):
            table.notes.append(f"left out {name!r}, which describes answers and not questions")
            continue
        column = parse_attribute(table, name, options.decimal)
        catalog.attributes[name] = cells.take_first_per_label(column, question)
    table.notes.append(", ".join(f"{role} = {name!r}" for role, name in table.roles.items()))
    return merge_skill_spellings(catalog, table.notes)


def merge_skill_spellings(catalog: Catalog, notes: list[str]) -> Catalog:
    """Return `catalog` with skills that differ only in case merged under their first spelling."""
    first_spellings: dict[str, str] = {}
    merged = [first_spellings.setdefault(skill.lower(), skill) for skill in catalog.skills]
    renamed = {old: new for old, new in zip(catalog.skills, merged, strict=True) if old != new}
    if not renamed:
        return catalog
    old, new = next(iter(renamed.items()))
    notes.append(
        f"merged {format_count(len(renamed), 'skill')} with another that differs only in letter "
        f"case, such as {old!r} with {new!r}"
    )
    names = {renamed.get(skill, skill): name for skill, name in catalog.skill_names.items()}
    owners = ragged.compute_list_indices(catalog.offsets)
    tags = Labels.from_strings(merged)[catalog.tags]
    return Catalog.from_tags(catalog.questions, owners, tags, names, catalog.attributes)


def _is_varying_within_questions(table: Table, name: str, question: Labels) -> bool:
    """Whether column `name` varies within a question, as when `table` is really the answers."""
    codes = cells.parse_codes(table, name)
    questions, codes = question.codes[codes >= 0], codes[codes >= 0]
    return cells.count_unique_rows(questions, codes) > cells.count_unique_rows(questions)


def _validate_quiz_prefixes(table: Table, listed_ids: Ids, answered_ids: Ids) -> None:
    """Raise `DataError` if the ids differ only by a quiz prefix, as `Q1` and `week5/Q1` do."""
    if any(name in listed_ids for name in answered_ids):
        return
    if name := _find_prefixed_id(answered_ids, listed_ids):
        raise DataError(
            f"{table.source} lists none of the answered questions, whose ids name their quiz, as "
            f"{name!r} does. Write the table's ids in that form."
        )
    if name := _find_prefixed_id(listed_ids, answered_ids):
        quiz = name.rpartition("/")[0]
        raise DataError(
            f"{table.source} lists none of the answered questions, since its ids name their quiz.",
            Hint("Name the quiz of the answers, as in {}.", Option("quiz", quiz)),
        )


def _find_prefixed_id(ids: Ids, bare_ids: Ids) -> str | None:
    """Return the first of `ids` that is one of `bare_ids` with a quiz prefix, or None."""
    return next((name for name in ids if "/" in name and name.rpartition("/")[2] in bare_ids), None)


def _find_id_column(table: Table, answered_ids: Ids | None) -> str | None:
    """Return the column that holds the most `answered_ids`, or None to detect it by name."""
    named_columns = column_roles.list_candidate_columns(table, "question")
    id_columns = [name for name in table.columns if normalize_column_name(name) == "id"]
    if not named_columns:
        return next(iter(id_columns), None)
    if answered_ids is None:
        return None
    match_counts = {
        name: np.count_nonzero(answered_ids.find(cells.parse_labels(table.columns[name]).ids) >= 0)
        for name in (*named_columns, *id_columns)
    }
    return max(match_counts, key=match_counts.__getitem__) if any(match_counts.values()) else None


def build_catalog(
    question: Labels,
    skills: LabelLists,
    skill_names: dict[str, str] | None = None,
    attributes: dict[str, Column] | None = None,
) -> Catalog:
    """Return a catalog in which each question has the union of the `skills` of its rows."""
    cell_count = len(skills.offsets)
    pairs = pd.unique(question.codes.astype(np.int64) * cell_count + skills.cells)
    offsets, tags = ragged.take_lists(skills.offsets, skills.labels.codes, pairs % cell_count)
    tag_questions = (pairs // cell_count)[ragged.compute_list_indices(offsets)]
    tag_labels = Labels(tags, skills.labels.ids).drop_unused_ids()
    return Catalog.from_tags(question.ids, tag_questions, tag_labels, skill_names, attributes)


def extract_catalog(
    table: Table, question: Labels, separator: str | None
) -> tuple[Catalog, np.ndarray | None]:
    """Return the catalog that the rows of `table` describe, and each row's skill cell code."""
    attributes = {}
    if "question_type" in table.roles:
        question_types = cells.parse_labels(table.columns[table.roles["question_type"]])
        attributes["question_type"] = cells.take_first_per_label(question_types, question)
    if "skills" not in table.roles:
        return replace(Catalog.from_question_ids(question.ids), attributes=attributes), None
    column = table.columns[table.roles["skills"]]
    skills = cells.parse_skill_lists(column, separator or _DEFAULT_SEPARATOR)
    if separator is None and (separator := _detect_skill_separator(table, skills.labels.ids)):
        skills = cells.parse_skill_lists(column, separator)
    names = None
    if "skill_name" in table.roles:
        name_labels = cells.parse_labels(table.columns[table.roles["skill_name"]])
        names = map_skill_names(skills, name_labels, separator or _DEFAULT_SEPARATOR)
    return build_catalog(question, skills, names, attributes), _encode_skill_cells(skills)


def _encode_skill_cells(skills: LabelLists) -> np.ndarray:
    """Return each row's cell code, which is equal for cells that differ only in letter case."""
    lowercase = Labels.from_strings(skill.lower() for skill in skills.labels.ids)
    if len(lowercase.ids) == len(skills.labels.ids):
        return skills.cells
    codes = lowercase.codes[skills.labels.codes]
    keys = (str(codes[start:stop].tolist()) for start, stop in pairwise(skills.offsets))
    return Labels.from_strings(keys).codes[skills.cells]


def with_texts(catalog: Catalog, texts: dict[str, str]) -> Catalog:
    """Return `catalog` with `texts` as the `text` attribute of the questions that have none."""
    has_vectors = isinstance(catalog.attributes.get("text"), np.ndarray)
    if not texts or has_vectors:
        return catalog
    text = Labels.from_strings([texts.get(question, "") for question in catalog.questions])
    untagged = Catalog.from_question_ids(catalog.questions)
    return catalog.union(replace(untagged, attributes={"text": text}))


def _detect_skill_separator(table: Table, skills: Ids) -> str | None:
    """Return the separator of numeric `skills` such as `301 302` or `1_13`, or None.

    Skills with non-numeric names are never split.
    """
    for separator in " _":
        compound_skills = [skill for skill in skills if separator in skill]
        pattern = rf"\d+(\.0|({separator}+\d+)*)"
        if not compound_skills or not all(re.fullmatch(pattern, skill) for skill in skills):
            continue
        parts = (part for skill in compound_skills for part in skill.split(separator))
        # `1_2` may be a chapter and its section, unless such a number is also a skill.
        if separator == " " or any(part in skills for part in parts):
            table.notes.append(
                f"split skills such as {compound_skills[0]!r} at {separator!r}; "
                f"skill_separator={_DEFAULT_SEPARATOR!r} keeps them whole"
            )
            return separator
        table.notes.append(
            f"{compound_skills[0]!r} is one skill; if it is several, "
            f"pass skill_separator={separator!r}"
        )
    return None


def map_skill_names(skills: LabelLists, names: Labels, separator: str) -> dict[str, str]:
    """Return skill names by id, from the cells that hold as many `names` as ids."""
    name_by_cell = take_first_present(names, skills.cells, len(skills.offsets) - 1)
    assert isinstance(name_by_cell, Labels)
    ids, name_by_id = skills.labels.to_strings(), dict[str, str]()
    spans = pairwise(skills.offsets)
    for (start, stop), name in zip(spans, name_by_cell.to_strings(), strict=True):
        parts = [] if name is None else [name] if stop - start == 1 else name.split(separator)
        if len(parts) == stop - start:
            name_by_id.update(zip(ids[start:stop], map(as_id, parts), strict=True))
    return name_by_id
