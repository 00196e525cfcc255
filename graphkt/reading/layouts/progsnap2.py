"""ProgSnap2's MainTable.csv: the events of programming exercises."""

import csv

from graphkt.data.answers import is_date_only
from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.column_roles import RoleChoices, resolve_column_name
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import events
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.values import cells

_HEADER = ("eventtype", "subjectid")
_DISTINCTIVE_COLUMNS = ("codestateid", "toolinstances")  # other event logs have the names above too
# In order of preference: a run is an answer only where students do not submit.
_ANSWER_EVENTS = ("Submit", "Run.Program")
_METADATA_FILE = "DatasetMetadata.csv"


def _can_read(document: Document) -> bool:
    return any(document.find_header(*_HEADER, name) for name in _DISTINCTIVE_COLUMNS)


def _reshape_events(document: Document) -> ReshapedTable:
    options = document.options
    table = events.read_event_table(document, _HEADER)
    label_names = ("correct", "score") if options.pass_mark is None else ("score", "correct")
    correct = events.require_column(table, "correct", options.roles.get("correct"), *label_names)
    table = _select_answers(table, correct)
    subject = table.find_column("subjectid")
    student = events.get_role_column(table, options, "student", subject)
    if subject and student == subject:
        is_unknown = events.map_text(table.columns[subject]).to_numpy() == "UNKNOWN"
        table = events.require_answers(table.drop_rows(is_unknown, f"whose {subject!r} is UNKNOWN"))
    time_columns = table.find_columns("servertimestamp", "clienttimestamp")
    nonblank_columns = (name for name in time_columns if _has_values(table, name))
    timestamp = events.get_role_column(table, options, "timestamp", next(nonblank_columns, None))
    if timestamp:
        zone = table.find_column(normalize_column_name(timestamp).removesuffix("stamp") + "zone")
        events.convert_to_utc(table, timestamp, zone, options)
    if options.roles.get("order") is None:
        _check_order_scope(document, table, student, timestamp)
    roles: RoleChoices = {
        "student": subject,
        "question": table.find_column("problemid", "assignmentid"),
        "correct": correct,
        "timestamp": timestamp,
        "order": table.find_column("order") or False,
        "answer_id": table.find_column("eventid") or False,
    }
    defaults = ReadOptions(roles, repeats="attempts" if roles["answer_id"] else None)
    return ReshapedTable(table, defaults)


def _has_values(table: Table, name: str) -> bool:
    return not cells.find_missing_cells(table.columns[name]).all()


def _read_metadata(document: Document) -> dict[str, str]:
    """Return the properties in the metadata file beside the main table, by simplified name."""
    path = document.path and document.path.with_name(_METADATA_FILE)
    if not path or not path.is_file():
        return {}
    rows = csv.reader(Document(path, ReadOptions(encoding=document.options.encoding)).iter_lines())
    return {normalize_column_name(row[0]): row[1].strip() for row in rows if len(row) > 1}


def _check_order_scope(
    document: Document, table: Table, student: str | None, timestamp: str | None
) -> None:
    """Raise `DataError` if `Order` would sort answers whose values are not comparable."""
    order = table.find_column("order")
    if not order or not _has_values(table, order):
        return
    if timestamp and not is_date_only(events.parse_times(table, timestamp, document.options)):
        return
    metadata = _read_metadata(document)
    scope = metadata.get("eventorderscope", "").lower()
    if scope == "global":
        return
    scope_names = metadata.get("eventorderscopecolumns", "").split(";")
    scope_columns = [table.find_column(name) for name in scope_names if name]
    keys = [student, timestamp]

    def count_distinct(*names: str | None) -> int:
        codes = [cells.parse_codes(table, name) for name in names if name]
        return cells.count_unique_rows(*codes) if codes else 1

    if scope == "restricted" and scope_columns:
        is_comparable = count_distinct(*keys, *scope_columns) == count_distinct(*keys)
        cause = f"{_METADATA_FILE} restricts it to events with equal {scope_names}"
    elif scope == "none":
        is_comparable = False
        cause = f"{_METADATA_FILE} has the EventOrderScope None"
    else:
        event = table.find_column("eventid")
        event_count = count_distinct(*keys, order, event) if event else len(table)
        is_comparable = count_distinct(*keys, order) == event_count
        cause = "a student has the same value twice"
    if not is_comparable:
        raise DataError(
            f"{table.source}: {order!r} does not order all of a student's answers, since {cause}.",
            Hint(
                "Name a column of times with {}, pass {} to keep the file's order, "
                "or pass {} to sort by it regardless.",
                Option("timestamp"),
                Option("order", False),
                Option("order", order),
            ),
        )


def _select_answers(table: Table, correct: str) -> Table:
    event_types = table.columns[resolve_column_name(table, "EventType", "the event type")]
    is_unlabeled = cells.find_missing_cells(table.columns[correct])
    for event_type in _ANSWER_EVENTS:
        is_answer = events.is_one_of(event_types, (event_type.lower(),))
        if (is_answer & ~is_unlabeled).any():
            table.notes.append(f"read as ProgSnap2: an answer is a {event_type} event")
            table = table.drop_rows(~is_answer, "of other events")
            return table.drop_rows(is_unlabeled[is_answer], f"without a value in {correct!r}")
    if is_unlabeled.all():
        raise DataError(f"{table.source} has no answers: no event has a value in {correct!r}")
    labeled_types = list(cells.parse_labels(event_types)[~is_unlabeled].drop_unused_ids().ids)
    raise DataError(
        f"{table.source}: no {' or '.join(_ANSWER_EVENTS)} event has a value in {correct!r}, only "
        f"{labeled_types}.",
        Hint(
            "If each of those is an answer, pass {}, {}, {}.",
            Option("layout", "table"),
            Option("student", "SubjectID"),
            Option("drop_blank", True),
        ),
    )


PROGSNAP2 = Layout("progsnap2", _can_read, _reshape_events)
