"""Canvas's student analysis of a quiz, from Classic Quizzes or New Quizzes."""

import re
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common.events import parse_times, strip_html
from graphkt.reading.layouts.common.marks import NUMBER, parse_number, read_marks
from graphkt.reading.layouts.common.roster import read_students, to_strings
from graphkt.reading.layouts.common.wide import (
    QuestionMarks,
    expand_attempts,
    get_titles,
    has_header,
)
from graphkt.reading.table import Table
from graphkt.utils.logging import format_count

_TITLE = re.compile(r"\s*(?P<id>\d+):\s(?P<text>.*)", re.DOTALL)
_NEW_QUIZ_COLUMNS = ("itemid", "itemtype", "earnedpoints")
_POINTS_TOLERANCE = 0.011  # points are rounded to two decimals
_SUMMARY_COLUMN_COUNT = 3  # `n correct`, `n incorrect` and `score`, in any language
_FILE_NAME = r".+\.[A-Za-z]{2,5}"  # the response to a file upload question


def _find_classic_questions(row: list[str]) -> list[int]:
    """Return the index of each question's response column. The next is named by its maximum."""
    return [
        index
        for index, (title, points) in enumerate(pairwise(row))
        if _TITLE.fullmatch(title) and re.fullmatch(rf"{NUMBER}(\.\d+)?", points.strip())
    ]


def _find_new_questions(row: list[str]) -> list[int]:
    """Return the index of each question's columns: id, type, response and points earned."""
    names = [normalize_column_name(cell).rstrip("0123456789") for cell in row]
    blocks = zip(names, names[1:], names[3:], strict=False)
    return [index for index, block in enumerate(blocks) if block == _NEW_QUIZ_COLUMNS]


def _count_questions(row: list[str]) -> int:
    return len(_find_classic_questions(row) or _find_new_questions(row))


def _reshape_analysis(document: Document) -> ReshapedTable:
    table = document.read_table(_count_questions)
    header = get_titles(document, table)
    if not (indices := _find_classic_questions(header) or _find_new_questions(header)):
        raise DataError(
            f"{table.source} has no questions as Canvas writes them. In the quiz's statistics or "
            "reports, download the Student Analysis"
        )
    is_new_quiz = bool(_find_new_questions(header))
    read_questions = _read_new_questions if is_new_quiz else _read_classic_questions
    questions = read_questions(document, table, header, indices)
    leading_columns = list(table.columns)[: indices[0]]
    timestamp = table.find_column("submitted")
    id_columns: list[str] = []
    if timestamp is None:  # a translated header, which starts with the name and the id
        id_columns = leading_columns[1:2]
        timestamp = next((name for name in leading_columns if _has_timestamps(table, name)), None)
    if not is_new_quiz:
        questions = _reconcile_marks(document, table, questions, indices, timestamp)
    roles = {"timestamp": timestamp, "order": table.find_column("attempt")}
    students = read_students(document, table, id_columns)
    return expand_attempts(document, table, "a Canvas student analysis", questions, students, roles)


def _has_timestamps(table: Table, name: str) -> bool:
    return any(cell.endswith(" UTC") for cell in to_strings(table.columns[name]))


def _read_classic_questions(
    document: Document, table: Table, header: list[str], indices: list[int]
) -> list[QuestionMarks]:
    columns = list(table.columns)
    for index, title in enumerate(header):
        is_question_column = _TITLE.fullmatch(title) or re.fullmatch(NUMBER, title)
        if is_question_column and index not in indices and index - 1 not in indices:
            raise DataError(
                f"{table.source}, column {title!r}: a question needs a column such as '7001: text' "
                "and then one named by its points. Fix the header, or download the report again"
            )
    questions = []
    for index in indices:
        name, _, text = header[index].partition(":")
        maximum = parse_number(header[index + 1])
        marks = read_marks(table, columns[index + 1], document.options.decimal, maximum)
        questions.append(QuestionMarks(name, *marks, text=strip_html(text)))
    return questions


def _reconcile_marks(
    document: Document,
    table: Table,
    questions: list[QuestionMarks],
    indices: list[int],
    timestamp: str | None,
) -> list[QuestionMarks]:
    """Correct a Classic quiz's marks from its responses and its `n correct` column."""
    columns = list(table.columns)
    responses = [to_strings(table.columns[columns[index]]) for index in indices]
    if timestamp and document.options.roles.get("timestamp") is not False:
        seconds = parse_times(table, timestamp, document.options)
        questions = [
            _restore_previous_maxima(table, question, response, seconds)
            for question, response in zip(questions, responses, strict=True)
        ]
    summary = columns[indices[-1] + 2 :]
    by_position = summary[0] if len(summary) == _SUMMARY_COLUMN_COUNT else None
    if name := table.find_column("ncorrect") or by_position:
        correct_counts, _ = read_marks(table, name, document.options.decimal)
        questions = _drop_ungraded(document, table, questions, responses, correct_counts)
    return questions


def _restore_previous_maxima(
    table: Table, question: QuestionMarks, responses: np.ndarray, seconds: np.ndarray
) -> QuestionMarks:
    """Return `question` with the maximum that applied at each attempt.

    The header has the current points possible, but a cell has the points of the version taken. A
    response that later earns full marks reveals the maximum at the time of its earlier attempt. `n
    correct` cannot reveal it, since that column also counts partial credit.
    """
    is_full = abs(question.scores - question.maxima) < _POINTS_TOLERANCE
    if not (is_partial := (question.scores > 0) & ~is_full).any():
        return question
    rows = pd.DataFrame({"response": responses, "time": seconds, "score": question.scores})
    is_comparable = (responses != "") & ~rows["response"].str.fullmatch(_FILE_NAME).to_numpy(bool)
    first_full_time = rows[is_full & is_comparable].groupby("response")["time"].min()
    was_full = is_partial & (rows["time"] < rows["response"].map(first_full_time))
    if not was_full.any():
        return question
    by_time = rows["score"].where(was_full).groupby(seconds).max().bfill()
    previous_maxima = by_time.reindex(seconds).to_numpy()
    attempt_text = format_count(int((previous_maxima > 0).sum()), "attempt")
    table.notes.append(f"question {question.name} had other points possible in {attempt_text}")
    return replace(question, maxima=np.where(previous_maxima > 0, previous_maxima, question.maxima))


def _drop_ungraded(
    document: Document,
    table: Table,
    questions: list[QuestionMarks],
    responses: list[np.ndarray],
    correct_counts: np.ndarray,
) -> list[QuestionMarks]:
    """Remove the marks of questions that nobody has graded.

    An essay has 0 points until it is graded, but counts in `n correct` whatever its mark. So do a
    text-only item and a right answer to a question worth 0 points.
    """
    scores = np.array([question.scores for question in questions])
    has_response = np.array(responses) != ""
    is_zero = scores == 0
    is_unscored = is_zero & (np.array([question.maxima for question in questions]) == 0)
    is_text_only = is_unscored & ~has_response.any(axis=1, keepdims=True)
    surplus = correct_counts - (scores > 0).sum(axis=0)
    # Bounds on each attempt's number of manually graded questions with 0 points.
    lower, upper = surplus - is_unscored.sum(axis=0), surplus - is_text_only.sum(axis=0)
    is_candidate = is_zero & ~is_unscored & ~(scores > 0).any(axis=1, keepdims=True)
    is_candidate &= (is_candidate & (lower > 0)).any(axis=1, keepdims=True)
    is_candidate &= ~(is_candidate & (upper < 1)).any(axis=1, keepdims=True)
    names = [questions[index].name for index in np.flatnonzero(is_candidate.any(axis=1))]
    candidate_counts = is_candidate.sum(axis=0)
    if (candidate_counts > np.maximum(upper, 0)).any() and not document.options.drop_blank:
        raise DataError(
            f"{table.source}: the questions {names} have only marks of 0, and 'n correct' shows "
            "that some of them await grading, but not which.",
            Hint(
                "Grade them and download the report again, or pass {} to drop them all.",
                Option("drop_blank", True),
            ),
        )
    if names:
        table.notes.append(f"the questions {names} await grading, so their responses have no mark")
    if undecided_count := int(np.nansum(np.maximum(lower - candidate_counts, 0))):
        table.notes.append(
            f"counted as wrong {format_count(undecided_count, 'manually graded answer')} with 0 "
            "points; Canvas writes the same for one that awaits grading, so finish grading first"
        )
    scores[is_candidate & has_response] = np.nan
    return [replace(question, scores=row) for question, row in zip(questions, scores, strict=True)]


def _read_new_questions(
    document: Document, table: Table, header: list[str], indices: list[int]
) -> list[QuestionMarks]:
    """Read a New Quiz. It states only the total points, so each maximum is the best mark."""
    columns = list(table.columns)
    decimal = document.options.decimal
    questions = []
    for index in indices:
        id_column, type_column, _, points_column = columns[index : index + 4]
        scores, _ = read_marks(table, points_column, decimal)
        name = max(to_strings(table.columns[id_column]), default="")
        question_type = max(to_strings(table.columns[type_column]), default="")
        maxima = np.where(np.isnan(scores), np.nan, np.fmax.reduce(scores, initial=0))
        text = strip_html(header[index + 2])
        questions.append(QuestionMarks(name, scores, maxima, text, question_type=question_type))
    if total_column := table.find_column("pointspossible"):
        totals, _ = read_marks(table, total_column, decimal)
        best_total = np.nansum([question.maxima for question in questions], axis=0)
        if (abs(best_total - totals) < _POINTS_TOLERANCE).any():
            return questions
    if document.options.pass_mark is None:
        raise DataError(
            f"{table.source} does not say what each question is out of, and the best marks do not "
            "add up to the points possible.",
            Hint(
                "To count each question's best mark as full credit, pass {}.",
                Option("pass_mark", 1),
            ),
        )
    # A question whose best mark is 0 may be too hard, rather than worth 0 points.
    return [replace(item, maxima=np.where(item.maxima == 0, 1, item.maxima)) for item in questions]


CANVAS = Layout("canvas", partial(has_header, _count_questions), _reshape_analysis)
