"""DataShop's transaction and student-step exports. KDD Cup 2010 uses the latter."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError, Hint, Option
from graphkt.log.overlap import Repeats
from graphkt.reading.column_roles import RoleChoices, list_candidate_columns
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import events
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.values import cells
from graphkt.utils.logging import format_count

_SKILL_SEPARATOR = "~~"
_FORMAT_NOTE = "read as DataShop's {}: a question is {}"
_STEP_COLUMNS = ("problemname", "stepname")
_TRANSACTION_COLUMNS = ("problemname", "outcome")
_LEVEL = re.compile(r"level[\W_]", re.IGNORECASE)
_KC = re.compile(r"kc[\W_]++(?!category)", re.IGNORECASE)
_REPEAT_NUMBER = re.compile(r"(?<=[).])\.\d+$")  # as pandas and R rename a repeated column
_AUTOMATIC_MODELS = ("kcsinglekc", "kcuniquestep")  # DataShop adds these to every data set
# Totals over all of a step's transactions, including those after the first attempt.
_STEP_TOTALS = (
    "hints", "incorrects", "corrects",
    "stepdurationsec", "correctstepdurationsec", "errorstepdurationsec",
)  # fmt: skip
# The outcome values of Cognitive Tutors.
_OUTCOMES = {"ok": "correct", "okambiguous": "correct", "error": "incorrect", "bug": "incorrect"}


def _has_columns(document: Document, *names: str) -> bool:
    # The output of `Log.to_frame` keeps DataShop's other columns, but is a plain table.
    is_plain = document.find_header("student", "question", "correct")
    return not is_plain and document.find_header(*names) is not None


def _can_read_transactions(document: Document) -> bool:
    signatures = (("attemptatstep",), ("anonstudentid", "stepname"))
    return any(_has_columns(document, *_TRANSACTION_COLUMNS, *names) for names in signatures)


def _reshape_steps(document: Document) -> ReshapedTable:
    options = document.options
    table = events.read_event_table(document, _STEP_COLUMNS)
    table = _select_graded_rows(table, options, "firstattempt", "correctfirstattempt")
    question_columns = table.find_columns("problemhierarchy", *_STEP_COLUMNS)

    table.notes.append(_FORMAT_NOTE.format("student-steps", " / ".join(question_columns)))
    roles = {
        "correct": table.find_column("correctfirstattempt", "firstattempt"),
        "timestamp": table.find_column("firsttransactiontime", "stepstarttime"),
        "response_time": table.find_column("stepdurationsec"),
    }
    start = events.get_role_column(table, options, "timestamp", roles["timestamp"])
    end = table.find_column("stependtime", "correcttransactiontime")
    for name in {start, end}:
        events.convert_to_utc(table, name, table.find_column("timezone"), options)
    start = start or table.find_column("firsttransactiontime")
    _clear_interleaved_totals(table, start, end, options)
    return _build_reshaped_table(table, question_columns, roles, options)


def _clear_interleaved_totals(
    table: Table, start: str | None, end: str | None, options: ReadOptions
) -> None:
    """Clear the totals of each step that ends after the student's next answer.

    Models read them as known at that answer, but they count later transactions.
    """
    totals = table.find_columns(*_STEP_TOTALS)
    if not totals or not len(table):
        return
    if not start or not end:
        table.notes.append(
            f"{totals} count whole steps; without First Transaction Time and Step End Time, steps "
            "that continued after the next answer cannot be detected"
        )
        return
    student = events.get_role_column(table, options, "student", table.find_column("anonstudentid"))
    student = student or next(iter(list_candidate_columns(table, "student")), None)
    rows = pd.DataFrame({"start": events.parse_times(table, start, options)})
    rows["student"] = cells.parse_codes(table, student) if student else 0
    rows = rows.sort_values(["student", "start"], kind="stable")
    rows["next"] = rows.groupby("student")["start"].shift(-1).fillna(np.inf)
    if options.roles.get("step") is not False:  # rows with equal timestamps do not see each other
        rows["next"] = rows.groupby(["student", "start"])["next"].transform("last")
    is_interleaved = events.parse_times(table, end, options) > rows["next"].sort_index().to_numpy()
    if is_interleaved.any():
        for name in totals:
            table.columns[name] = pc.if_else(is_interleaved, None, table.columns[name])
        table.notes.append(
            f"cleared {totals} in {format_count(int(is_interleaved.sum()), 'row')} whose step "
            "ended after the student's next answer"
        )


def _reshape_transactions(document: Document) -> ReshapedTable:
    options = document.options
    table = events.read_event_table(document, _TRANSACTION_COLUMNS)
    question_columns = [*filter(_LEVEL.match, table.columns), *table.find_columns(*_STEP_COLUMNS)]
    table.notes.append(_FORMAT_NOTE.format("transactions", " / ".join(question_columns)))
    table = _select_graded_rows(table, options, "outcome")
    time = table.find_column("time")
    timestamp = events.get_role_column(table, options, "timestamp", time)
    events.convert_to_utc(table, timestamp, table.find_column("timezone"), options)
    table = _select_first_attempts(table, question_columns, options)
    roles = {
        "correct": table.find_column("outcome"),
        "timestamp": time,
        "response_time": table.find_column("durationsec"),
    }
    return _build_reshaped_table(table, question_columns, roles, options)


def _join_columns(table: Table, names: list[str], separator: str = " / ") -> pa.ChunkedArray:
    columns = (events.map_text(table.columns[name]) for name in names)
    return pc.binary_join_element_wise(*columns, separator)


def _select_graded_rows(table: Table, options: ReadOptions, *outcome_columns: str) -> Table:
    """Return the rows with a right or wrong outcome. A hint request counts as wrong."""
    for name in table.find_columns(*outcome_columns):
        is_study = events.is_one_of(table.columns[name], ("study",))
        table = table.drop_rows(is_study, "of study trials")
        if not options.roles.get("correct"):
            is_ungraded = events.is_one_of(table.columns[name], ("ungraded", "unknown"))
            is_ungraded |= cells.find_missing_cells(table.columns[name])
            table = table.drop_rows(is_ungraded, "without an outcome")
        table.columns[name] = events.map_text(table.columns[name], _normalize_outcome)
    return table


def _normalize_outcome(word: str) -> str:
    is_hint = "hint" in word.lower()
    return "incorrect" if is_hint else _OUTCOMES.get(normalize_column_name(word), word)


def _select_first_attempts(
    table: Table, question_columns: list[str], options: ReadOptions
) -> Table:
    name = table.find_column("attemptatstep")
    attempt = cells.parse_numbers(table, name, options.decimal) if name else np.zeros(0)
    if np.isfinite(attempt).any():
        table = table.drop_rows(attempt > 1, "of later attempts at a step")
        return table.drop_rows(np.isnan(attempt[~(attempt > 1)]), "outside any step")
    view = table.find_columns("problemview")
    if not view or not len(table):
        table.notes.append("without Attempt At Step and Problem View, retries are answers too")
        return table
    student = events.require_column(table, "student", options.roles.get("student"), "anonstudentid")
    step_keys = _join_columns(table, [student, *question_columns, *view])
    steps = pd.Series(cells.parse_labels(step_keys).codes)
    if time := table.find_column("time"):
        seconds = events.parse_times(table, time, options)
        steps = steps.iloc[np.argsort(seconds, kind="stable")]
    is_retry = steps.duplicated().sort_index().to_numpy()
    return table.drop_rows(is_retry, "of later attempts at a step")


def _build_reshaped_table(
    table: Table,
    question_columns: list[str],
    layout_roles: dict[str, str | None],
    options: ReadOptions,
) -> ReshapedTable:
    if not question_columns:
        raise DataError(f"{table.source} has no Problem Name or Step Name, as DataShop's files do")
    roles: RoleChoices = {**layout_roles, "student": table.find_column("anonstudentid")}
    if not options.roles.get("question"):
        table.columns["question"] = _join_columns(table, question_columns)
        roles["question"] = "question"
    roles["skills"] = _select_kc_model(table, options)
    if view := table.find_columns("problemview"):
        # Times may be truncated to minutes, so only the view separates duplicates from new answers.
        table.columns["step and view"] = _join_columns(table, [*question_columns, *view])
        roles["answer_id"] = "step and view"
    repeats: Repeats = "attempts" if view else None
    defaults = ReadOptions(roles, skill_separator=_SKILL_SEPARATOR, repeats=repeats)
    return ReshapedTable(events.require_answers(table), defaults)


def _select_kc_model(table: Table, options: ReadOptions) -> str | None:
    """Join the columns of each KC model into one, and return the model to read by default."""
    models: dict[str, list[str]] = {}
    for name, heading in zip(table.columns, table.header, strict=True):
        if _KC.match(heading):
            models.setdefault(_REPEAT_NUMBER.sub("", heading), []).append(name)
    for first, *others in models.values():
        if others:
            separator = options.skill_separator or _SKILL_SEPARATOR
            table.columns[first] = _join_columns(table, [first, *others], separator)
        for name in others:
            del table.columns[name]
    names = [columns[0] for columns in models.values()]
    if not names or options.roles.get("skills") is not None:
        return None
    custom_models = [name for name in names if normalize_column_name(name) not in _AUTOMATIC_MODELS]
    selected, *alternatives = table.find_columns("kcdefault") or custom_models or names
    if alternatives:
        raise DataError(
            f"{table.source} has several KC models, {[selected, *alternatives]}.",
            Hint("Choose one, as in {}.", Option("skills", selected)),
        )
    if others := [name for name in custom_models if name != selected]:
        table.notes.append(f"the skills are {selected!r}; skills= chooses among {others}")
    return selected


TRANSACTIONS = Layout("datashop-transactions", _can_read_transactions, _reshape_transactions)
STEPS = Layout(
    "datashop-steps", lambda document: _has_columns(document, *_STEP_COLUMNS), _reshape_steps
)
