"""Published data sets that are plain tables, but whose column names do not identify their roles."""

from graphkt.data.column_names import normalize_column_name
from graphkt.reading.column_roles import ColumnChoice
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.options import ReadOptions

_ASSIST15 = ("userid", "logid", "sequenceid", "correct")


def _create_layout(name: str, title: str, header: tuple[str, ...], **roles: ColumnChoice) -> Layout:
    """Return a layout for tables whose simplified column names are exactly `header`."""

    def can_read(document: Document) -> bool:
        names = map(normalize_column_name, document.find_header(*header) or ())
        return set(filter(None, names)) - {"unnamed0"} == set(header)  # ignoring pandas' index

    def reshape_table(document: Document) -> ReshapedTable:
        table = document.read_table()
        table.notes.append(f"read as {title}")
        return ReshapedTable(table, ReadOptions(roles))

    return Layout(name, can_read, reshape_table)


LAYOUTS = [
    _create_layout(
        "assist15",
        "ASSIST15, whose sequences are both questions and skills",
        _ASSIST15,
        question="sequence_id",
        skills="sequence_id",
    ),
    _create_layout(
        "forget_se",
        "FORGET-SE, whose log_id is a time in seconds",
        (*_ASSIST15, "qid"),
        skills="sequence_id",
        timestamp="log_id",
    ),
    _create_layout(
        "duolingo_hlr",
        "Duolingo's half-life regression data",
        (
            "precall", "timestamp", "delta", "userid", "learninglanguage", "uilanguage", "lexemeid",
            "lexemestring", "historyseen", "historycorrect", "sessionseen", "sessioncorrect",
        ),
        question="lexeme_id",
        correct="p_recall",
    ),
]  # fmt: skip
