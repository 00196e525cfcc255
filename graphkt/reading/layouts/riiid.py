"""Riiid's train.csv, from the Kaggle competition on answer correctness."""

import numpy as np
import pyarrow as pa

from graphkt.reading.column_roles import RoleChoices, resolve_column_name
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import events
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.values import cells
from graphkt.utils import ragged

_ROLES = {
    "student": "userid",
    "question": "contentid",
    "correct": "answeredcorrectly",
    "timestamp": "timestamp",
    "step": "taskcontainerid",
}
_PRIOR_TIME = "priorquestionelapsedtime"
_SKIPPED_COLUMNS = ("rowid", "useranswer", "priorquestionhadexplanation")


def _reshape_table(document: Document) -> ReshapedTable:
    table = events.read_event_table(
        document, _ROLES.values(), _SKIPPED_COLUMNS, numeric_names=(_PRIOR_TIME,)
    )
    table.roles = {role: resolve_column_name(table, name, role) for role, name in _ROLES.items()}
    table.notes.append("read as Riiid's layout: a task container is a step")
    if type_column := table.find_column("contenttypeid"):
        is_lecture = events.is_one_of(table.columns.pop(type_column), ("1", "true"))
    else:
        is_lecture = events.is_one_of(table.columns[table.roles["correct"]], ("-1",))
    table = events.require_answers(table.drop_rows(is_lecture, "of lectures"))
    roles: RoleChoices = {**table.roles, "order": False, "answer_id": False}
    name = table.find_column(_PRIOR_TIME)
    if name and document.options.roles.get("response_time") is None:
        prior_times = cells.parse_numbers(table, name, document.options.decimal)
        prior_times = prior_times.astype(np.float32)  # exact to a millisecond for over four hours
        del table.columns[name]
        elapsed_times = _shift_from_next_step(table, prior_times)
        table.columns["elapsed_time"] = pa.chunked_array([elapsed_times])
        roles["response_time"] = "elapsed_time"
    separator = " " if _has_tags(document) else None
    defaults = ReadOptions(roles, skill_separator=separator, time_unit="ms")
    return ReshapedTable(table, defaults, millisecond_columns=("elapsed_time", _PRIOR_TIME))


def _has_tags(document: Document) -> bool:
    """Return whether the skills are Riiid's space-separated `tags`. Other names may have spaces."""
    questions = document.options.questions
    tag_source = document if questions is None else Document(questions, ReadOptions())
    return tag_source.find_header("tags") is not None


def _shift_from_next_step(table: Table, values: np.ndarray) -> np.ndarray:
    """Overwrite `values` with those of each student's next step, NaN at the last; return them."""
    student = cells.parse_codes(table, table.roles["student"])
    order = _sort_by_time(student, cells.parse_numbers(table, table.roles["timestamp"]))
    student = student[order]
    is_step_start = ragged.mark_run_starts(
        student, cells.parse_codes(table, table.roles["step"])[order]
    )
    by_step = values[order][is_step_start]
    by_step[ragged.mark_run_starts(student[is_step_start])] = np.nan
    values[order] = np.append(by_step, np.float32("nan"))[np.cumsum(is_step_start, dtype=np.int32)]
    return values


def _sort_by_time(student: np.ndarray, time: np.ndarray) -> np.ndarray | slice:
    """Return an index that sorts the rows by `student`, then by `time`."""
    is_same_student = student[1:] == student[:-1]
    if (student[1:] < student[:-1]).any() or (is_same_student & (time[1:] < time[:-1])).any():
        return np.lexsort([time, student])
    return slice(None)  # the original file is sorted, so this avoids a copy


RIIID = Layout(
    "riiid", lambda document: bool(document.find_header(*_ROLES.values())), _reshape_table
)
