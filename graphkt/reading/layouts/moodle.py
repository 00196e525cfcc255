"""Moodle's grades report of a quiz: a row for each attempt, and a column for each slot."""

import re
from functools import partial

import numpy as np
import pyarrow as pa

from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import roster, wide
from graphkt.reading.layouts.common.marks import NUMBER, parse_number, read_marks
from graphkt.reading.layouts.common.wide import QuestionMarks
from graphkt.reading.table import Table
from graphkt.reading.values import cells
from graphkt.utils.logging import format_count

# `Q. 2a /1.00`, with any label. A subtotal such as `Part 1/4.00` has no space before the slash.
_SLOT = re.compile(
    rf"\s*(?:(?P<english>Q\. )|[^\s\d.:/]++[.:]?+)\s*+(?P<label>.+?)"
    rf"(?(english)\s*|\s+)/(?P<maximum>{NUMBER})\s*"
)
_HEADING_WITH_MAXIMUM = re.compile(rf".*/{NUMBER}\s*")  # a slot, a subtotal or the grade
# A download is named `course-quiz-grades`, with a translated last word. Browsers number its copies.
_FILE_SUFFIX = re.compile(r"-grades( ?\(\d+\)|-\d| - Copy| copy)?$")
_TRANSLATED_COPY = re.compile(r"(.+-.+-[^\d-]+?) ?\(\d+\)")
_GRADE = re.compile(rf"\s*\D+/{NUMBER}\s*")  # Grade/10.00
_ENGLISH_TIMES = (("startedon", "started"), ("completed",), ("timetaken", "duration"))
_MIN_TIME_INDEX = 3  # the two names and the state precede the time columns
_UNIT_SECONDS = {
    "se|s$": 1,
    "min": 60,
    "h|or|st|uur": 3600,
    "d[aií]|jour|tag|giorn": SECONDS_PER_DAY,
}
_EXPORT_ADVICE = (
    "In the quiz, choose Results, then Grades, show the marks for each question, and download"
)


def _count_slots(row: list[str]) -> int:
    return sum(bool(_SLOT.fullmatch(cell)) for cell in row)


def _is_header(row: list[str]) -> bool:
    """Return whether `row` is the header of any quiz report, so that a wrong one gets an error."""
    grade_index = next((index for index, cell in enumerate(row) if _GRADE.fullmatch(cell)), None)
    if grade_index is None:
        return any(cell.strip().startswith("Q. ") for cell in row if _SLOT.fullmatch(cell))
    has_times = not set(map(normalize_column_name, row)).isdisjoint(_ENGLISH_TIMES[0])
    slots = filter(None, map(_SLOT.fullmatch, row))
    has_slots = any(" /" not in row[grade_index] or slot["label"].isdigit() for slot in slots)
    return has_times or (grade_index >= _MIN_TIME_INDEX + len(_ENGLISH_TIMES) and has_slots)


def _reshape_report(document: Document) -> ReshapedTable:
    table = document.read_table(lambda row: _count_slots(row) + _is_header(row))
    header = dict(zip(table.columns, wide.get_titles(document, table), strict=True))
    slots = {name: slot for name, title in header.items() if (slot := _SLOT.fullmatch(title))}
    if not slots:
        raise DataError(
            f"{table.source} has no marks in columns such as 'Q. 1 /1.00'. Moodle's Responses "
            f"report has none, and the Grades report is needed. {_EXPORT_ADVICE}"
        )
    started, completed, duration = _find_time_columns(table)
    with_maximum = (name for name in header if _HEADING_WITH_MAXIMUM.fullmatch(header[name]))
    totals = [name for name in with_maximum if name not in slots]
    metadata_columns = [name for name in header if name not in (*slots, *totals)]
    labels = roster.join_columns(table, metadata_columns)
    is_average = np.isin(labels, ["Overall average", "Group average"])
    lacks_times = (
        roster.join_columns(table, list(filter(None, (started, completed, duration)))) == ""
    )
    if not lacks_times.all():  # in any language; even a student who never started has "-"
        is_average |= lacks_times
    table = table.drop_rows(is_average, "of averages")
    email_columns = roster.find_email_columns(table, metadata_columns)
    students = roster.read_students(document, table, email_columns, metadata_columns[:2])
    quiz = _normalize_quiz_name(document, table)
    is_finished = _find_finished_attempts(table, totals[0] if totals else completed)
    questions = []
    skipped_count = 0
    for name, slot in slots.items():
        maximum = parse_number(slot["maximum"])
        scores, maxima = read_marks(table, name, document.options.decimal, maximum)
        is_skipped = is_finished & (roster.to_strings(table.columns[name]) == "-") & (maximum > 0)
        skipped_count += int(is_skipped.sum())
        question = wide.add_quiz_prefix(quiz, f"Q{slot['label']}")
        questions.append(QuestionMarks(question, np.where(is_skipped, 0, scores), maxima))
    if skipped_count:
        skipped = format_count(skipped_count, "skipped question")
        table.notes.append(f"counted {skipped} in finished attempts as wrong")
    if totals[1:]:
        table.notes.append(f"left out the subtotals {totals[1:]}")
    table.notes.append("each slot is one question: the report does not identify random questions")
    roles = {"timestamp": started or completed}
    extra_columns = []
    if duration:
        seconds = [_parse_duration(cell) for cell in roster.to_strings(table.columns[duration])]
        table.columns["attempt_seconds"] = pa.chunked_array([seconds], pa.float64())
        extra_columns.append("attempt_seconds")
    return wide.expand_attempts(
        document, table, "a Moodle grades report", questions, students, roles, extra_columns
    )


def _normalize_quiz_name(document: Document, table: Table) -> str:
    """Return a name that is the same for every download of one quiz."""
    name = _FILE_SUFFIX.sub("", wide.get_quiz_name(document))
    is_translated = table.find_column(*_ENGLISH_TIMES[0]) is None
    copy = is_translated and document.options.quiz is None and _TRANSLATED_COPY.fullmatch(name)
    return copy[1] if copy else name


def _find_finished_attempts(table: Table, name: str | None) -> np.ndarray:
    """Return a mask of finished attempts. Until then the column `name` (grade or end) is `-`."""
    if name:
        return ~cells.find_missing_cells(table.columns[name])
    return roster.join_columns(table, table.find_columns("state", "status")[:1]) == "Finished"


def _find_time_columns(table: Table) -> list[str | None]:
    """Return the start, end and duration columns, which precede the grade in every language."""
    english_columns = [table.find_column(*names) for names in _ENGLISH_TIMES]
    header = list(table.columns)
    grade_index = next((index for index, name in enumerate(header) if _GRADE.fullmatch(name)), 0)
    start = grade_index - len(_ENGLISH_TIMES)
    if any(english_columns) or start < _MIN_TIME_INDEX:
        return english_columns
    return [*header[start:grade_index]]


def _parse_duration(duration: str) -> float:
    """Return the seconds in a duration such as `5 mins 3 secs`, or NaN for unknown units."""
    parts = [
        int(number)
        * next((seconds for unit, seconds in _UNIT_SECONDS.items() if re.match(unit, word)), np.nan)
        for number, word in re.findall(r"(\d+)\s*([^\W\d]+)", duration.lower())
    ]
    return sum(parts) if parts else np.nan


MOODLE = Layout("moodle", partial(wide.has_header, _is_header), _reshape_report)
