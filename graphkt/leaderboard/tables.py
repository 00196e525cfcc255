"""The leaderboard as Markdown and LaTeX, in which a log's name or an error stays plain text."""

import json
import re
from collections.abc import Iterator

import pandas as pd

from graphkt.evaluation.comparison import format_baseline_cells, format_gap, mark_auc
from graphkt.evaluation.significance import describe_significance_marks
from graphkt.export import Bold, format_latex_table
from graphkt.leaderboard.cells import format_seconds
from graphkt.leaderboard.fits import SCORED, Budget
from graphkt.leaderboard.results import NOT_RUN
from graphkt.utils.logging import format_count

Grid = list[list[str]]  # the first row holds the headings
_ONE_FOLD_MARK = "*"
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def to_markdown(table: pd.DataFrame, budget: Budget, baseline: str | None, figure: str) -> str:
    overview = format_overview(table, budget, baseline)
    parts = ["# Leaderboard", overview, f"![AUC against time]({figure})"]
    for log, rows in table[table.status != NOT_RUN].groupby("log", sort=False):
        grid = _build_detail_grid(rows, baseline)
        parts += [f"## {_escape_markdown(log)}", _format_markdown_grid(grid)]
    return "\n\n".join(parts) + "\n"


def format_overview(table: pd.DataFrame, budget: Budget, baseline: str | None) -> str:
    """Return the AUC table and its notes as Markdown."""
    notes = (f"- {_escape_markdown(note)}" for note in _iter_notes(table, budget, baseline))
    return "\n".join([_format_markdown_grid(_build_auc_grid(table)), "", *notes])


def to_latex(table: pd.DataFrame, budget: Budget, baseline: str | None) -> str:
    """Return the AUC table as a `table` environment that needs no package."""
    caption = " ".join(_iter_notes(table, budget, baseline))
    return format_latex_table(_build_auc_grid(table), caption)


def _build_auc_grid(table: pd.DataFrame) -> Grid:
    """Return the AUCs as models by logs, sorted by the mean gap to each log's best model."""
    logs = list(table.log.unique())
    behind = table.groupby("model", sort=False).behind.mean()
    cells = {(row.model, row.log): _format_auc(row) for _, row in table.iterrows()}
    models = behind.sort_values(ascending=False, kind="stable").index
    return [["model", *logs], *([model, *(cells[model, log] for log in logs)] for model in models)]


def _format_auc(row: pd.Series) -> str:
    if row.status != SCORED:
        return str(row.status)
    std_text = _ONE_FOLD_MARK if row.folds == 1 else f" ± {row.auc_std:.4f}"
    return mark_auc(f"{row.auc:.4f}{std_text}", row)


def _build_detail_grid(rows: pd.DataFrame, baseline: str | None) -> Grid:
    headings = "model|AUC|behind the best [95%]|folds|training answers|s a fit|settings found"
    grid = [headings.split("|")]
    for _, row in rows.sort_values("auc", ascending=False, kind="stable").iterrows():
        if row.status == SCORED:
            gap = format_gap(row) if row.behind else "best"
            cost = [str(row.folds), f"{row.train_answers:,}", format_seconds(row.seconds)]
            settings = "defaults" if row.settings == "{}" else row.settings
            cells = [row.model, _format_auc(row), gap, *cost, settings]
        else:
            cells = [row.model, row.status, "", "", "", "", row.error]
        if baseline is not None:
            baseline_cells = format_baseline_cells(row, baseline, row.model == baseline)
            grid[0] = [*headings.split("|"), *baseline_cells]
            cells += baseline_cells.values()
        grid.append(cells)
    return grid


def _iter_notes(table: pd.DataFrame, budget: Budget, baseline: str | None) -> Iterator[str]:
    scored = table[table.status == SCORED]
    fold_counts = scored.folds[scored.folds > 1]
    std_text = ": the mean ± the standard deviation over folds" if len(fold_counts) else ""
    yield f"AUC on the test students{std_text}."
    yield "Bold: the best on each log."
    if baseline is not None:
        yield describe_significance_marks(baseline, "the comparisons on each log")
        untested_logs = scored.log[scored.gap.isna()].unique()
        if len(untested_logs):
            yield f"No test on {', '.join(untested_logs)}, where {baseline} has no score."
    if (scored.folds == 1).any():
        yield f"A cell with {_ONE_FOLD_MARK} has one fold."
    if len(fold_counts):
        yield f"Cells with ± have {' or '.join(map(str, sorted(set(fold_counts))))} folds."
    for protocol in scored.protocol.unique():
        yield f"Protocol: {protocol}."
    if budget.trials == 1:
        yield "Default settings, with no search."
    else:
        yield (
            f"Settings: the best of {format_count(budget.trials, 'trial')} on the first fold's "
            f"validation students, of which the first has the defaults. Seed {budget.seed}."
        )
        if len(unsearched_models := scored.model[scored.trials == 1].unique()):
            yield f"No search space, so only the given settings: {', '.join(unsearched_models)}."
        for row in scored.itertuples():
            if errors := [t["error"] for t in json.loads(row.trial_scores) if "error" in t]:
                count = format_count(len(errors), "trial")
                yield f"{row.model} on {row.log}: {count} failed, the first with: {errors[0]}"
    if budget.fixed:
        fixed = ", ".join(f"{name}={value}" for name, value in budget.fixed.items())
        yield f"Fixed for every model that has them: {fixed}."
    for part, limit in (("training", budget.max_train), ("test", budget.max_test)):
        if limit is not None:
            yield f"Larger logs are cut to random {part} students with about {limit:,} answers."
    for machine in scored.machine.unique():
        yield f"Machine: {machine}."


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(lambda match: f"\\{match[0]}", " ".join(text.split()))


def _format_markdown_cell(text: str) -> str:
    return f"**{_escape_markdown(text)}**" if isinstance(text, Bold) else _escape_markdown(text)


def _format_markdown_grid(grid: Grid) -> str:
    headings, *rows = [f"| {' | '.join(map(_format_markdown_cell, row))} |" for row in grid]
    return "\n".join([headings, "|---" * len(grid[0]) + "|", *rows])
