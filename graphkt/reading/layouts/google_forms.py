"""The responses to a Google Forms quiz: a response, a score and feedback for each question."""

import re

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import wide
from graphkt.reading.layouts.common.marks import NUMBER, read_marks
from graphkt.reading.layouts.common.roster import find_email_columns, read_students, to_strings
from graphkt.reading.layouts.common.wide import QuestionMarks

# The word in brackets, "Score" in English, follows the form's language; the cells do not.
_TITLE = re.compile(r"(?P<text>.*\S)\s+\[[^\[\]]+\]\s*", re.DOTALL)
_SCORE = re.compile(rf"\s*(-?\d+[.,]\d\d|--) / {NUMBER}\s*")
_TOTAL = re.compile(rf"\s*{NUMBER} / {NUMBER}\s*")
_LINKED_SHEET = (["timestamp", "score"], ["timestamp", "emailaddress", "score"])


def _count_titles(row: list[str]) -> int:
    return sum(bool(_TITLE.fullmatch(cell)) for cell in row)


def _is_linked_sheet(row: list[str]) -> bool:
    names = list(map(normalize_column_name, row))
    return any(names[: len(start)] == start for start in _LINKED_SHEET)


def _can_read(document: Document) -> bool:
    for index, header in enumerate(wide.iter_header_candidates(document)):
        rows = document.first_rows[index + 1 :]
        pairs = (pair for row in rows for pair in zip(header, row, strict=False))
        if _count_titles(header):
            if any(_TITLE.fullmatch(title) and _SCORE.fullmatch(cell) for title, cell in pairs):
                return True
        elif _is_linked_sheet(header) and "question" not in map(normalize_column_name, header):
            scores = (cell for title, cell in pairs if normalize_column_name(title) == "score")
            return any(map(_TOTAL.fullmatch, scores))
    return False


def _reshape_responses(document: Document) -> ReshapedTable:
    table = document.read_table(_count_titles)
    questions = []
    for name, title in zip(table.columns, wide.get_titles(document, table), strict=True):
        title_match = _TITLE.fullmatch(title)
        if title_match and any(map(_SCORE.fullmatch, to_strings(table.columns[name]))):
            text = " ".join(title_match["text"].split())
            marks = read_marks(table, name, document.options.decimal)
            questions.append(
                QuestionMarks(wide.build_question_id(document, text), *marks, text=text)
            )
    if not questions:
        raise DataError(
            f"{table.source} has no score for each question, and neither has the Sheet that is "
            "linked to a form. In the form, choose Responses, then Download responses (.csv) "
            "from the ⋮ menu"
        )
    first_column, *other_columns = table.columns
    students = read_students(document, table, find_email_columns(table, other_columns[:1]))
    timestamp = table.find_column("timestamp") or first_column
    roles: dict[str, str | None] = {"timestamp": timestamp}
    return wide.expand_attempts(document, table, "a Google Forms quiz", questions, students, roles)


GOOGLE_FORMS = Layout("google_forms", _can_read, _reshape_responses)
