"""AUC against the time of a fit, with a panel for each log and in it a row for each model."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import NullFormatter

from graphkt.leaderboard.fits import SCORED
from graphkt.plot.figures import BLUE, GRAY

_PANELS_PER_ROW = 2
_PANEL_WIDTH = 6.5  # in inches, as are the next two
_ROW_HEIGHT = 0.17
_MARGINS_HEIGHT = 1.2
_AUC_TO_TIME_WIDTH = (2, 3)
_FONT_SIZE = 8
_DOT_AREA = 20
_AUC_TICKS = 4
_TIME_MARGIN = 1.3  # a factor, so that no dot sits on an edge
_STRIPE_COLOR = "0.95"
_CAPTION = "Models are sorted by AUC. Blue: no model is both better and faster."


def plot_auc_against_time(table: pd.DataFrame) -> Figure:
    """Plot the scored cells of `table`. Each model has a row, so that no labels overlap."""
    logs = table[table.status == SCORED].groupby("log", sort=False)
    panel_count = max(logs.ngroups, 1)
    column_count = min(panel_count, _PANELS_PER_ROW)
    row_count = math.ceil(panel_count / column_count)
    height = _MARGINS_HEIGHT + _ROW_HEIGHT * max(logs.size(), default=0)
    figure = Figure((_PANEL_WIDTH * column_count, height * row_count), layout="constrained")
    figure.supxlabel(_CAPTION, fontsize=_FONT_SIZE)
    grid = figure.add_gridspec(row_count, column_count)
    for index, (log, cells) in enumerate(logs):
        panel = figure.add_subfigure(grid[index])
        panel.suptitle(log, parse_math=False)
        _draw_panel(panel, cells.sort_values(["auc", "seconds"], ascending=[False, True]))
    return figure


def _draw_panel(panel: SubFigure, cells: pd.DataFrame) -> None:
    auc_axes, time_axes = panel.subplots(1, 2, width_ratios=_AUC_TO_TIME_WIDTH)
    rows = np.arange(len(cells))
    is_pareto_optimal = (cells.seconds <= cells.seconds.cummin()).to_numpy()
    colors = np.where(is_pareto_optimal, BLUE, GRAY)
    for axes, values, name, row_labels in (
        (auc_axes, cells.auc, "AUC", cells.model),
        (time_axes, cells.seconds, "seconds a fit", [f"{auc:.4f}" for auc in cells.auc]),
    ):
        _draw_stripes(axes, len(cells))
        axes.scatter(values, rows, s=_DOT_AREA, c=colors, zorder=3)
        axes.set_xlabel(name, fontsize=_FONT_SIZE)
        axes.set_yticks(rows, row_labels, parse_math=False)
        for label, is_optimal in zip(axes.get_yticklabels(), is_pareto_optimal, strict=True):
            label.set_color(BLUE if is_optimal else "black")
    auc_axes.margins(x=0.1)
    auc_axes.locator_params(axis="x", nbins=_AUC_TICKS)
    _set_time_scale(time_axes, cells.seconds)
    time_axes.plot(cells.seconds[is_pareto_optimal], rows[is_pareto_optimal], color=BLUE, lw=1)


def _draw_stripes(axes: Axes, row_count: int) -> None:
    for row in range(0, row_count, 2):
        axes.axhspan(row - 0.5, row + 0.5, color=_STRIPE_COLOR, linewidth=0, zorder=0)
    axes.set_ylim(row_count - 0.5, -0.5)
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.tick_params(labelsize=_FONT_SIZE, left=False)
    axes.grid(axis="x", color=GRAY, linewidth=0.3)


def _set_time_scale(axes: Axes, seconds: pd.Series) -> None:
    """Span whole powers of ten around `seconds`, so that at least two ticks are labeled."""
    low = math.floor(math.log10(seconds.min() / _TIME_MARGIN))
    high = math.ceil(math.log10(seconds.max() * _TIME_MARGIN))
    axes.set(xscale="log", xlim=(10.0**low, 10.0**high))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
