"""Merging the logs of several files into one."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from graphkt.data.answers import MIN_EPOCH_SECONDS, is_date_only, reindex_steps
from graphkt.data.catalog import Catalog
from graphkt.data.ids import Column, Ids, Labels, concatenate_columns
from graphkt.data.source_rows import SourceRows
from graphkt.errors import DataError, Hint
from graphkt.log.log import Log
from graphkt.log.overlap import Repeats
from graphkt.reading.log_builder import find_first_rows, group_rows
from graphkt.reading.options import REPEATS_OPTIONS, ReadOptions
from graphkt.reading.question_table import merge_skill_spellings
from graphkt.reading.values.timestamps import AWARE_NOTE, NAIVE_NOTE, NO_TIMESTAMP
from graphkt.reading.versions import validate_shared_slots
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

_MAX_LISTED_NAMES = 5
_MAX_ZONE_OFFSET_SECONDS = 14 * 3600


def merge_logs(logs: list[Log], options: ReadOptions) -> Log:
    """Merge `logs` by timestamp or, if none has timestamps, in list order.

    The notes of the result describe only the merge.
    """
    _validate_time_zones(logs)
    joined = _join_logs(logs, options)
    notes = list(joined.notes)
    if options.roles.get("version") is None:
        question = Labels(joined.question, joined.catalog.questions)
        validate_shared_slots("the files", question, joined.columns)
    catalog = merge_skill_spellings(joined.catalog, notes)
    return replace(joined, catalog=catalog, notes=tuple(notes))


def _join_logs(logs: list[Log], options: ReadOptions) -> Log:
    sources = _renumber_source_rows(logs)
    logs = [replace(log, notes=(), source=rows) for log, rows in zip(logs, sources, strict=True)]
    untimed_names = [log.name for log in logs if log.times is None]
    if not untimed_names:
        _validate_time_origins(logs)
        return _join_by_time(logs, reduce(SourceRows.append_rows, sources), options)
    if timed_name := next((log.name for log in logs if log.times is not None), None):
        raise DataError(
            f"{timed_name} has timestamps and {untimed_names[0]} has none, so their answers "
            "cannot be ordered.",
            Hint(
                "Add them, or pass {} to drop all timestamps and take the files and their rows in "
                "the order given.",
                NO_TIMESTAMP,
            ),
        )
    names = ", ".join(log.name for log in logs[:_MAX_LISTED_NAMES])
    ellipsis = ", …" if len(logs) > _MAX_LISTED_NAMES else ""
    notes = [f"joined {format_count(len(logs), 'file')} in the order given: {names}{ellipsis}"]
    joined, *remaining_logs = logs
    for log in remaining_logs:
        try:
            joined = joined.extended(log, repeats=options.repeats)
        except DataError as error:
            message = f"{log.name} cannot follow the files before it: {error.message}"
            raise DataError(message, *error.hints) from error
    return replace(joined, notes=(*notes, *joined.notes))


def _validate_time_zones(logs: list[Log]) -> None:
    """Raise `DataError` if the unstated zone of one file could change a student's order."""
    logs = [log for log in logs if AWARE_NOTE in log.notes or NAIVE_NOTE in log.notes]
    has_zone = np.array([AWARE_NOTE in log.notes for log in logs])
    if has_zone.all() or not has_zone.any():
        return
    student = pd.factorize(np.concatenate([log.students[log.student] for log in logs]))[0]
    time = np.concatenate([np.asarray(log.times) for log in logs])
    file_index = np.arange(len(logs)).repeat([len(log) for log in logs])
    rows = np.lexsort([time, student])
    student, time, file_index = student[rows], time[rows], file_index[rows]
    is_close = (np.diff(student) == 0) & (np.diff(time) <= _MAX_ZONE_OFFSET_SECONDS)
    if len(ambiguous := np.flatnonzero(is_close & np.diff(has_zone[file_index]))):
        naive, aware = sorted(file_index[ambiguous[0] : ambiguous[0] + 2], key=has_zone.__getitem__)
        raise DataError(
            f"the times of {logs[aware].name} have a time zone and those of {logs[naive].name} do "
            "not, and a student answered in both within hours, so the order is unknown.",
            Hint("Add the zone, or pass {} to take the files in the order given.", NO_TIMESTAMP),
        )


def _validate_time_origins(logs: list[Log]) -> None:
    """Raise `DataError` if some `logs` have epoch timestamps and others have relative times."""
    name_by_is_epoch = {np.asarray(log.times).max() > MIN_EPOCH_SECONDS: log.name for log in logs}
    if len(name_by_is_epoch) > 1:
        raise DataError(
            f"{name_by_is_epoch[True]} has dates and {name_by_is_epoch[False]} has times that are "
            "not dates, so their answers cannot be ordered.",
            Hint("To take the files in the order given, pass {}.", NO_TIMESTAMP),
        )


def _join_by_time(logs: list[Log], source: SourceRows, options: ReadOptions) -> Log:
    repeats = options.repeats
    students = Ids().union(name for log in logs for name in log.students)
    catalog = reduce(Catalog.union, (log.catalog for log in logs))
    lengths = [len(log) for log in logs]
    names = dict.fromkeys(name for log in logs for name in log.columns if name != "step")
    columns: dict[str, Column] = {
        name: concatenate_columns([log.columns.get(name) for log in logs], lengths)
        for name in names
    }
    time = np.asarray(columns["timestamp"])
    student = np.concatenate([students.find(log.students)[log.student] for log in logs])
    question = np.concatenate([log.in_catalog(catalog).question for log in logs])
    correct = np.concatenate([log.correct for log in logs])
    starts = ragged.compute_offsets(np.array(lengths))
    file_index = ragged.compute_list_indices(starts)
    step = np.concatenate([log.step_start for log in logs]) + starts[file_index]

    rows = np.lexsort([time, student])
    notes = [f"joined {format_count(len(logs), 'file')} in the order of their timestamps"]
    # Rows of different files can be one answer, or one step, only if their timestamps are equal.
    tie_group = np.cumsum(ragged.mark_run_starts(student[rows], time[rows]))
    if repeats != "attempts":
        original = _find_original_rows(tie_group, question[rows], file_index[rows])
        is_copy = original != np.arange(len(rows))
        if is_copy.any():
            notes += _describe_copies(
                logs, file_index[rows], correct[rows], original, time[rows], repeats
            )
            step = _merge_copied_steps(step, rows[is_copy], rows[original[is_copy]])
            rows = rows[~is_copy]
            tie_group = tie_group[~is_copy]
    is_step_start = _find_step_starts(step[rows])
    if options.roles.get("step") is not False and not is_date_only(time):
        is_same_file = ~ragged.mark_run_starts(file_index[rows])
        is_step_start &= ragged.mark_run_starts(tie_group) | is_same_file
    columns = {name: column[rows] for name, column in columns.items()}
    if not is_step_start.all() or any("step" in log.columns for log in logs):
        columns["step"] = reindex_steps(student[rows], np.cumsum(is_step_start))
    return Log(
        students=students,
        catalog=catalog,
        offsets=np.searchsorted(student[rows], np.arange(len(students) + 1)),
        question=question[rows],
        correct=correct[rows],
        history=np.zeros(len(students), np.int64),
        columns=columns,
        source=source[rows],
        notes=tuple(notes),
    )


def _find_original_rows(
    tie_group: np.ndarray, question: np.ndarray, file_index: np.ndarray
) -> np.ndarray:
    """Return, for each row, the index of the same answer in the first file that has it."""
    original = np.arange(len(tie_group))
    is_tied_across_files = ragged.mark_run_starts(file_index) & ~ragged.mark_run_starts(tie_group)
    rows = np.flatnonzero(np.isin(tie_group, tie_group[is_tied_across_files]))
    attempt = group_rows(tie_group[rows], question[rows], file_index[rows]).cumcount().to_numpy()
    original[rows] = rows[find_first_rows(tie_group[rows], question[rows], attempt)]
    return original


def _describe_copies(
    logs: list[Log],
    file_index: np.ndarray,
    correct: np.ndarray,
    original: np.ndarray,
    time: np.ndarray,
    repeats: Repeats,
) -> list[str]:
    copies = np.flatnonzero(original != np.arange(len(original)))
    first_log, second_log = logs[file_index[original[copies[0]]]], logs[file_index[copies[0]]]
    file_names = f"{first_log.name} and {second_log.name}"
    if repeats is None and is_date_only(time):
        raise DataError(
            f"{file_names} both have a student's answer to the same question on the same day.",
            Hint(
                "Pass {} if the files overlap, or {} if each row is an attempt.", *REPEATS_OPTIONS
            ),
        )
    copy_text = format_count(len(copies), "answer")
    notes = [f"counted once {copy_text} that two files hold, such as {file_names}"]
    if conflicts := int(np.count_nonzero(correct != correct[original])):
        notes.append(f"{conflicts:,} of them disagreed on right or wrong; the first file stands")
    return notes


def _merge_copied_steps(step: np.ndarray, copies: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Return `step` with the steps of the `copies` replaced by those of their `originals`.

    An export may end in the middle of a step, which the next export repeats and completes.
    """
    step_mapping = np.arange(len(step))
    step_mapping[step[copies]] = step[originals]
    return step_mapping[step]


def _find_step_starts(step: np.ndarray) -> np.ndarray:
    """Return a mask of the step starts. Interleaved steps are merged, so that none is split."""
    rows = np.arange(len(step))
    last_row = np.zeros(step.max() + 1, np.int64)
    np.maximum.at(last_row, step, rows)
    return np.append(True, (np.maximum.accumulate(last_row[step]) == rows)[:-1])


def _renumber_source_rows(logs: list[Log]) -> list[SourceRows]:
    """Return the source rows of `logs`, numbered consecutively across the files.

    Their order keys are dropped, since each file may count its `order` and answer ids from 1.
    """
    sources = [log.source or SourceRows.from_target_mask(log.is_target) for log in logs]
    starts = ragged.compute_offsets(np.array([len(source.labels) for source in sources]))
    labels = pd.RangeIndex(starts[-1])
    return [SourceRows(labels, source.rows + starts[index]) for index, source in enumerate(sources)]
