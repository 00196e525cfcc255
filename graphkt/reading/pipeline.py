"""The reading pipeline: from one or more sources, through their layouts, to a `Log`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import ArgumentError, DataError, DataNotFoundError, Hint, Option
from graphkt.log.log import Log
from graphkt.reading import directories
from graphkt.reading.column_roles import resolve_column_name
from graphkt.reading.document import Document
from graphkt.reading.layouts import plain, select_layout
from graphkt.reading.layouts.base import SECONDS_NOTE
from graphkt.reading.merge import merge_logs
from graphkt.reading.merge_validation import drop_copied_files, validate_compatible_files
from graphkt.reading.options import ReadOptions
from graphkt.reading.parser import parse_table
from graphkt.reading.sources import Source
from graphkt.reading.table import release_arrow_memory
from graphkt.utils.logging import format_count, log_info, quiet

DocumentGroup = tuple[Document, ...]  # the files that are reshaped into one table


def read_sources(
    source: Source | Sequence[Source], options: ReadOptions, layout: str | None
) -> Log:
    """Read `source` in `layout` (detected if None), and merge several files into one log."""
    if isinstance(source, set | frozenset):
        raise ArgumentError("a set of files has no order: give a list")
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else list(source)
    if not sources:
        raise DataError("the list of files is empty")
    notes: list[str] = []
    documents: list[Document] = []
    for one_source in sources:
        documents += _list_documents(one_source, options, layout, notes)
    if len(documents) > 1:
        if options.quiz is not None:
            raise ArgumentError(
                "with several files, each file's name identifies its quiz.",
                Hint("Remove {}, which is for a single file.", Option("quiz", options.quiz)),
            )
        groups = _group_documents(_assign_unique_names(documents), layout)
        logs = drop_copied_files(_read_groups(groups, layout), options, notes)
        validate_compatible_files(logs)
        with quiet():
            log = merge_logs(logs, options)
        if len(groups) > 1:
            notes += log.notes
        file_notes = [f"{item.name}: {note}" for item in logs for note in item.notes]
        name = format_count(len(documents), "file")
        if len(sources) == 1:
            name = Document(sources[0], options).name
        log = replace(log, name=name, notes=tuple(file_notes))
    else:
        log = _read_group((documents[0],), layout)
    for note in notes:
        log_info(f"{log.name}: {note}")
    return replace(log, notes=(*log.notes, *notes)) if notes else log


def _list_documents(
    source: Source, options: ReadOptions, layout: str | None, notes: list[str]
) -> list[Document]:
    """Return the document of `source`, or one for each file of a directory that has no layout."""
    document = Document(source, options)
    if document.path is None or not document.is_directory:
        return [document]
    is_one_table = bool(document.parquet_files)
    if not is_one_table and select_layout(document, None) is not plain.TABLE:
        return [document]
    files, other_entries = directories.list_directory(document.path)
    if other_entries:
        notes.append(f"left out what is not a table: {[path.name for path in other_entries[:10]]}")
    if is_one_table:
        return [document]
    if isinstance(options.questions, str | os.PathLike):
        questions = Path(options.questions).expanduser().resolve()
        files = [file for file in files if file.resolve() != questions]
    if not files:
        raise DataNotFoundError(f"the directory {document.path} holds no tables")
    return [Document(file, options) for file in files]


def _assign_unique_names(documents: list[Document]) -> list[Document]:
    paths = [item.path or Path(f"DataFrame {number}") for number, item in enumerate(documents, 1)]
    is_duplicate = pd.Index([path.resolve() for path in paths]).duplicated()
    if is_duplicate.any():
        raise DataError(f"{paths[is_duplicate.argmax()]} is given twice")
    named_documents = zip(documents, directories.make_unique_names(paths), strict=True)
    return [Document(document.source, document.options, name) for document, name in named_documents]


def _group_documents(documents: list[Document], layout: str | None) -> list[DocumentGroup]:
    """Return one group for each layout with `reshape_files`, and one for each other document."""
    groups: dict[str | Document, DocumentGroup] = {}
    for document in documents:
        reader = select_layout(document, layout)
        key = reader.name if reader.reshape_files else document
        groups[key] = (*groups.get(key, ()), document)
    return list(groups.values())


def _read_group(group: DocumentGroup, layout: str | None) -> Log:
    document, *other_documents = group
    reader = select_layout(document, layout)
    reshaped = reader.reshape_files(group) if reader.reshape_files else reader.reshape(document)
    options = document.options.with_defaults(reshaped.defaults)
    if reshaped.questions is not None:
        options = replace(options, questions=reshaped.questions)
    table = reshaped.table
    if options.keep is not None:
        if not document.is_one_of_several:
            for name in options.keep:
                resolve_column_name(table, name, "keep")
        names = filter(options.should_read_column, table.columns)
        table.columns = {name: table.columns[name] for name in names}
        table.notes.append(f"kept no further columns but {list(options.keep)}")
    release_arrow_memory(len(table))
    time_column = normalize_column_name(options.roles.get("response_time") or "")
    is_milliseconds = time_column in map(normalize_column_name, reshaped.millisecond_columns)
    if is_milliseconds:
        table.notes.append(SECONDS_NOTE)
    suffix = f" and {format_count(len(other_documents), 'other file')}" if other_documents else ""
    log = parse_table(table, options, document.name + suffix)
    if is_milliseconds:
        seconds = np.asarray(log.columns["response_time"]) / 1000
        log = replace(log, columns=log.columns | {"response_time": seconds})
    return log


def _read_groups(groups: list[DocumentGroup], layout: str | None) -> list[Log]:
    """Read each of `groups`. A date in one file may determine the day/month order of the others."""
    logs: dict[DocumentGroup, Log] = {}
    date_errors: dict[DocumentGroup, DataError] = {}
    for group in groups:
        document = group[0]
        try:
            logs[group] = _read_group(group, layout)
        except DataError as error:
            named_error = error
            if not any(member.name in str(error) for member in group):
                named_error = DataError(f"{document.name}: {error.message}", *error.hints)
            if document.options.dayfirst is not None or "dayfirst=" not in str(error):
                raise _add_unrelated_file_hint(named_error) from None
            date_errors[group] = named_error
    if date_errors:
        valid_orders = [order for order in (True, False) if _can_read(list(logs), layout, order)]
        if len(valid_orders) != 1:
            raise next(iter(date_errors.values()))
        for group in date_errors:
            logs[group] = _read_group(_with_dayfirst(group, *valid_orders), layout)
    return [logs[group] for group in groups]


def _add_unrelated_file_hint(error: DataError) -> DataError:
    if "has no column for" not in str(error) and "has no header" not in str(error):
        return error
    hint = Hint(
        "If this file holds no answers, move it out of the directory, or list the files to read. "
        "Pass a table of questions with {}.",
        Option("questions"),
    )
    return DataError(error.message, *error.hints, hint)


def _with_dayfirst(group: DocumentGroup, dayfirst: bool) -> DocumentGroup:
    options = replace(group[0].options, dayfirst=dayfirst)
    return tuple(Document(document.source, options, document.name) for document in group)


def _can_read(groups: list[DocumentGroup], layout: str | None, dayfirst: bool) -> bool:
    try:
        with quiet():
            for group in groups:
                _read_group(_with_dayfirst(group, dayfirst), layout)
    except DataError:
        return False
    return True
