"""Grouping of answers into steps: those with equal `step=`, or else with equal timestamps."""

import math

import numpy as np

from graphkt.data import Labels
from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.data.ids import Id, parse_id
from graphkt.log import Log
from graphkt.online.rows import Cell, Row
from graphkt.utils import ragged


def parse_step(step: Id) -> str | None:
    """Return the id in `step`: None if the timestamp decides, and "" for False or a blank, which
    make the answer a step of its own."""
    if step is None:
        return None
    return "" if step is False or step is np.False_ else parse_id(step, "step")


def get_timestamp_step(seconds: float, has_time_of_day: bool) -> str:
    """Return the id of the step of the answers at `seconds`, or "" for NaN and a bare date.

    Midnight is a bare date unless `has_time_of_day`, or it is 0, where relative times start.
    States store the id. Its leading space separates it from every `step=`, which is stripped.
    """
    is_bare_date = seconds != 0 and seconds % SECONDS_PER_DAY == 0 and not has_time_of_day
    return "" if math.isnan(seconds) or is_bare_date else f" {seconds!r}"


def contains_time_of_day(log: Log) -> bool:
    """Return whether any timestamp of `log` is more than a bare date."""
    times = log.times
    return times is not None and any(
        (part % SECONDS_PER_DAY > 0).any() for part in (times[:1000], times)
    )


def drop_last_steps(log: Log) -> Log:
    """Return `log` without each student's last step, and without students who have no other."""
    stops = log.step_start[log.offsets[1:] - 1]
    students = np.flatnonzero(stops > log.offsets[:-1])
    return log.with_history().take(students, stops[students])


def take_last_steps(log: Log) -> Log:
    """Return a log of each student's last step."""
    offsets, rows = ragged.concatenate_ranges(log.step_start[log.offsets[1:] - 1], log.offsets[1:])
    students = np.arange(log.num_students)
    return log.select_rows(students, np.diff(offsets), rows, np.zeros_like(log.history))


def convert_to_rows(log: Log) -> list[Row]:
    """Return the answers of `log` in the form of `Event.row`."""
    columns: dict[str, list[Cell]] = {
        name: (column.to_strings() if isinstance(column, Labels) else column.astype(float)).tolist()
        for name, column in log.columns.items()
        if name != "step"
    }
    columns["question"] = log.catalog.questions[log.question].tolist()
    columns["correct"] = log.correct.tolist()
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
