"""`write_report`, and the filters of its templates."""

import math
from datetime import date

import jinja2
import numpy as np
import pandas as pd

from graphkt import export
from graphkt.arguments import Probability, checked
from graphkt.data.answers import MIN_EPOCH_SECONDS
from graphkt.errors import Hint, Option, SettingError
from graphkt.log import Log
from graphkt.model import Model
from graphkt.plot.report.analysis import analyze_model
from graphkt.plot.report.overview import MIN_ANSWERS_FOR_HELP, Overview, Status
from graphkt.plot.report.questions import select_review_questions
from graphkt.reading.values.timestamps import parse_timestamp
from graphkt.storage import PathLike
from graphkt.storage.atomic_write import check_suffix
from graphkt.tutoring.mastery import THRESHOLD
from graphkt.utils.logging import format_count

_MAX_NAME_LENGTH = 60


@checked
def write_report(
    model: Model,
    log: Log,
    path: PathLike,
    *,
    timestamp: str | float | date | np.datetime64 | None = None,
    threshold: Probability = THRESHOLD,
    help_below: Probability = 0.6,
) -> None:
    """Write one HTML page that needs no other file.

    It opens with who needs help, with what, and which questions to check. Then come each student
    and each skill, and last the model's accuracy beside simple baselines. In-sample figures are
    marked.

    Args:
        timestamp: Give mastery as of this time. By default, after each student's last answer.
        threshold: The mastery from which a skill counts as mastered.
        help_below: The mastery below which a student needs help with a skill.
    """
    check_suffix(path, (".html", ".htm"))
    if help_below > threshold:
        raise SettingError(
            f"a student cannot need help below {help_below:.0%} and have mastered a skill from "
            f"{threshold:.0%}.",
            Hint("Give a lower {}.", Option("help_below")),
        )
    analysis = analyze_model(model, log)
    skills = model._take_snapshot()._build_skill_table(
        log, None, timestamp, threshold, practised_only=True
    )
    names = log.catalog.skill_names | model.catalog_.skill_names
    students = pd.Index(log.students.names)
    template = _create_environment().get_template("page.html")
    page = template.render(
        log=log,
        had_answers=model.counts_.any(),
        as_of=None if timestamp is None else _format_timestamp(parse_timestamp(timestamp)),
        threshold=threshold,
        help_below=help_below,
        overview=Overview(skills, students, model._skill_index, names, help_below),
        unknown_skills=int(np.sum(model.catalog_.skills.find(log.catalog.skills) < 0)),
        questions=select_review_questions(log, model.catalog_),
        analysis=analysis,
    )
    export.write_text(path, page)


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("graphkt.plot.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "percent": _to_percent,
        "number": "{:,}".format,
        "pluralize": format_count,
        "format_mentions": _format_mentions,
    }
    environment.globals.update(Status=Status, MIN_ANSWERS_FOR_HELP=MIN_ANSWERS_FOR_HELP)
    return environment


def _to_percent(probability: float) -> int:
    """Round down, so that a `probability` below a threshold is never displayed as equal to it."""
    return math.floor(round(100 * probability, 6))


def _format_mentions(mentions: list[tuple[str, float]]) -> str:
    """Join the names, each with its mastery unless that is NaN. A template loop is too slow."""
    return "; ".join(
        _format_name(name) + ("" if math.isnan(mastery) else f" ({_to_percent(mastery)}%)")
        for name, mastery in mentions
    )


def _format_name(name: str) -> str:
    """Truncate and isolate `name`, so that right-to-left text does not reorder its neighbors.
    Unicode isolates render faster than 100,000 `bdi` elements."""
    if len(name) > _MAX_NAME_LENGTH:
        name = name[:_MAX_NAME_LENGTH] + "…"
    return name if name.isascii() else f"\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}"


def _format_timestamp(seconds: float) -> str:
    if seconds <= MIN_EPOCH_SECONDS:
        return f"time {seconds:,.0f}"
    return f"{pd.Timestamp(seconds, unit='s'):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
