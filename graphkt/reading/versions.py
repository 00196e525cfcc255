"""Shuffled versions of a test, in which one question number stands for different questions."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import Column, Labels, as_labels
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.column_roles import is_version_name, resolve_column_name
from graphkt.reading.table import Table
from graphkt.reading.values import cells

_NUMBERED_NAME = re.compile(r"(?i)[^\W\d]*[\s.#-]*\d{1,3}(\.\d+)?([a-z]|\([a-z]\)| [^\W\d]+)?")
_CLASS_NAME = re.compile(r"(\d{1,2} ?[A-Za-z]+\d?)?")
_KEY_NAME = re.compile(r"(answer|pri|primary)?key|correct(answer|option|response|choice)s?")


def is_numbered(question_id: str) -> bool:
    """Whether an id is only a position, such as `Q1`, `Frage 1` or `week2/Q1`."""
    return bool(_NUMBERED_NAME.fullmatch(question_id.rpartition("/")[2]))


def is_key_name(name: str) -> bool:
    """Whether a column name means the correct option of a question."""
    return bool(_KEY_NAME.fullmatch(normalize_column_name(name)))


def is_class_column(name: str, values: Iterable[str]) -> bool:
    """Whether a `Form` or a `Set` holds school classes such as `7B`, and not versions."""
    is_ambiguous = normalize_column_name(name) in ("form", "set")
    return is_ambiguous and all(map(_CLASS_NAME.fullmatch, values))


def build_version_error(source: str, name: str) -> DataError:
    """Return the error for a column `name` that suggests shuffled versions, without proof."""
    return DataError(
        f"{source}: {name!r} has several values for one question number, so the number may stand "
        "for different questions in shuffled versions of a test.",
        Hint(
            "Pass {}{} to give each version its own question ids, or {} if a number is always "
            "the same question.",
            Option("version", name if is_version_name(name) else ...),
            "" if is_version_name(name) else " with the column that identifies each row's version",
            Option("version", False),
        ),
    )


def validate_shared_slots(source: str, question: Labels, columns: Mapping[str, Column]) -> None:
    """Raise `DataError` if a numbered question occurs under several versions or answer keys."""
    names = [*filter(is_version_name, columns), *filter(is_key_name, columns)]
    if not names or not all(map(is_numbered, question.drop_unused_ids().ids)):
        return
    for name in names:
        values = as_labels(columns[name])
        if is_class_column(name, values.ids):
            continue
        pairs = pd.DataFrame({"question": question.codes, "value": values.codes})
        if not is_version_name(name):  # a blank version may be the primary one; a blank key is none
            pairs = pairs[pairs["value"] >= 0]
        if pairs.drop_duplicates()["question"].duplicated().any():
            raise build_version_error(source, name)


def add_version_prefixes(table: Table, name: str, question: Labels) -> Labels:
    """Return `question` with the version from column `name` inserted: `B/Q1` or `week2/B/Q1`."""
    name = resolve_column_name(table, name, "version")
    version = cells.parse_labels(table.columns[name])
    codes, pairs = pd.MultiIndex.from_arrays([version.codes, question.codes]).factorize()
    ids = []
    for version_code, question_code in pairs:
        question_id = question.ids.names[question_code]
        parts = question_id.rsplit("/", 1) if is_numbered(question_id) else [question_id]
        if version_code >= 0:
            parts.insert(-1, version.ids.names[version_code])
        ids.append("/".join(parts))
        if question_id in table.question_texts:
            table.question_texts[ids[-1]] = table.question_texts[question_id]
    table.notes.append(f"each {name!r} has its own question ids, such as {ids[0]!r}")
    return Labels.from_strings(ids)[codes]
