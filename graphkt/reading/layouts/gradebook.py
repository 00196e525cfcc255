"""A teacher's table with a row for each student and a column for each question."""

from itertools import compress, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import as_id
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.column_roles import rank_column_names
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import headings, wide
from graphkt.reading.layouts.common.column_groups import find_column_groups
from graphkt.reading.layouts.common.headings import DATE_COLUMNS, STUDENT_COLUMNS, UNNAMED_COLUMN
from graphkt.reading.layouts.common.marks import is_binary_mark, is_mark, read_marks
from graphkt.reading.layouts.common.roster import (
    CLASS_COLUMNS,
    QUIZ_COLUMNS,
    join_columns,
    read_students,
    to_strings,
)
from graphkt.reading.layouts.common.slots import MarkColumn, find_mark_columns
from graphkt.reading.layouts.common.wide import QuestionMarks
from graphkt.reading.table import DUPLICATE_SUFFIX, Table

_MAX_LISTED_ROWS = 5
_MIN_SLOT_COUNT = 2
_MAX_PERCENTAGE = 100
_MAXIMA_ADVICE = (
    "Add a row with 'Max points' in place of a student, each question's maximum under the one "
    "column of its marks, and every other cell empty"
)
_MIN_TITLE_COUNT = 3  # two columns of ones and zeros may be a question and its answer


def _score_header(row: list[str]) -> int:
    return sum(
        normalize_column_name(cell) in STUDENT_COLUMNS or headings.has_question_prefix(cell)
        for cell in row
    )


def _can_read(document: Document) -> bool:
    user_roles = document.options.roles
    header = max(wide.iter_header_candidates(document), key=_score_header, default=None)
    if not header or user_roles.get("question") or user_roles.get("correct"):
        return False
    names = list(map(normalize_column_name, [header[0].strip() or UNNAMED_COLUMN, *header[1:]]))
    user_student = normalize_column_name(user_roles.get("student") or UNNAMED_COLUMN)
    student_names = (*STUDENT_COLUMNS, user_student)
    student_indices = [index for index, name in enumerate(names) if name in student_names]
    if not student_indices or any(rank_column_names(header, "question")):
        return False
    question_indices = [
        index
        for index, title in enumerate(header)
        if index not in student_indices and not headings.is_metadata_heading(title)
    ]
    slot_count = sum(headings.is_question_heading(header[index]) for index in question_indices)
    if slot_count == len(question_indices):
        return slot_count >= _MIN_SLOT_COUNT
    data_rows = document.first_rows[document.first_rows.index(header) + 1 :]
    rows = [row for row in data_rows if len(row) == len(header) and any(row)]
    labels = [" ".join(row[index] for index in student_indices) for row in rows]
    if slot_count >= _MIN_SLOT_COUNT or any(map(headings.is_maxima_heading, labels)):
        quiz_indices = [index for index, name in enumerate(names) if name in QUIZ_COLUMNS]
        attempts = {tuple(row[index] for index in student_indices + quiz_indices) for row in rows}
        return len(attempts) > len(labels) / 2  # a plain table repeats its students
    if "correct" in names or len(question_indices) < _MIN_TITLE_COUNT:
        return False
    student_rows = compress(rows, map(headings.is_student_heading, labels))
    marks = (row[index] for row in student_rows for index in question_indices)
    return all(map(is_binary_mark, marks)) and len(set(labels)) == len(labels) > 0


def _reshape_gradebook(document: Document) -> ReshapedTable:
    options = document.options
    table = _read_table(document)
    labels = _read_row_headings(table, options.roles.get("student") or UNNAMED_COLUMN)
    is_student = np.fromiter(map(headings.is_student_heading, labels), bool)
    is_maxima = np.fromiter(map(headings.is_maxima_heading, labels), bool)
    is_skills = np.fromiter(map(headings.is_skills_heading, labels), bool)
    requested_columns = wide.find_requested_columns(document, table)
    columns = [name for name in table.columns if not headings.is_metadata_heading(name)]
    columns = [name for name in columns if name not in requested_columns]
    student_rows, maxima_rows = _select_rows(table, is_student), _select_rows(table, is_maxima)
    columns, inferred = _find_question_columns(student_rows, maxima_rows, columns)
    mark_columns = find_mark_columns(columns, table.source)
    if not is_maxima.any():
        is_maxima[is_student] = _find_bare_max_row(
            student_rows, labels[is_student], list(mark_columns), options.decimal
        )
    is_other = ~is_student | is_maxima
    listed_labels = ", ".join(map(repr, labels[is_other][:_MAX_LISTED_ROWS]))
    student_rows = table.drop_rows(is_other, f"of maxima, skills or averages: {listed_labels}")
    maxima_rows, skill_rows = _select_rows(table, is_maxima), _select_rows(table, is_skills)
    questions = {
        name: _read_question(document, name, mark_column, student_rows, maxima_rows, skill_rows)
        for name, mark_column in mark_columns.items()
    }
    questions = _drop_total_column(questions)
    has_pass_mark = options.pass_mark is not None
    for name in filter(inferred.__contains__, questions):
        _validate_inferred_question(student_rows, name, questions[name], has_pass_mark)
    _check_marks(student_rows, questions, has_pass_mark)
    used_columns = [
        *questions,
        *requested_columns,
        *table.find_columns(*STUDENT_COLUMNS, *CLASS_COLUMNS, *QUIZ_COLUMNS, *DATE_COLUMNS),
        *(column.maximum_column for column in mark_columns.values() if column),
    ]
    if unused_columns := [repr(name) for name in table.columns if name not in used_columns]:
        student_rows.notes.append(f"not taken for questions: {', '.join(unused_columns)}")
    name_columns = table.find_columns(UNNAMED_COLUMN)
    students = read_students(document, student_rows, name_columns=name_columns)
    date = table.find_column(options.roles.get("timestamp") or "timestamp", *DATE_COLUMNS)
    if options.repeats != "attempts":
        _reject_repeated_students(student_rows, students, date)
    return wide.expand_attempts(
        document, student_rows, "a gradebook", [*questions.values()], students, {"timestamp": date}
    )


def _read_table(document: Document) -> Table:
    """Read the gradebook, whose students may be in an unnamed column or a DataFrame's index."""
    table = document.read(_score_header, first_column_name=UNNAMED_COLUMN)
    rows = table.source_rows
    has_students = table.find_columns(*STUDENT_COLUMNS)
    if rows and not isinstance(rows.labels, pd.RangeIndex) and not has_students:
        names = list(map(as_id, rows.labels[rows.rows]))
        table.columns[UNNAMED_COLUMN] = pa.chunked_array([names], pa.string())
    return table


def _select_rows(table: Table, mask: np.ndarray) -> Table:
    return table.drop_rows(~mask, "of another type")


def _read_row_headings(table: Table, student_column: str) -> np.ndarray:
    """Return each row's id and name, or else its first cell."""
    student_columns = table.find_columns(*STUDENT_COLUMNS, student_column)
    if len(student_columns) > 1 and UNNAMED_COLUMN in student_columns:  # it holds row numbers
        student_columns = [name for name in student_columns if name != UNNAMED_COLUMN]
    names = join_columns(table, [name for name in table.columns if name in student_columns])
    labels = np.where(names == "", join_columns(table, list(table.columns)[:1]), names)
    for row, pair in enumerate(pairwise(map(normalize_column_name, labels.copy()))):
        if set(pair) in ({"min", "max"}, {"minimum", "maximum"}):  # of the students' marks
            labels[row : row + 2] = ("lowest", "highest")
    return labels


def _find_question_columns(
    student_rows: Table, maxima_rows: Table, columns: list[str]
) -> tuple[list[str], set[str]]:
    """Return the question columns, and the subset that was inferred from values alone.

    Questions are the slots and the columns with a maximum or, without those, all columns of marks.
    """

    def has_marks(table: Table, name: str) -> bool:
        return any(map(is_mark, to_strings(table.columns[name])))

    by_heading = {
        name for name in columns if headings.is_question_heading(name.rstrip(DUPLICATE_SUFFIX))
    }
    with_maximum = {name for name in columns if has_marks(maxima_rows, name)}
    explicit = {*by_heading, *with_maximum}
    numeric = {name for name in columns if name not in explicit and has_marks(student_rows, name)}
    inferred = numeric if len(explicit) < _MIN_SLOT_COUNT else set()
    groups = find_column_groups(list(student_rows.columns), numeric | with_maximum)
    if not inferred:  # beside `Points - Q1`, the slot `Q1` holds responses
        groups = (group for group in groups if group[0] in by_heading and set(group) - by_heading)
    if group := next(groups, None):
        if not with_maximum:
            raise DataError(
                f"{student_rows.source} has several columns for one question, such as {group}, "
                f"so its columns of numbers are not all marks. {_MAXIMA_ADVICE}"
            )
        explicit, inferred = with_maximum, set()
    if not explicit | inferred:
        header = student_rows.header[:40]
        raise DataError(f"{student_rows.source} has no column of marks; it has {header}")
    return [name for name in columns if name in explicit or name in inferred], inferred


def _validate_inferred_question(
    table: Table, name: str, question: QuestionMarks, has_pass_mark: bool
) -> None:
    """Reject points without a maximum under a free title: they may be ids, totals or maxima."""
    scores = question.scores[~np.isnan(question.scores)]
    is_constant = len(scores) > 2 and np.ptp(scores) == 0
    if not has_pass_mark or is_constant or (scores > _MAX_PERCENTAGE).any():
        problem = f"is more than 1, and this column may not be a question. {_MAXIMA_ADVICE}"
        table.reject_rows(np.isnan(question.maxima) & (question.scores > 1), name, problem)


def _find_bare_max_row(
    table: Table, labels: np.ndarray, columns: list[str], decimal: str | None
) -> np.ndarray:
    """Return a mask of the rows headed `Max` that hold maxima, since Max is also a name.

    Such a row is the first or the last, and no mark exceeds it.
    """
    is_max = np.array([normalize_column_name(label) == "max" for label in labels], bool)
    is_max[1:-1] = False
    if is_max.any():
        scores = np.column_stack([read_marks(table, name, decimal)[0] for name in columns])
        is_max &= ((scores >= np.fmax.reduce(scores)) & (scores > 0)).all(axis=1)
        if is_max.any() and scores[is_max].max() == 1:  # a row of maxima would be redundant
            raise DataError(
                f"{table.describe_row(int(is_max.argmax()))}: Max, with every mark right, could be "
                "a student or the row of maxima. Add a surname, or call the row 'Max points'"
            )
    return is_max


def _read_question(
    document: Document,
    name: str,
    mark_column: MarkColumn | None,
    student_rows: Table,
    maxima_rows: Table,
    skill_rows: Table,
) -> QuestionMarks:
    decimal = document.options.decimal
    heading = name.rstrip(DUPLICATE_SUFFIX)
    title, heading_maximum = headings.split_maximum(heading)
    row_maxima, _ = read_marks(maxima_rows, name, decimal)
    maximum = next(iter(row_maxima[~np.isnan(row_maxima)]), heading_maximum)
    if maximum != heading_maximum:  # then the number in the heading means something else
        title = heading
    scores, maxima = read_marks(student_rows, name, decimal, maximum)
    if mark_column is not None:
        title = mark_column.title
        if mark_column.maximum_column is not None:
            maxima, _ = read_marks(student_rows, mark_column.maximum_column, decimal)
    text = "" if headings.is_slot(title) else title
    skills = (document.options.skill_separator or ";").join(to_strings(skill_rows.columns[name]))
    return QuestionMarks(wide.build_question_id(document, title), scores, maxima, text, skills)


def _drop_total_column(questions: dict[str, QuestionMarks]) -> dict[str, QuestionMarks]:
    """Drop a column that is the sum of the others, such as a total in another language."""
    scores = {name: np.nan_to_num(question.scores) for name, question in questions.items()}
    half_sum = np.sum(list(scores.values()), axis=0) / 2
    for name, column_scores in scores.items():
        may_be_total = not headings.has_question_prefix(name) and (column_scores > 1).any()
        if may_be_total and np.allclose(column_scores, half_sum):
            return {other: question for other, question in questions.items() if other != name}
    return questions


def _check_marks(table: Table, questions: dict[str, QuestionMarks], has_pass_mark: bool) -> None:
    """Reject marks above their maximum, which may be typos or codes and would count as right."""
    has_maxima = any(np.isfinite(question.maxima).any() for question in questions.values())
    missing_maximum = "is more than 1. Add a row 'Max points' with what each question is out of."
    hint = Hint("Or set the lowest passing score with {}.", Option("pass_mark"))
    hints = [] if has_maxima else [hint]
    for name, question in questions.items():
        exceeds_maximum = (question.scores > question.maxima) & (question.maxima > 0)
        table.reject_rows(exceeds_maximum, name, "is more than the question's maximum")
        if has_maxima or not has_pass_mark:
            is_unbounded = np.isnan(question.maxima) & (question.scores > 1)
            table.reject_rows(is_unbounded, name, missing_maximum, *hints)


def _reject_repeated_students(table: Table, students: np.ndarray, date: str | None) -> None:
    attempt_columns = [*table.find_columns(*QUIZ_COLUMNS), *([date] if date else [])]
    rows = pd.DataFrame({"student": students, "occasion": join_columns(table, attempt_columns)})
    is_repeat = rows.duplicated().to_numpy() & (students != "")
    if is_repeat.any():
        row = int(np.argmax(is_repeat))
        raise DataError(
            f"{table.describe_row(row)}: {students[row]!r} has a second row.",
            Hint(
                "If these are two people, add a column of ids; if it is a second attempt, pass {}.",
                Option("repeats", "attempts"),
            ),
        )


GRADEBOOK = Layout("gradebook", _can_read, _reshape_gradebook)
