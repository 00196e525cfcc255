"""xAPI statements: an array, a record store's response, JSON Lines, or a DataFrame."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from graphkt.arguments import format_suggestion
from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.data.column_names import CREDIT_COLUMN
from graphkt.data.ids import as_id
from graphkt.data.source_rows import SourceRows
from graphkt.errors import DataError
from graphkt.reading.column_roles import RoleChoices
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import events
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.values import cells
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

_ANSWER_VERBS = ("answered", "responded")
_MAILBOX_PATHS = ("actor.mbox", "actor.mbox_sha1sum")
_LIST_SEPARATOR = "\x1f"  # joins the items of a list; no IRI contains it
_INTERACTION_TYPE = "object.definition.interactionType"
_SCORE_PATHS = (
    "result.success",
    *(f"result.score.{part}" for part in ("scaled", "raw", "min", "max")),
)
_CHOICE_TYPES = ("choice", "true-false")  # responses of other types may be free text
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_DURATION = f"P(?:0+Y)?(?:0+M)?(?:{_NUMBER}D)?(?:T(?:{_NUMBER}H)?(?:{_NUMBER}M)?(?:{_NUMBER}S)?)?"
_UNIT_SECONDS = np.array([SECONDS_PER_DAY, 3600, 60, 1])


class _Statements:
    """The statements' values, by paths such as `result.score.raw`."""

    def __init__(self, statements: list[object]) -> None:
        self.rows = pd.RangeIndex(len(statements))
        self.paths: dict[str, dict[int, str]] = defaultdict(dict)
        for row, statement in enumerate(statements):
            self._add(row, statement, "")

    def _add(self, row: int, value: object, path: str) -> None:
        if isinstance(value, dict):
            prefix = f"{path}." if path else ""
            for key, item in value.items():
                self._add(row, item, f"{prefix}{key}")
        elif isinstance(value, list):
            for item in value:
                self._add(row, item, path)
        elif text := as_id(value):
            values = self.paths[path.removeprefix("statement.")]  # Learning Locker wraps each
            values[row] = values[row] + _LIST_SEPARATOR + text if row in values else text

    def get_first(self, *paths: str) -> pd.Series:
        """Return each statement's value at the first of `paths` that has one, or ""."""
        result = np.full(len(self.rows), "", object)
        for path in reversed(paths):
            values = self.paths.get(path, {})
            result[list(values)] = list(values.values())
        return pd.Series(result, dtype=object, copy=False)

    def list_subpaths(self, *parents: str) -> list[str]:
        return [path for parent in parents for path in self.paths if path.startswith(f"{parent}.")]


def _can_read(document: Document) -> bool:
    if isinstance(document.source, pd.DataFrame):
        frame = document.source
        verbs = frame["verb"].head(1) if "verb" in frame else ()
        return "verb.id" in frame or any(isinstance(verb, dict) for verb in verbs)
    start = document.text_prefix.lstrip()
    parts = (re.search(rf'"{part}"\s*:\s*\{{', start) for part in ("actor", "verb", "object"))
    return start.startswith(("[", "{")) and all(parts)


def _list_statements(document: Document, notes: list[str]) -> list[object]:
    if isinstance(document.source, pd.DataFrame):
        return list(document.source.to_dict("records"))
    statements: list[object] = []
    next_page = None
    for record in document.json_values.values():
        if isinstance(record, dict) and isinstance(record.get("statements"), list):
            statements += record["statements"]
            next_page = record.get("more")
        else:
            statements.append(record)
    if next_page:
        notes.append(f"the record store has more statements than these, at {next_page}")
    return statements


def _reshape_statements(documents: Sequence[Document]) -> ReshapedTable:
    """Build one table from `documents`: a statement may void, repeat or total another file's."""
    document = documents[0]
    options = document.options
    notes = ["read as xAPI statements"]
    by_file = [_list_statements(file, notes) for file in documents]
    offsets = ragged.compute_offsets(np.array(list(map(len, by_file))))
    statements = _Statements(list(chain.from_iterable(by_file)))
    del by_file

    def describe_location(row: int) -> str:
        index = int(np.searchsorted(offsets, row, "right")) - 1
        prefix = f"{documents[index].name}, " if len(documents) > 1 else ""
        return f"{prefix}statement {row - offsets[index] + 1}"

    source = str(document.path or "the DataFrame")
    if len(documents) > 1:
        source = format_count(len(documents), "xAPI file")
    role_values = {
        "student": _read_students(statements),
        "question": statements.get_first("object.id"),
        "timestamp": statements.get_first("timestamp", "stored"),
        "question_type": statements.get_first(_INTERACTION_TYPE),
        "response_time": statements.get_first("result.duration"),
    }
    role_values = {
        role: values for role, values in role_values.items() if values.any() or role == "student"
    }
    requested_paths = [
        path for path in options.roles.values() if path and path not in (*role_values, "correct")
    ]
    values = role_values | {path: statements.get_first(path) for path in _SCORE_PATHS}
    is_choice = statements.get_first(_INTERACTION_TYPE).isin(_CHOICE_TYPES)
    choice = statements.get_first("result.response").where(is_choice, "")
    if choice.any():
        values["choice"] = choice
    separator = options.skill_separator or ";"
    values |= {path: _read_path(statements, path, source, separator) for path in requested_paths}
    columns = {name: pa.chunked_array([list(texts)], pa.string()) for name, texts in values.items()}
    table = Table(source, columns, describe_location, notes)
    index: pd.Index = statements.rows
    if len(documents) == 1 and isinstance(document.source, pd.DataFrame):
        index = document.source.index
    table.source_rows = SourceRows(index, np.arange(len(index), dtype=np.int32))
    is_retained = np.ones(len(table), bool)
    for reason, is_dropped in _find_non_answers(statements).items():
        table = table.drop_rows(is_dropped.to_numpy()[is_retained], reason)
        is_retained &= ~is_dropped.to_numpy()
    if options.roles.get("correct") in (None, "correct"):
        table = _add_labels(events.require_answers(table), options.pass_mark is not None)
    for path in set(_SCORE_PATHS).difference(requested_paths):
        del table.columns[path]
    if "response_time" in role_values:
        table.columns["response_time"] = _parse_durations(table, "response_time")
    roles: RoleChoices = {role: role for role in (*role_values, "correct")}
    defaults = ReadOptions(roles, questions=_read_question_texts(statements, is_retained, options))
    return ReshapedTable(events.require_answers(table), defaults)


def _read_students(statements: _Statements) -> pd.Series:
    name = statements.get_first("actor.account.name")
    account = statements.get_first("actor.account.homePage") + " / " + name
    mailbox = statements.get_first(*_MAILBOX_PATHS).str.lower().str.removeprefix("mailto:")
    other_id = mailbox.where(mailbox != "", statements.get_first("actor.openid"))
    return account.where(name != "", other_id)


def _read_path(statements: _Statements, path: str, source: str, separator: str) -> pd.Series:
    """Return the values at the user's `path`. An activity is represented by its id."""
    values = statements.get_first(path, f"{path}.id")
    if not values.any():
        suggestion = format_suggestion(path, statements.paths)
        raise DataError(f"{source}: no statement has {path!r}{suggestion}")
    return values.str.replace(_LIST_SEPARATOR, separator)


def _find_non_answers(statements: _Statements) -> dict[str, pd.Series]:
    """Return masks of the statements that are not answers, keyed by the reason."""
    verbs = statements.get_first("verb.id")
    verb = verbs.map({iri: iri.rpartition("/")[-1] for iri in verbs.unique()})
    statement_id = statements.get_first("id").str.lower()
    activity = statements.get_first("object.id")
    is_answered = verb.isin(_ANSWER_VERBS)
    parent_lists = statements.get_first("context.contextActivities.parent.id")[is_answered]
    pairs = set(zip(activity[is_answered], parent_lists, strict=True))
    quizzes = {
        parent
        for child, parents in pairs
        for parent in parents.split(_LIST_SEPARATOR)
        if parent not in (child, "")
    }
    has_id = statement_id != ""
    is_compound = statements.get_first(_INTERACTION_TYPE) == "compound"
    return {
        "with a verb other than 'answered'": ~is_answered,
        "of voided statements": has_id & statement_id.isin(activity[verb == "voided"].str.lower()),
        "that repeat a statement's id": has_id & statement_id.duplicated(),
        "of groups": statements.get_first("actor.objectType") == "Group",
        "about a whole quiz": activity.isin(quizzes) | is_compound,
    }


def _add_labels(table: Table, prefer_score: bool) -> Table:
    """Add `correct`, a fraction of the maximum, from `success` or, if `prefer_score`, the score.

    The other one is the fallback. Rows with neither are dropped.
    """
    words = {"true": 1.0, "false": 0.0}
    success, scaled, raw, minimum, maximum = (
        cells.parse_numbers(table, name, ".", words) for name in _SCORE_PATHS
    )
    minimum = np.nan_to_num(minimum)
    fraction = (raw - minimum) / np.where(maximum > minimum, maximum - minimum, np.nan)
    score = np.maximum(np.where(np.isnan(scaled), fraction, scaled), 0)  # `scaled` starts at -1
    preferred, fallback = (score, success) if prefer_score else (success, score)
    correct = np.where(np.isnan(preferred), fallback, preferred)
    table.columns["correct"] = pa.chunked_array([correct])
    credit = np.where(np.isnan(score), correct, np.minimum(score, 1))
    if not np.array_equal(credit, np.minimum(correct, 1), equal_nan=True):
        table.columns[CREDIT_COLUMN] = pa.chunked_array([credit])
    return table.drop_rows(np.isnan(correct), "with neither success nor a score")


def _parse_durations(table: Table, name: str) -> pa.ChunkedArray:
    """Parse the ISO 8601 durations in the column `name`, such as PT1M4.5S, into seconds."""
    durations = table.columns[name].to_pandas()
    parts = durations.str.replace(",", ".").str.extract(f"^{_DURATION}$").astype(float)
    seconds = (parts * _UNIT_SECONDS).sum(axis=1, min_count=1)
    if invalid_count := int((seconds.isna() & (durations != "")).sum()):
        invalid_text = format_count(invalid_count, "duration")
        table.notes.append(f"left out {invalid_text} not written like PT1M4.5S")
    return pa.chunked_array([seconds.to_numpy()])


def _read_question_texts(
    statements: _Statements, is_answer: np.ndarray, options: ReadOptions
) -> pd.DataFrame | None:
    """Return a table of question texts, each in the first language that the file has for it."""
    paths = statements.list_subpaths("object.definition.description", "object.definition.name")
    texts = {"question": statements.get_first("object.id"), "text": statements.get_first(*paths)}
    frame = pd.DataFrame(texts)[is_answer]
    frame = frame[(frame != "").all(axis=1)].drop_duplicates("question")
    frame = frame.assign(text=frame["text"].map(events.strip_html))
    return frame if len(frame) and not options.roles.get("question") else None


XAPI = Layout(
    "xapi", _can_read, lambda document: _reshape_statements([document]), _reshape_statements
)
