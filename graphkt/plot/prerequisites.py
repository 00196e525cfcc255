"""The map of a course: its skills, with an arrow from each prerequisite to its dependents."""

import textwrap
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from graphkt.arguments import Count, checked, format_suggestion
from graphkt.data.ids import Id, as_ids
from graphkt.errors import DataError
from graphkt.plot.axes import get_or_create_axes
from graphkt.plot.figures import BLUE, GRAY
from graphkt.plot.layered_layout import Layout, compute_layout
from graphkt.utils.logging import format_count

_CYCLE_COLOR = "#c53030"
_LINE_LENGTH = 16  # in characters
_MAX_LINE_COUNT = 3
# Lengths are in points, which are also the data coordinates.
_FONT_SIZE = 9
_LINE_HEIGHT = 11
_PADDING = 5
_LAYER_GAP = 40
_ROW_GAP = 10
_MARGINS = np.array([20, 75])  # of a new figure, for the title and the legend
_MIN_SIZE = np.array([380, 60])
_MAX_LENGTH = 72 * 100


@checked
def course_map(
    table: pd.DataFrame,
    skills: Id | Iterable[Id] = None,
    depth: Count = 2,
    max_skills: Count | None = 30,
    names: Mapping[Any, str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A map of a course: skills in layers, with arrows from prerequisites to their dependents.

    An arrow's width and shade show its stability. The least stable edge of a cycle points
    backwards, and is dashed and red; so is the outline of a skill that requires itself.

    Args:
        table: The columns `prerequisite` and `skill`, and optionally `stability`, from 0 to 1.
        skills: Draw only these, highlighted, with their prerequisites and dependents.
        depth: How many edges to follow from `skills`, in either direction.
        max_skills: Of more skills, draw those nearest to `skills`, or else to the best connected
            one; the title says so. None draws all.
        names: Labels by skill id, such as `log.catalog.skill_names`.
    """
    graph = _build_graph(table)
    labels = dict(zip(as_ids(names or (), "skill"), map(str, (names or {}).values()), strict=True))
    labels = {skill: labels.get(skill, skill) for skill in graph}
    focus = [] if skills is None else _resolve_skills(skills, labels)
    ranked = _rank_surroundings(graph, focus, depth) if focus else _rank_skills(graph)
    shown = graph.copy()
    shown.remove_nodes_from(set(graph).difference(ranked[:max_skills]))
    title = format_count(len(graph), "skill")
    title = title if len(shown) == len(graph) else f"{len(shown):,} of {title}"
    if len(shown):
        ax = _draw_map(shown, {s: _wrap_label(labels[s]) for s in shown}, focus, ax)
    else:
        ax = get_or_create_axes(ax, size=(4, 1))
    ax.set_title(f"Prerequisite → skill ({title})" if len(shown) else "No prerequisites")
    ax.set_axis_off()
    return ax


def _build_graph(table: pd.DataFrame) -> nx.DiGraph:
    """Return the edges of `table`, with any stability as `weight`: the highest of repeated rows."""
    ends = []
    for name in ("prerequisite", "skill"):
        if name not in table:
            hint = format_suggestion(name, map(str, table.columns))
            raise DataError(f"table has no column {name!r}{hint}")
        ends.append(as_ids(table[name], name))
        if "" in ends[-1]:
            raise DataError(f"table has no {name} in row {table.index[ends[-1].index('')]}")
    if "stability" not in table:
        return nx.DiGraph(zip(*ends, strict=True))
    stability = pd.to_numeric(table["stability"], errors="coerce").to_numpy(float, na_value=np.nan)
    if len(invalid := table["stability"][~((stability >= 0) & (stability <= 1))]):
        raise DataError(
            f"stability must be a number from 0 to 1, got {invalid.tolist()[0]!r} in row "
            f"{invalid.index[0]} of table"
        )
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(sorted(zip(*ends, stability, strict=True), key=lambda e: e[2]))
    return graph


def _resolve_skills(skills: Id | Iterable[Id], labels: Mapping[str, str]) -> list[str]:
    """Return the ids of `skills`, which are ids or labels."""
    ids = {label: skill for skill, label in labels.items()} | {skill: skill for skill in labels}
    if not (requested := as_ids(skills, "skill")):
        raise DataError("skills is empty")
    for skill in requested:
        if skill not in ids:
            raise DataError(f"table has no skill {skill!r}{format_suggestion(skill, ids)}")
    return list(dict.fromkeys(ids[skill] for skill in requested))


def _rank_surroundings(graph: nx.DiGraph, focus: list[str], depth: int) -> list[str]:
    """Return `focus`, and its ancestors and descendants within `depth` edges, the nearest first."""
    distances = [
        nx.multi_source_dijkstra_path_length(directed, focus, depth, weight=lambda *_: 1)
        for directed in (graph.reverse(copy=False), graph)
    ]
    pairs = sorted(
        (pair for by_skill in distances for pair in by_skill.items()), key=lambda p: p[1]
    )
    return list(dict.fromkeys(skill for skill, _ in pairs))


def _rank_skills(graph: nx.DiGraph) -> list[str]:
    """Return all skills, breadth first from the best connected skill of each component."""
    undirected = graph.to_undirected()
    ranked: dict[str, int] = {}
    for skill, _ in sorted(graph.degree(weight="weight"), key=lambda pair: -pair[1]):
        if skill not in ranked:
            ranked |= nx.single_source_shortest_path_length(undirected, skill)
    return list(ranked)


def _wrap_label(label: str) -> list[str]:
    text = " ".join(label.split())
    if len(text) > (max_length := _LINE_LENGTH * _MAX_LINE_COUNT):
        text = text[: max_length - 1] + "…"
    # `textwrap` breaks only at spaces and hyphens, so an underscore gets a temporary separator.
    lines = textwrap.wrap(text.replace("_", "_\t"), _LINE_LENGTH + 2, expand_tabs=False,
                          replace_whitespace=False)  # fmt: skip
    return [line.replace("\t", "") for line in lines] or [""]


def _measure_width(lines: list[str]) -> float:
    font = FontProperties(size=_FONT_SIZE)
    return max(text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines)


def _draw_map(
    graph: nx.DiGraph, labels: Mapping[str, list[str]], focus: list[str], ax: Axes | None
) -> Axes:
    layout = compute_layout(graph)
    widths = np.zeros(max(layer for layer, _ in layout.positions.values()) + 1)
    for skill, (layer, _) in layout.positions.items():
        widths[layer] = max(widths[layer], 1.05 * _measure_width(labels[skill]) + 2 * _PADDING)
    lefts = np.cumsum(widths + _LAYER_GAP) - widths - _LAYER_GAP
    height = max(map(len, labels.values())) * _LINE_HEIGHT + 2 * _PADDING
    pitch = height + _ROW_GAP
    points = [*layout.positions.values(), *(p for route in layout.routes.values() for p in route)]
    extent = np.array([lefts[-1] + widths[-1], max(y for _, y in points) * pitch])
    size = np.maximum(extent + np.array([2 * _PADDING, pitch]), _MIN_SIZE)
    if ax is None:
        available = size * min(1, _MAX_LENGTH / size.max())
        ax = get_or_create_axes(None, size=tuple((available + _MARGINS) / 72))
    else:
        available = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    scale = min(1, *(available / size))
    low, high = (extent - size) / 2, (extent + size) / 2
    ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    for skill, (layer, y) in layout.positions.items():
        corner = lefts[layer], y * pitch - height / 2
        box = Rectangle(corner, widths[layer], height, linewidth=0.8 * scale, zorder=2)
        box.set(facecolor="#fdebb3" if skill in focus else "#f1f5fa", edgecolor=GRAY)
        if graph.has_edge(skill, skill):
            box.set(edgecolor=_CYCLE_COLOR, linestyle="--")
        ax.add_artist(box)
        x = lefts[layer] + widths[layer] / 2
        text = ax.text(x, y * pitch, "\n".join(labels[skill]), parse_math=False, usetex=False)
        text.set(fontsize=max(_FONT_SIZE * scale, 1), ha="center", va="center", in_layout=False)
    _draw_edges(ax, graph, layout, np.column_stack([lefts, lefts + widths]), pitch, scale)
    return ax


def _draw_edges(
    ax: Axes, graph: nx.DiGraph, layout: Layout, bounds: np.ndarray, pitch: float, scale: float
) -> None:
    """Draw the arrows and their legend. `bounds` has the left and right x of each layer."""
    has_cycle = nx.number_of_selfloops(graph) > 0
    for edge, route in layout.routes.items():
        style = _get_edge_style(graph.edges[edge].get("weight"), scale)
        direction = 1 if route[0] < route[-1] else -1
        points = np.array([(x, y * pitch) for i, y in route for x in bounds[i, ::direction]])[1:-1]
        if direction < 0:
            style |= {"color": _CYCLE_COLOR, "linestyle": "--"}
            points[:, 1] += _PADDING  # clear of an edge in the opposite direction
            has_cycle = True
        arrow = FancyArrowPatch(path=_build_curve(points), arrowstyle="-|>", gid=" → ".join(edge))
        ax.add_artist(arrow).set(mutation_scale=10 * scale, in_layout=False, **style)
    handles = []
    if weights := list(nx.get_edge_attributes(graph, "weight").values()):
        for value in np.unique(np.linspace(min(weights), max(weights), 3).round(2)):
            handles.append(Line2D([], [], label=f"stability {value:g}", **_get_edge_style(value)))
    if has_cycle:
        handles.append(Line2D([], [], color=_CYCLE_COLOR, linestyle="--", label="closes a cycle"))
    if handles:
        position: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 4}
        ax.legend(handles=handles, frameon=False, fontsize=8, columnspacing=1, **position)


def _get_edge_style(stability: float | None, scale: float = 1) -> dict[str, Any]:
    if stability is None:
        return {"color": BLUE, "linewidth": scale}
    color = colormaps["Blues"](0.35 + 0.6 * stability**2)
    return {
        "color": color,
        "linewidth": (0.5 + 1.7 * stability**2) * scale,
        "zorder": 1 + stability,
    }


def _build_curve(points: np.ndarray) -> Path:
    """Return a path through `points` that is horizontal at each, and ends in a straight line."""
    end = points[-1]
    shaft_start = end - (np.sign(end[0] - points[0, 0]) * _LAYER_GAP / 4, 0)
    vertices = [points[0]]
    for (x0, y0), (x1, y1) in pairwise([*points[:-1], shaft_start]):
        vertices += [((x0 + x1) / 2, y0), ((x0 + x1) / 2, y1), (x1, y1)]
    codes = [Path.MOVETO, *[Path.CURVE4] * (len(vertices) - 1), Path.LINETO]
    return Path(np.array([*vertices, end]), codes)
