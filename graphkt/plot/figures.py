"""Matplotlib figures of a model or a log."""

from typing import Literal

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from graphkt import metrics
from graphkt.arguments import Count, Natural, checked
from graphkt.base.estimator import Estimator, count_question_answers
from graphkt.errors import DataError
from graphkt.evaluation.evaluator import evaluate_with_predictions
from graphkt.evaluation.result import format_leak_labels
from graphkt.log import Log
from graphkt.model import Model
from graphkt.plot.axes import format_label, get_or_create_axes

BLUE = "#2b6cb0"
GRAY = "#8a94a0"


def _count_skill_answers(log: Log) -> np.ndarray:
    """Return the number of answers in `log` for each skill."""
    return log.catalog.build_tag_matrix().T @ count_question_answers(log)


@checked
def embeddings(
    model: Estimator,
    skills: Count = 10,
    questions: Count = 2000,
    method: Literal["tsne", "pca"] = "tsne",
    seed: Natural = 0,
    ax: Axes | None = None,
) -> Axes:
    """Question embeddings in two dimensions, by "tsne" or "pca", coloured by skill.

    It shows at most `questions` of the answered questions of the `skills` largest skills.
    """
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if not hasattr(model, "embeddings"):
        raise DataError(
            f"this needs a model with embeddings, such as PEBG or DKT, not {type(model).__name__}"
        )
    catalog = model.catalog_
    first_skill = catalog.items.skills[catalog.items.offsets[:-1]]
    answered = model.counts_ > 0
    top_skills = pd.Series(first_skill[answered]).value_counts().index[:skills]
    candidates = np.flatnonzero(answered & np.isin(first_skill, top_skills))
    sampled = np.random.default_rng(seed).permutation(candidates)[:questions]
    if len(sampled) < 3:
        raise DataError(f"there are too few questions to draw: {len(sampled)}, but 3 are needed")
    tsne = TSNE(perplexity=min(30, len(sampled) / 3), max_iter=500, random_state=seed)
    projection = tsne if method == "tsne" else PCA(2, random_state=seed)
    points = projection.fit_transform(model.embeddings().to_numpy()[sampled])
    ax = get_or_create_axes(ax, size=(8, 5.5))
    colors = colormaps["tab10" if skills <= 10 else "tab20"]
    handles = []
    for index, skill in enumerate(top_skills):
        x, y = points[first_skill[sampled] == skill].T
        handles.append(ax.scatter(x, y, s=9, color=colors(index % colors.N), linewidths=0))
    names = ["no skill", *catalog.list_skill_labels()]
    labels = [format_label(names[skill]) for skill in top_skills]
    ax.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, markerscale=2
    )
    ax.set(xticks=[], yticks=[], title=f"{type(model).__name__}: question embeddings")
    return ax


@checked
def calibration(model: Model, log: Log, bins: Count = 10, ax: Axes | None = None) -> Axes:
    """The fraction of right answers against the predicted probability, in bins of equal count."""
    result, probability = evaluate_with_predictions(model, log, allow_seen=True)
    correct = log.correct[log.scored()]
    return draw_calibration(correct, probability, format_leak_labels(result), bins, ax)


def draw_calibration(
    correct: np.ndarray, probability: np.ndarray, mark: str, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw `calibration` from existing predictions. `mark` is appended to the title."""
    curve = metrics.calibration_curve(correct, probability, bins)
    ax = get_or_create_axes(ax, size=(4.5, 4.5))
    ax.plot([0, 1], [0, 1], color=GRAY, linestyle="--", linewidth=1)
    ax.plot(curve.predicted, curve.observed, "o-", color=BLUE)
    title = f"Calibration error {metrics.calibration_error(correct, probability, bins):.3f}{mark}"
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="predicted chance", ylabel="share right", title=title)
    return ax


@checked
def training(model: Estimator, ax: Axes | None = None) -> Axes:
    """The training loss and the validation score, epoch by epoch."""
    history = pd.DataFrame(getattr(model._take_snapshot(), "history_", []))
    if history.empty:
        name = type(model).__name__
        raise DataError(f"this {name} was not trained in epochs, so it has no training curve")
    ax = get_or_create_axes(ax, size=(6, 4))
    lines = ax.plot(history["epoch"], history["loss"], ".-", color=GRAY, label="training loss")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="epoch", ylabel="training loss", title="Training")
    if "score" in history:
        score_ax = ax.twinx()
        name = f"validation {history['metric'][0]}"
        lines += score_ax.plot(history["epoch"], history["score"], ".-", color=BLUE, label=name)
        score_ax.set_ylabel(name)
    ax.legend(
        handles=lines, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False
    )
    return ax


@checked
def skill_graph(log: Log, skills: Count = 30, seed: Natural = 0, ax: Axes | None = None) -> Axes:
    """The most answered skills, sized by their answers and joined where they share questions."""
    if not log.num_skills:
        raise DataError(f"{log.name} has no skills to draw")
    counts = _count_skill_answers(log)
    top_skills = np.argsort(-counts, kind="stable")[:skills]
    tags = log.catalog.build_tag_matrix()[:, top_skills]
    shared = (tags.T @ tags).toarray()
    np.fill_diagonal(shared, 0)
    graph = nx.from_numpy_array(shared)
    # On a circle, related skills sit side by side and no two names can collide.
    communities = nx.community.louvain_communities(graph, seed=seed)
    order = [node for community in communities for node in sorted(community)]
    angles = np.linspace(90, -270, len(order), endpoint=False) - 180 / len(order)  # clockwise
    positions = np.empty((len(order), 2))
    positions[order] = np.column_stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))])
    ax = get_or_create_axes(ax, size=(8, 8))
    for a, b, weight in graph.edges(data="weight"):
        x, y = _compute_arc(positions[a], positions[b]).T
        width = 0.4 + 3 * np.sqrt(weight / float(shared.max()))
        ax.plot(x, y, color=GRAY, alpha=0.6, linewidth=width, zorder=1)
    sizes = 20 + 280 * counts[top_skills[order]] / max(counts.max(), 1)
    x, y = positions[order].T
    ax.scatter(x, y, s=sizes, color=BLUE, zorder=2)
    names = log.catalog.list_skill_labels()
    for node, angle in zip(order, angles, strict=True):
        x, y = 1.1 * positions[node]
        label = format_label(names[top_skills[node]])
        text = ax.text(x, y, label, fontsize=9, va="center", rotation=angle, rotation_mode="anchor")
        if angle < -90:  # on the left, it would be upside down
            text.set(rotation=angle + 180, ha="right")
    ax.set(xlim=(-2.1, 2.1), ylim=(-2.1, 2.1), aspect="equal")
    ax.set_axis_off()
    return ax


def _compute_arc(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return points of a quadratic Bézier curve that bends towards the origin."""
    t = np.linspace(0, 1, 30)[:, None]
    return (1 - t) ** 2 * start + t * (1 - t) * (start + end) / 2 + t**2 * end
