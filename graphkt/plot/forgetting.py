"""The forgetting curves of one learner's questions."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from graphkt.arguments import ProperShare, Range, checked
from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.data.ids import Id, as_ids
from graphkt.errors import DataError
from graphkt.online.forgetting_curves import MAX_DELAY, MIN_DELAY
from graphkt.online.learner import Learner
from graphkt.plot.axes import format_label, get_or_create_axes
from graphkt.plot.figures import GRAY
from graphkt.tutoring.reviews import RETENTION

_MAX_DAYS = MAX_DELAY / SECONDS_PER_DAY
DayCount = Annotated[float, Range(at_least=1, at_most=_MAX_DAYS)]
_DEFAULT_DAYS = 365
_POINT_COUNT = 120
_MAX_LEGEND_QUESTIONS = 10  # the colours repeat after that
_TICK_DAYS = {
    "10 min": MIN_DELAY / SECONDS_PER_DAY,
    "1 hour": 1 / 24,
    "1 day": 1,
    "1 week": 7,
    "1 month": 30,
    "1 year": 365,
    "10 years": 3650,
}


@checked
def forgetting_curve(
    learner: Learner,
    questions: Id | Iterable[Id],
    retention: ProperShare = RETENTION,
    max_days: DayCount | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each question's predicted probability over the days since the learner's last answer, with a
    mark where it falls to `retention`. The legend gives the due dates of up to ten questions.

    Args:
        questions: Any that `learner.predict` knows, answered or not.
        max_days: The end of the logarithmic axis. By default a year, or past the last due date.
    """
    ids = list(dict.fromkeys(as_ids(questions, "question")))
    if not ids:
        raise DataError("questions must have at least one id, got none")
    curves = learner._build_curves(ids)
    if learner.last_timestamp is None:
        raise DataError("a forgetting curve starts at the last answer, and this learner has none")
    delays = curves.solve_delays(retention)
    due_days = delays / SECONDS_PER_DAY
    if max_days is None:
        max_days = min(np.nanmax(2 * due_days, initial=_DEFAULT_DAYS), _MAX_DAYS)
    days = np.geomspace(MIN_DELAY / SECONDS_PER_DAY, max_days, _POINT_COUNT)
    seconds = np.tile(curves.last_time + days * SECONDS_PER_DAY, len(ids))
    probabilities = curves.predict_at(np.arange(len(ids)).repeat(len(days)), seconds)
    ax = get_or_create_axes(ax, size=(9, 4.5))
    lines = ax.plot(days, probabilities.reshape(len(ids), -1).T)
    is_marked = (due_days > 0) & (due_days <= max_days)
    colors = [line.get_color() for line, marked in zip(lines, is_marked, strict=True) if marked]
    ax.scatter(due_days[is_marked], np.full(len(colors), retention), color=colors, zorder=3)
    handles = [ax.axhline(retention, color=GRAY, linestyle="--", linewidth=1, zorder=1)]
    labels = [f"retention {100 * retention:g}%"]
    if len(ids) <= _MAX_LEGEND_QUESTIONS:
        handles += lines
        labels += map(_format_due_label, ids, due_days, curves.convert_to_timestamps(delays))
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set_xscale("log")
    ax.set_xticks([*_TICK_DAYS.values()], [*_TICK_DAYS], fontsize=8)
    ax.set_xticks([], minor=True)
    owner = f" of {format_label(learner.student)}" if learner.student else ""
    ax.set(xlim=days[[0, -1]], ylim=(0, 1), title=f"Forgetting curves{owner}")
    ax.set(xlabel="time since the last answer", ylabel="predicted chance right")
    return ax


def _format_due_label(question: str, days: float, due: np.datetime64 | float) -> str:
    if np.isnan(days):
        status = "not due in 10 years"
    elif not days:
        status = "under the retention"
    elif isinstance(due, np.datetime64):
        status = f"due {pd.Timestamp(due):{'%Y-%m-%d %H:%M' if days < 2 else '%Y-%m-%d'}}"
    else:
        status = f"due after {days:,.{2 if days < 10 else 0}f} days"
    return f"{format_label(question)}: {status}"
