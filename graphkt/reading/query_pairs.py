"""Conversion of the (student, question) pairs to predict into a table and into a log."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from graphkt.data.ids import Ids, as_ids
from graphkt.errors import ArgumentError, DataError
from graphkt.log.log import Log
from graphkt.reading import column_roles
from graphkt.reading.column_roles import QUESTION_ROLES, ColumnChoice
from graphkt.reading.parser import add_cohort_prefix, check_choices, parse_extra_columns
from graphkt.reading.question_table import extract_catalog
from graphkt.reading.role_validation import resolve_roles
from graphkt.reading.sources import Source, read_table
from graphkt.reading.values import cells, timestamps
from graphkt.utils import ragged

PAIR_ROLES = ("student", *QUESTION_ROLES, "timestamp", "response_time")


def to_pairs_source(pairs: Source | Iterable[object], students: Container[str]) -> Source:
    """Return `pairs` as a source for `read_pairs`.

    `pairs` is a table, a mapping of columns, records, `(student, question)` pairs or question ids.
    `students` serves to reject a single pair that is not wrapped in a list.
    """
    if isinstance(pairs, Source):
        return pairs
    if isinstance(pairs, Mapping):
        if any(map(pd.api.types.is_list_like, pairs.values())):
            return pd.DataFrame(pairs)
        pairs = [pairs]
    items = list(pairs)
    if items and all(isinstance(item, Mapping) for item in items):
        return pd.DataFrame(items, dtype=object)
    rows = [item for item in items if isinstance(item, tuple | list | np.ndarray)]
    if not rows:
        if isinstance(pairs, tuple) and len(pairs) == 2 and as_ids(pairs)[0] in students:
            raise ArgumentError(f"write [{pairs!r}] for one pair, or {items!r} for two questions")
        return pd.DataFrame({"question": as_ids(items, "question")})
    if len(rows) < len(items) or any(len(row) != 2 for row in rows):
        raise ArgumentError("pairs must all be (student, question), or all questions, or all dicts")
    students, questions = zip(*rows, strict=True)
    columns = {"student": as_ids(students, "student"), "question": as_ids(questions, "question")}
    return pd.DataFrame(columns)


def read_pairs(
    source: Source,
    default_students: Ids,
    *,
    encoding: str | None = None,
    dayfirst: bool | None = None,
    cohort: str | int | None = None,
    **columns: ColumnChoice,
) -> tuple[Log, np.ndarray, bool]:
    """Read the pairs to predict from `source`.

    Returns a log of them, the log index of each table row, and whether the table has a `step`
    column. Without a student column, each row is repeated for each of `default_students`.
    """
    check_choices("predict_next", columns, PAIR_ROLES, ("encoding", "dayfirst", "cohort"))
    choices = {role: columns.get(role) for role in PAIR_ROLES}
    table = read_table(source, column_roles.make_header_scorer(choices), encoding)
    resolve_roles(table, choices, ("question",))
    column_roles.reject_misspelled_columns(table, choices, ("student", "timestamp", "skills"))
    if not len(table):
        raise DataError(f"{table.source} names no questions")
    question = cells.parse_required_ids(table, table.roles["question"])
    extra_columns = parse_extra_columns(table)
    if "timestamp" in table.roles:
        extra_columns["timestamp"] = timestamps.parse_row_timestamps(table, dayfirst)
    if "response_time" in table.roles:
        extra_columns["response_time"] = cells.parse_numbers(table, table.roles["response_time"])
    if "student" in table.roles:
        student = add_cohort_prefix(cells.parse_required_ids(table, table.roles["student"]), cohort)
        students, lengths = student.ids, np.bincount(student.codes)
        rows = np.argsort(student.codes, kind="stable")
        log_indices = np.argsort(rows)
    else:
        students, lengths = default_students, np.full(len(default_students), len(table))
        rows = np.tile(np.arange(len(table)), len(default_students))
        log_indices = np.arange(len(rows))
    extra_columns = {name: column[rows] for name, column in extra_columns.items()}
    catalog, _ = extract_catalog(table, question, None)
    query_log = Log.from_single_steps(
        students, catalog, ragged.compute_offsets(lengths), question.codes[rows], extra_columns
    )
    source = table.source_rows[rows] if table.source_rows and "student" in table.roles else None
    return replace(query_log, source=source), log_indices, "step" in extra_columns
