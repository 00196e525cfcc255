"""The reader of the ASSISTments exports, with the PEBG paper's filters."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphkt.data import Labels
from graphkt.data.ids import LabelLists
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.reading.column_roles import make_header_scorer
from graphkt.reading.formats.streams import UTF_OR_WESTERN
from graphkt.reading.log_builder import ParsedRows
from graphkt.reading.outcome_columns import with_credit
from graphkt.reading.question_table import build_catalog, map_skill_names
from graphkt.reading.sources import read_table
from graphkt.reading.table import Table
from graphkt.reading.values import cells, scores, timestamps
from graphkt.utils.logging import format_count

MIN_ANSWERS = 3
_COMMON_COLUMNS = ("user_id", "problem_id", "correct", "original", "skill_id")
_COUNT_COLUMNS = ("hint_count", "attempt_count")
_OPTIONAL_COLUMNS = ("ms_first_response", *_COUNT_COLUMNS)


class ColumnNames(NamedTuple):
    """The names of the columns that differ between years."""

    answer_id: str
    skill: str  # the skill's name, not its id
    question_type: str
    time: str | None = None


def read_assistments(
    path: Path, name: str, columns: ColumnNames, encoding: str = UTF_OR_WESTERN
) -> Log:
    """Read the export at `path` as a log called `name`."""
    answer_id, skill_name, question_type, time = columns
    required_columns = [column for column in (*_COMMON_COLUMNS, answer_id, time) if column]
    selected_columns = {*required_columns, skill_name, question_type, *_OPTIONAL_COLUMNS}
    table = read_table(path, make_header_scorer({}), encoding, selected_names=selected_columns)
    table.columns = {column.lower(): values for column, values in table.columns.items()}
    table.notes.clear()
    if missing := [column for column in required_columns if column not in table.columns]:
        raise DataError(f"{path} is not an {name} file: it lacks the columns {missing}")
    table.notes.append(f"read {format_count(len(table), 'row')} from {path.name}")
    skills = _parse_skills(table)
    table = table.drop_rows(np.diff(skills.offsets)[skills.cells] == 0, "without a skill")
    is_scaffolding = cells.parse_numbers(table, "original") == 0
    table = table.drop_rows(is_scaffolding, "of scaffolding (original = 0)")

    student = cells.parse_required_ids(table, "user_id")
    answer_ids = cells.parse_numbers(table, answer_id)
    table.reject_rows(np.isnan(answer_ids), answer_id, "is not an answer id")
    _, first_rows = np.unique(answer_ids, return_index=True)
    answer_counts = np.bincount(student.codes[first_rows], minlength=len(student.ids))
    has_few_answers = answer_counts[student.codes] < MIN_ANSWERS
    table = table.drop_rows(has_few_answers, f"of students with fewer than {MIN_ANSWERS} answers")
    if not len(table):
        raise DataError(f"{path} has no answers left after the filters: {'; '.join(table.notes)}")

    question = _strip_decimal_suffix(cells.parse_required_ids(table, "problem_id"))
    skills = _parse_skills(table)
    names = None
    attributes = {}
    if skill_name in table.columns:
        names = map_skill_names(skills, cells.parse_labels(table.columns[skill_name]), ";")
    if question_type in table.columns:
        by_row = cells.parse_labels(table.columns[question_type])
        attributes["question_type"] = cells.take_first_per_label(by_row, question)
    student = _strip_decimal_suffix(student[~has_few_answers].drop_unused_ids())
    table.roles = {"correct": "correct"}
    correct, credit = scores.parse_scores(table, pass_mark=None, decimal=".")
    answer_ids = answer_ids[~has_few_answers]
    rows = ParsedRows(student, question.codes, correct, answer_id=answer_ids, order=answer_ids)
    if time:
        rows.columns["timestamp"] = timestamps.parse_timestamps(table, time)
    if "ms_first_response" in table.columns:
        seconds = cells.parse_numbers(table, "ms_first_response") / 1000
        rows.columns["response_time"] = np.where(seconds >= 0, seconds, np.nan)
    for column in _COUNT_COLUMNS:
        if column in table.columns:
            rows.columns[column] = cells.parse_numbers(table, column).astype(np.float32)
    rows.columns = with_credit(rows.columns, credit, attributes)
    return rows.to_log(build_catalog(question, skills, names, attributes), name, table.notes)


def _strip_decimal_suffix(ids: Labels) -> Labels:
    """Return `ids` with 1.0 as 1, for copies of the file that were saved by pandas."""
    return Labels.from_strings(name.removesuffix(".0") for name in ids.ids)[ids.codes]


def _parse_skills(table: Table) -> LabelLists:
    column = cells.parse_labels(table.columns["skill_id"])
    texts = ("" if cell.lower() in cells.MISSING_STRINGS else cell for cell in column.ids)
    lists = ([skill.removesuffix(".0") for skill in text.split("_")] for text in texts)
    return LabelLists.from_lists(column.codes, lists)
