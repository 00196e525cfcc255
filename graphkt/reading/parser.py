"""Parsing a table with one row per answer into a `Log`: its roles, values and order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphkt.arguments import require, require_known
from graphkt.data.catalog import Catalog
from graphkt.data.ids import Column, Ids, Labels, as_id
from graphkt.errors import DataError, Hint, Option
from graphkt.log.log import Log
from graphkt.reading import column_roles
from graphkt.reading.column_roles import REQUIRED_ROLES, ROLES, ColumnChoice, RoleChoices
from graphkt.reading.log_builder import ParsedRows
from graphkt.reading.options import ReadOptions
from graphkt.reading.ordering import read_order, validate_timestamps
from graphkt.reading.outcome_columns import find_outcome_columns, with_credit
from graphkt.reading.question_table import (
    extract_catalog,
    extract_question_choices,
    merge_skill_spellings,
    parse_question_table,
    with_texts,
)
from graphkt.reading.role_validation import resolve_roles
from graphkt.reading.sources import read_table
from graphkt.reading.summary_rows import find_summary_rows
from graphkt.reading.table import Table, find_blank_cells
from graphkt.reading.values import cells, scores
from graphkt.reading.versions import add_version_prefixes, validate_shared_slots
from graphkt.utils.logging import format_count, log_info

_SINGLE_STUDENT_ID = "learner"
_UNLOGGED_PREFIXES = ("read as", "read sheet")  # of notes that are stored but not logged


def parse_table(table: Table, options: ReadOptions, name: str) -> Log:
    """Parse `table` into a log called `name`, and log its notes. This frees the table's columns."""
    choices = {role: options.roles.get(role) for role in ROLES}
    version = choices.pop("version")  # never inferred, since it may be an app's version
    if choices["student"] is False:
        table.columns["student"] = pa.chunked_array([pa.repeat(_SINGLE_STUDENT_ID, len(table))])
        table.notes.append(f"all answers are one student's, called {_SINGLE_STUDENT_ID!r}")
        choices["student"] = "student"
    question_table = None
    if options.questions is not None:
        header_scorer = column_roles.make_header_scorer(choices)
        question_table = read_table(options.questions, header_scorer, options.encoding)
        question_table.notes.clear()
        question_choices = extract_question_choices(question_table, table, choices)
    resolve_roles(table, choices, REQUIRED_ROLES)
    table, student, question = _select_answers(table, options)
    student = add_cohort_prefix(student, options.cohort)
    if version:
        question = add_version_prefixes(table, version, question)
    scores.validate_inferred_scores(table, choices, student, question)
    correct, credit = scores.parse_scores(table, options.pass_mark, options.decimal)
    rows = ParsedRows(student, question.codes, correct, describe_row=table.describe_row)
    catalog, rows.skill_cell = extract_catalog(table, question, options.skill_separator)
    if question_table is not None:
        listed = parse_question_table(question_table, question_choices, options, question.ids)
        catalog = catalog.union(listed)
        table.notes += [f"in the question table, {note}" for note in question_table.notes]
    catalog = with_texts(merge_skill_spellings(catalog, table.notes), table.question_texts)
    rows.repeats, rows.explicit_repeats = options.repeats, options.explicit_repeats
    order_note = read_order(table, rows, options)
    if "timestamp" in rows.columns:
        validate_timestamps(table, rows, options)
    if "response_time" in table.roles:
        rows.columns["response_time"] = _parse_response_times(table, options.decimal)
    rows.columns |= with_credit(parse_extra_columns(table), credit, catalog.attributes)
    if version is None:
        validate_shared_slots(table.source, question, rows.columns)
    if "timestamp" in table.roles and "timestamp" not in rows.columns:
        dropped = table.roles.pop("timestamp")
        table.notes.append(f"dropped the timestamps in {dropped!r}: all are 0 or blank")
    role_summary = ", ".join(f"{role} = {name!r}" for role, name in table.roles.items())
    summary = f"columns: {role_summary}; {order_note}"
    table.notes.append(summary)
    table.notes += _iter_warnings(rows.student.ids, catalog, options.skill_separator is None)
    table.notes += [
        f"the column {similar_name!r} is not read as {role}: if it is meant to be, "
        f"pass {role}={similar_name!r}"
        for role, similar_name in column_roles.iter_misspelled_columns(table, choices, ("skills",))
    ]
    table.release_columns()
    log = rows.to_log(catalog, name, table.notes)
    full_summary = "; ".join([summary, *_describe_extra_inputs(log)])
    log = replace(log, notes=tuple(full_summary if note == summary else note for note in log.notes))
    for note in log.notes:
        if not note.startswith(_UNLOGGED_PREFIXES):
            log_info(f"{name}: {note}")
    return log


def _describe_extra_inputs(log: Log) -> Iterator[str]:
    """Yield descriptions of the columns without a role that the default models read."""
    if outcomes := find_outcome_columns(log):
        yield "outcomes: " + ", ".join(f"{key} = {name!r}" for key, name in outcomes.items())
    if attributes := [name for name in log.catalog.list_usable_attributes() if name not in ROLES]:
        yield "question attributes: " + ", ".join(map(repr, attributes))


def _select_answers(table: Table, options: ReadOptions) -> tuple[Table, Labels, Labels]:
    """Return `table` without summary or dropped blank rows, and its student and question ids."""
    names = table.roles["student"], table.roles["question"]
    student, question = (cells.parse_exact_ids(table, name) for name in names)
    is_summary = find_summary_rows(table, student, question, options.decimal)
    answers = _drop_blank_rows(table.drop_rows(is_summary, "of totals or averages"), options)
    if answers is not table:
        student, question = (cells.parse_exact_ids(answers, name) for name in names)
    hint = Hint("To drop such rows, pass {}.", Option("drop_blank", True))
    for name, ids in zip(names, (student, question), strict=True):
        answers.reject_rows(ids.codes < 0, name, "is not an id.", hint)
    return answers, student, question


def _drop_blank_rows(table: Table, options: ReadOptions) -> Table:
    if options.drop_blank:
        for role in REQUIRED_ROLES:
            name = table.roles[role]
            # `NA` is a missing label, but a valid id.
            find_blanks = cells.find_missing_cells if role == "correct" else find_blank_cells
            is_blank = find_blanks(table.columns[name])
            table = table.drop_rows(is_blank, f"without a value in {name!r}")
    if not len(table):
        raise DataError(f"{table.source} has a header but no answers")
    return table


def _parse_response_times(table: Table, decimal: str | None) -> np.ndarray:
    hint = Hint("To read without it, pass {}.", Option("response_time", False))
    durations = cells.parse_numbers(table, table.roles["response_time"], decimal, hint=hint)
    return np.where(np.isfinite(durations) & (durations >= 0), durations, np.nan)


def check_choices(
    function_name: str, columns: RoleChoices, roles: Sequence[str], option_names: Sequence[str]
) -> None:
    require_known(function_name, "keyword", columns, [*roles, *option_names])
    for role, choice in columns.items():
        require(role, choice, ColumnChoice)


def add_cohort_prefix(student: Labels, cohort: str | int | None) -> Labels:
    if cohort is None:
        return student
    return Labels(student.codes, Ids(f"{as_id(cohort)}/{name}" for name in student.ids))


def parse_extra_columns(table: Table) -> dict[str, Column]:
    names = column_roles.list_extra_columns(table)
    return {name: cells.parse_extra_column(table.columns[name]) for name in names}


def _iter_warnings(students: Ids, catalog: Catalog, is_default_separator: bool) -> Iterator[str]:
    """Yield notes on data that was read as written, but may be unintended."""
    if not len(catalog.skills):
        yield "no skills were found: a new model will rely on the questions alone"
    elif untagged_count := int(np.count_nonzero(np.diff(catalog.offsets) == 0)):
        untagged_text = format_count(untagged_count, "question")
        yield f"{untagged_text} without skills will be treated as one group"
    if is_default_separator and any("," in skill or "|" in skill for skill in catalog.skills):
        yield "skills are split at ';' only; skill_separator sets another"
    for role, ids in {"student": students, "question": catalog.questions}.items():
        id_by_casefold = {name.casefold(): name for name in ids}
        if len(id_by_casefold) < len(ids):
            name = next(name for name in ids if id_by_casefold[name.casefold()] != name)
            other_name = id_by_casefold[name.casefold()]
            yield f"{name!r} and {other_name!r} differ only in case, and are two {role}s"
