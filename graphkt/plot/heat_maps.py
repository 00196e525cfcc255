"""Heat maps of skills over one student's history."""

from collections.abc import Iterable
from itertools import chain
from typing import Annotated

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from graphkt.arguments import Count, Range, checked
from graphkt.base.predictor import PinnedFit
from graphkt.data.ids import Id, parse_id
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.model import Model
from graphkt.online.prefixes import predict_after_prefixes, select_labelled_rows
from graphkt.plot.axes import format_label, get_or_create_axes
from graphkt.tutoring.mastery import find_skill_indices
from graphkt.utils import ragged

PointCount = Annotated[int, Range(at_least=2)]
_DEFAULT_SKILL_COUNT = 15
_COLORMAP = "RdYlBu"


@checked
def predictions(
    model: Model,
    log: Log,
    student: Id = None,
    skills: Id | Iterable[Id] = None,
    points: PointCount = 101,
    max_questions: Count | None = 50,
    ax: Axes | None = None,
) -> Axes:
    """The model's own predictions by skill over one student's history, as a heat map.

    A cell is the mean of `learner.predict` over the skill's questions, after that many answers and
    without further time passing. Marks show each answer's skills, and whether it was right.

    Args:
        student: Needed if the log has several.
        skills: By default, the student's 15 most practised.
        points: The number of positions in the history at which the model predicts, at most.
        max_questions: Of a skill with more questions, the mean is over this many, evenly spaced in
            the model's catalog. None takes all.
    """
    history, skill_ids, positions = _select_cells(model, log, student, skills, points)
    fit = PinnedFit(model)
    catalog = fit.model.catalog_
    skill_indices = find_skill_indices(catalog, skill_ids)
    tags = catalog.build_tag_matrix(with_null_skill=True).tocsc()[:, skill_indices]
    groups = np.split(tags.indices, tags.indptr[1:-1])
    is_sampled = max_questions is not None and max(map(len, groups)) > max_questions
    for index, group in enumerate(groups):
        if max_questions is not None and len(group) > max_questions:
            groups[index] = group[np.arange(max_questions) * len(group) // max_questions]
    if not len(questions := np.unique(np.concatenate(groups))):
        raise DataError(
            f"the model has no question of the skills {skill_ids}: register some with "
            "model.add_questions(table), or fit it"
        )
    probabilities = predict_after_prefixes(fit, history, positions, questions)
    values = np.full((len(groups), len(positions)), np.nan)
    for row, group in zip(values, groups, strict=True):
        if len(group):
            row[:] = probabilities[:, questions.searchsorted(group)].mean(axis=1)
    scope = f"up to {max_questions:,} of each skill's" if is_sampled else "each skill's"
    title = (
        f"{type(model).__name__}'s predictions for {format_label(history.students.names[0])}\n"
        f"mean over {scope} questions"
    )
    ax = _draw_heat_map(model, skill_ids, positions, values, "predicted chance right", ax)
    ax.set_title(title)
    offsets, answered = fit.questions.index_questions(history.catalog).gather_skills(
        history.question
    )
    rows, tag_indices = np.nonzero(skill_indices[:, None] == answered)
    answers = ragged.compute_list_indices(offsets)[tag_indices]
    _mark_answers(ax, answers + 1, rows, history.correct[answers], len(history))
    return ax


def _mark_answers(
    ax: Axes, x: np.ndarray, y: np.ndarray, correct: np.ndarray, answer_count: int
) -> None:
    size = float(np.clip(450 / max(answer_count, 1), 4, 6.5))
    for label, value, marker, face in (("right", 1, "o", "white"), ("wrong", 0, "X", "black")):
        (line,) = ax.plot(x[correct == value], y[correct == value], marker, label=f"{label} answer")
        line.set(markersize=size + 1 - value, markeredgewidth=size / 10, markerfacecolor=face)
        line.set(markeredgecolor="black" if value else "white")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize=8, borderpad=0,
              markerscale=6.5 / size)  # fmt: skip


@checked
def mastery(
    model: Model,
    log: Log,
    student: Id = None,
    skills: Id | Iterable[Id] = None,
    points: PointCount = 60,
    ax: Axes | None = None,
) -> Axes:
    """One student's `learner.mastery()` over time, as a heat map.

    Mastery comes from a separate IRT model of the training answers, so models that were fitted on
    the same log differ only in how it fades. For a model's own knowledge state, use `predictions`.

    Args:
        student: Needed if the log has several.
        skills: By default, the student's 15 most practised.
        points: The number of positions in the history at which mastery is computed.
    """
    history, skill_ids, positions = _select_cells(model, log, student, skills, points)
    student = history.students.names[0]
    later = (model.learner(history=history.head(position)) for position in positions[1:])
    learners = chain([model.learner(student)], later)
    values = np.column_stack([learner.mastery()[skill_ids] for learner in learners])
    ax = _draw_heat_map(model, skill_ids, positions, values, "chance of a right answer", ax)
    ax.set_title(
        f"Mastery of {format_label(student)}\n"
        f"from the separate mastery model, not {type(model).__name__}'s own predictions"
    )
    return ax


def _select_cells(
    model: Model, log: Log, student: Id, skills: Id | Iterable[Id], point_count: int
) -> tuple[Log, list[str], np.ndarray]:
    """Return the student's history, the skill of each row, and the answer count of each column."""
    if student is None and log.num_students > 1:
        raise DataError(f"the log holds {log.num_students:,} students: say which with student=")
    student_id = log.students.names[0] if student is None else parse_id(student, "student")
    history = select_labelled_rows(log, student_id)
    positions = np.unique(np.linspace(0, len(history), point_count).round().astype(int))
    if skills is not None:
        return history, model._resolve_skill_ids(skills), positions
    return history, _select_top_skills(model, history), positions


def _select_top_skills(model: Model, log: Log) -> list[str]:
    """Return the model's skills with the most answers in `log`; or its first, if none has any."""
    skill_ids, fit = model._skill_index, PinnedFit(model)
    _, answered = fit.questions.index_questions(log.catalog).gather_skills(log.question)
    indices = find_skill_indices(fit.model.catalog_)
    counts = pd.Series(np.bincount(answered, minlength=indices.max() + 1)[indices], skill_ids)
    top_skills = counts[counts > 0].nlargest(_DEFAULT_SKILL_COUNT).index
    return list(top_skills if counts.any() else skill_ids[:_DEFAULT_SKILL_COUNT])


def _draw_heat_map(
    model: Model,
    skill_ids: list[str],
    positions: np.ndarray,
    values: np.ndarray,
    label: str,
    ax: Axes | None,
) -> Axes:
    """Draw `values`. A column covers the answers since the previous one of `positions`."""
    ax = get_or_create_axes(ax, size=(9, 1.8 + 0.3 * len(skill_ids)))
    x, y = np.append(-1, positions) + 0.5, np.arange(len(skill_ids) + 1) - 0.5
    mesh = ax.pcolormesh(x, y, values, cmap=_COLORMAP, vmin=0, vmax=1)
    names = model.catalog_.skill_names
    ax.set_yticks(y[1:] - 0.5, [format_label(names.get(skill, skill)) for skill in skill_ids])
    ax.set(xlim=x[[0, -1]], ylim=y[[-1, 0]], xlabel="answers so far")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.figure.colorbar(mesh, ax=ax, label=label)
    return ax
