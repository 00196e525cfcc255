"""The commands whose results are for teachers."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

import graphkt as kt
from graphkt.cli import options
from graphkt.cli.data import DataOptions
from graphkt.cli.io import load_model_and_log, write_table
from graphkt.cli.options import create_flag, create_option, parse_as_of
from graphkt.errors import DataError, Hint, Option, SettingError
from graphkt.utils.logging import ThrottledLogger, format_count, log_info

_DEFAULT_THRESHOLD = 0.85
_DEFAULT_RETENTION = 0.9
_DEFAULT_HELP_BELOW = 0.6
_PROGRESS_SECONDS = 2
_BLOCK_ANSWERS = 100_000  # limits the number of learner states in memory
_Retention = Annotated[
    float, typer.Option(help="The probability below which an answered question is due.")
]


def skills(
    file: options.ModelFile,
    data: DataOptions,
    out: options.CsvOut = None,
    as_of: options.AsOf = None,
    threshold: options.Threshold = _DEFAULT_THRESHOLD,
    practised_only: Annotated[
        bool,
        create_flag("--practised-only", "Leave out the skills that a student has not practised."),
    ] = False,
    device: options.Device = None,
) -> None:
    """Give each student's mastery of each skill, with its interval, evidence and status."""
    timestamp = parse_as_of(as_of)
    data.validate_output_path(out, file)
    model, log = load_model_and_log(file, data, device)
    table = model.skills(
        log, timestamp=timestamp, threshold=threshold, practised_only=practised_only
    )
    write_table(table, out)


def recommend(
    file: options.ModelFile,
    data: DataOptions,
    out: options.CsvOut = None,
    top_k: Annotated[int, typer.Option(min=1, help="The most questions for a student.")] = 5,
    as_of: options.AsOf = None,
    threshold: options.Threshold = _DEFAULT_THRESHOLD,
    retention: _Retention = _DEFAULT_RETENTION,
    device: options.Device = None,
) -> None:
    """Say which questions each student should answer next, and why."""
    import pandas as pd

    timestamp = parse_as_of(as_of)
    data.validate_output_path(out, file)
    model, log = load_model_and_log(file, data, device)
    _require_as_of_after_answers(log, timestamp, "recommendations")
    tables = {
        student: learner.recommend(
            top_k, threshold=threshold, retention=retention, timestamp=timestamp
        )
        for student, learner in _iter_learners(model, log, "recommendations")
    }
    if empty_count := sum(table.empty for table in tables.values()):
        log_info(f"nothing is left to recommend to {format_count(empty_count, 'student')}")
    write_table(pd.concat(tables, names=["student"]).droplevel(1), out)


def due(
    file: options.ModelFile,
    data: DataOptions,
    out: options.CsvOut = None,
    retention: _Retention = _DEFAULT_RETENTION,
    as_of: Annotated[
        str | None,
        create_option("DATE", "The probabilities' time. By default, each student's last answer."),
    ] = None,
    student_ids: Annotated[
        list[str] | None, create_option("ID", "Only this student. Repeatable.", "--student-id")
    ] = None,
    device: options.Device = None,
) -> None:
    """Give the date on which each answered question is due for review, the most at risk first."""
    import pandas as pd

    timestamp = parse_as_of(as_of)
    data.validate_output_path(out, file)
    model, log = load_model_and_log(file, data, device)
    model.learner().get_due_dates(retention)  # rejects the model or `retention` before any replay
    if log.times is None:
        hint = Hint("Name their column with {}.", Option("timestamp"))
        raise DataError(f"due dates need timestamps, and {log.name} has none.", hint)
    if student_ids:
        log = log.select(student_ids)
    _require_as_of_after_answers(log, timestamp, "due dates")
    tables = {
        student: learner.get_due_dates(retention, timestamp=timestamp)
        for student, learner in _iter_learners(model, log, "due dates")
    }
    write_table(pd.concat(tables, names=["student"]), out)


def _require_as_of_after_answers(log: "kt.Log", timestamp: float | None, results: str) -> None:
    if timestamp is not None and (log.times is None or (log.times > timestamp).any()):
        raise SettingError(
            f"{results} are for what is still to come, so --as-of needs answers with "
            "timestamps, all of them before it"
        )


def _iter_learners(
    model: "kt.Model", log: "kt.Log", task: str
) -> Iterator[tuple[str, "kt.Learner"]]:
    """Yield each student of `log` with their learner, and log the progress of `task`."""
    ticker = ThrottledLogger(_PROGRESS_SECONDS)
    blocks = (model.learners(block).items() for block in log.iter_blocks(_BLOCK_ANSWERS))
    for count, pair in enumerate(chain.from_iterable(blocks), 1):
        yield pair
        ticker.log_info(f"{task}: {count:,} of {log.num_students:,} students")


def audit(
    data: DataOptions,
    out: options.CsvOut = None,
    flagged: Annotated[
        bool, create_flag("--flagged", "Only the questions that are in doubt.")
    ] = False,
) -> None:
    """Give each question's difficulty and discrimination, and flag those that look faulty."""
    data.validate_output_path(out)
    table = kt.audit(data.read())
    write_table(table[table["flag"] != ""] if flagged else table, out)


def report(
    file: options.ModelFile,
    data: DataOptions,
    out: Annotated[Path, typer.Option(metavar="HTML")] = Path("report.html"),
    as_of: options.AsOf = None,
    threshold: options.Threshold = _DEFAULT_THRESHOLD,
    help_below: Annotated[
        float, typer.Option(help="The mastery below which a student needs help.")
    ] = _DEFAULT_HELP_BELOW,
    device: options.Device = None,
) -> None:
    """Write one page: who needs help, with what, which questions to check, and the scores."""
    from graphkt.storage.atomic_write import check_suffix

    timestamp = parse_as_of(as_of)
    data.validate_output_path(out, file)
    check_suffix(out, (".html", ".htm"))
    model, log = load_model_and_log(file, data, device)
    kt.plot.write_report(
        model, log, out, timestamp=timestamp, threshold=threshold, help_below=help_below
    )
    log_info(f"wrote {out}")
