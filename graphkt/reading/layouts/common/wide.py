"""Conversion of classroom exports from one row per attempt to one row per answer."""

import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import as_id
from graphkt.errors import DataError
from graphkt.reading.column_roles import RoleChoices, is_version_name
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import ReshapedTable
from graphkt.reading.layouts.common import roster
from graphkt.reading.layouts.common.column_groups import is_numbered_field
from graphkt.reading.layouts.common.headings import is_slot, split_slot
from graphkt.reading.layouts.common.roster import CLASS_COLUMNS, QUIZ_COLUMNS
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.versions import build_version_error, is_class_column, is_key_name, is_numbered
from graphkt.utils.logging import format_count

_MIN_HEADER_ROLES = 3
_NON_INFERRED_ROLES = ("timestamp", "response_time", "answer_id", "order", "max_score", "version")
_AMBIGUOUS_VERSION_NAMES = ("form", "set", "paper")  # also a class, or an ability group


@dataclass(frozen=True)
class QuestionMarks:
    name: str
    scores: np.ndarray  # one per attempt; NaN where it has no mark
    maxima: np.ndarray  # NaN where the file states none
    text: str = ""
    skills: str = ""
    question_type: str = ""


def iter_header_candidates(document: Document) -> Iterator[list[str]]:
    """Yield the first rows, stopping at a plain table's header, whose data may look like one."""
    for row in document.first_rows:
        yield row
        if document.header_scorer(row) >= _MIN_HEADER_ROLES:
            return


def has_header(is_header: Callable[[list[str]], object], document: Document) -> bool:
    return any(map(is_header, iter_header_candidates(document)))


def get_quiz_name(document: Document) -> str:
    """Return `quiz=`, or else the file's name without suffixes; "" for a single DataFrame."""
    if document.options.quiz is not None:
        return document.options.quiz
    return document.stem if document.path or document.is_one_of_several else ""


def add_quiz_prefix(quiz: str, slot: str) -> str:
    return f"{quiz}/{slot}" if quiz else slot


def build_question_id(document: Document, title: str) -> str:
    """Return `title`, prefixed with the quiz if it is only a position and quizzes may collide."""
    needs_prefix = (document.is_one_of_several or document.options.quiz) and _is_position(title)
    return add_quiz_prefix(get_quiz_name(document), title) if needs_prefix else title


def _is_position(title: str) -> bool:
    return is_slot(title) or is_numbered_field(title)


def get_titles(document: Document, table: Table) -> list[str]:
    """Return the header without the suffixes `.1` and `.2` that pandas adds to repeated names."""
    if document.path is not None:
        return table.header
    title_counts: Counter[str] = Counter()
    header = []
    for name in table.header:
        stem, _, number = name.rpartition(".")
        header.append(stem if title_counts[stem] and number == str(title_counts[stem]) else name)
        title_counts[header[-1]] += 1
    return header


def find_requested_columns(document: Document, table: Table) -> list[str]:
    """Return the columns that the user named for a role or in `keep`."""
    names = [*document.options.roles.values(), *(document.options.keep or ())]
    return table.find_columns(*(name for name in names if name))


def expand_attempts(
    document: Document,
    table: Table,
    description: str,
    questions: Sequence[QuestionMarks],
    students: np.ndarray,
    roles: dict[str, str | None],
    extra_columns: Sequence[str] = (),
) -> ReshapedTable:
    """Return a table with one row per mark and one step per attempt.

    `roles` and `extra_columns` name the columns of `table` that are copied to an attempt's answers.
    Others are dropped unless the user names them, since a total would leak the labels.
    `description` names the format in notes and errors.
    """
    shape = (len(questions), len(table))
    scores = np.reshape([item.scores for item in questions], shape).T
    maxima = np.reshape([item.maxima for item in questions], shape).T
    has_zero_maximum = maxima == 0
    is_unmarked = np.isnan(scores) & ~has_zero_maximum
    is_copy = np.zeros(len(table), bool)
    if roles.get("timestamp") and document.options.repeats != "attempts":
        is_copy = pd.Series(roster.join_columns(table, list(table.columns))).duplicated().to_numpy()
    attempt, question = np.nonzero(~is_unmarked & ~has_zero_maximum & ~is_copy[:, None])
    if not len(attempt):
        problem = "has no marks for questions worth points"
        raise DataError(f"{table.source} is {description}, but {problem}")

    names = list(_make_names_unique([item.name for item in questions]))
    question_count_text = format_count(len(np.unique(question)), "question")
    notes = [
        *table.drop_rows(is_copy, "that repeat an earlier attempt in every cell").notes,
        f"{description}, with {question_count_text} such as {names[question[0]]!r}",
    ]
    for mask, reason in ((is_unmarked, "without a mark"), (has_zero_maximum, "worth 0 points")):
        if cell_count := int(mask.sum()):
            notes.append(f"left out {format_count(cell_count, 'cell')} {reason}")

    role_columns = {
        "student": pa.array(students[attempt], pa.string()),
        "question": pa.array(names).take(question),
        "correct": pa.array(scores[attempt, question]),
    }
    if document.options.roles.get("version") is None and any(map(is_numbered, names)):
        roles = roles | {"version": _find_version_column(table)}
    if quiz_columns := table.find_columns(*QUIZ_COLUMNS):  # each row names the quiz of its slots
        quiz_names = roster.join_columns(table, quiz_columns[:1])[attempt]
        slots = [name.rpartition("/")[2] for name in names]
        ids = [
            add_quiz_prefix(row_quiz, slots[index]) if _is_position(slots[index]) else names[index]
            for row_quiz, index in zip(quiz_names, question, strict=True)
        ]
        role_columns["question"] = pa.array(ids)
        notes.append(f"a slot is known by its {quiz_columns[0]!r}, as in {ids[0]!r}")
    if document.options.roles.get("step") is not False:
        locations = [table.describe_row(row) for row in range(len(table))]
        role_columns["step"] = pa.array(locations).take(attempt)
    if not np.isnan(maxima).all():
        role_columns["max_score"] = pa.array(np.nan_to_num(maxima[attempt, question], nan=1))
    default_roles: RoleChoices = dict.fromkeys(_NON_INFERRED_ROLES, False)
    default_roles |= {role: role for role in role_columns}
    default_roles |= {role: name for role, name in roles.items() if name}
    for role in ("skills", "question_type"):
        if any(values := [getattr(item, role) for item in questions]):
            role_columns[role] = pa.array(values).take(question)

    copied_columns = [*filter(None, roles.values()), *extra_columns]
    copied_columns += table.find_columns(*CLASS_COLUMNS) + find_requested_columns(document, table)
    columns = {name: table.columns[name].take(attempt) for name in copied_columns}
    columns |= {name: pa.chunked_array([values]) for name, values in role_columns.items()}
    named_questions = zip(names, questions, strict=True)
    answers = replace(
        table,
        columns=columns,
        notes=notes,
        question_texts={as_id(name): item.text for name, item in named_questions if item.text},
        source_indices=attempt if table.source_indices is None else table.source_indices[attempt],
        source_rows=table.source_rows and table.source_rows[attempt],
    )
    return ReshapedTable(answers, ReadOptions(roles=default_roles, repeats="attempts"))


def _find_version_column(table: Table) -> str | None:
    """Return the column of test versions, if any. Raise `DataError` if it is ambiguous."""
    names = filter(is_version_name, table.columns)
    values = {name: set(roster.to_strings(table.columns[name])) for name in names}
    values = {name: cells for name, cells in values.items() if not is_class_column(name, cells)}
    varying = [name for name in values if len(values[name]) > 1]
    unambiguous = [
        name
        for name in varying or values
        if normalize_column_name(name) not in _AMBIGUOUS_VERSION_NAMES
    ]
    if len(varying) > 1 or (varying and not unambiguous):
        raise build_version_error(table.source, (unambiguous or varying)[0])
    for name in () if varying else table.columns:
        if _is_key_column(name) and len(set(roster.to_strings(table.columns[name])) - {""}) > 1:
            raise build_version_error(table.source, name)
    return next((name for name in unambiguous if values[name] != {""}), None)


def _is_key_column(name: str) -> bool:
    """Return whether `name` is one slot's answer key, such as `Q 1 Key` or `PriKey1`."""
    field = split_slot(name)[1] or name.rstrip(string.digits)
    return field != name and is_key_name(field)


def _make_names_unique(names: list[str]) -> Iterator[str]:
    """Number the repeated `names`, since two columns with one title are two questions."""
    name_counts: Counter[str] = Counter()
    for name in names:
        name_counts[name] += 1
        yield name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"
