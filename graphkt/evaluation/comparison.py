"""The table that `compare` returns, and its output formats."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphkt import export, storage
from graphkt.arguments import checked, require_known
from graphkt.evaluation.result import LEAK_LABELS, format_leak_flags
from graphkt.evaluation.run_cache import RunRecord
from graphkt.evaluation.significance import (
    compute_baseline_gaps,
    describe_significance_marks,
    format_significance_mark,
)
from graphkt.log import Log
from graphkt.storage.atomic_write import CSV_SUFFIXES, check_suffix
from graphkt.utils.logging import format_count

METRICS = ["auc", "accuracy", "log_loss", "rmse", "calibration_error"]
COMPARISON_SUFFIXES = (*CSV_SUFFIXES, ".json", ".tex")
_MIN_PRINTED_P_VALUE = 1e-4


class RunPredictions(NamedTuple):
    test: Log
    scored: np.ndarray  # a mask of the rows of `test`
    probabilities: dict[str, np.ndarray]  # of those rows, by model


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`: a `table` of the models, best first, and `runs`, a row for each fit.

    `behind` is a model's mean AUC less the best one's. `behind_low` and `behind_high` bound it
    at 95%, by a paired bootstrap over students. `seconds` is the mean time of a fit. `leaked`,
    `unverified` and `hindsight` mark scores that may be too high; see `Result`. `protocol` says
    how they were made.

    With a `baseline`, `gap` is a model's mean AUC less the baseline's, and `gap_low` and `gap_high`
    bound it at 95%. `p_value` is from a two-sided paired test over students, and `p_holm` is
    corrected for the number of comparisons. None of them covers the variation between fits.
    """

    table: pd.DataFrame
    runs: pd.DataFrame
    baseline: str | None = None
    _predictions: Sequence[RunPredictions] = ()

    def __repr__(self) -> str:
        table = pd.DataFrame.from_dict(dict(self._iter_formatted_rows()), orient="index")
        return f"{table.to_string()}\nprotocol: {self._describe_protocol()}"

    def _iter_formatted_rows(self, is_latex: bool = False) -> Iterator[tuple[str, dict[str, str]]]:
        for name, row in self.table.iterrows():
            std_text = "" if np.isnan(row.auc_std) else f" ± {row.auc_std:.4f}"
            if self.baseline is None:
                is_best = name == self.table.index[0]
                gap_cells = {"behind the best [95%]": "best" if is_best else format_gap(row)}
            else:
                gap_cells = format_baseline_cells(row, self.baseline, name == self.baseline)
            auc_text = f"{row.auc:.4f}{std_text}"
            yield (
                name,
                {
                    "AUC": mark_auc(auc_text, row)
                    if is_latex
                    else auc_text + format_leak_flags(row.to_dict()),
                    **gap_cells,
                    "log loss": f"{row.log_loss:.4f}",
                    "calibration": f"{row.calibration_error:.4f}",
                    "s a fit": f"{row.seconds:.1f}",
                },
            )

    def _describe_protocol(self) -> str:
        best = self.table.iloc[0]
        return f"{best.protocol}; {format_count(best.runs, 'run')}"

    @checked
    def get_predictions(self, model: str) -> pd.DataFrame:
        """Return the `run`, `student`, `question`, `correct` and `probability` of each answer that
        was scored for the `model` of this name. Every model has the same rows, in the same order.
        """
        require_known("the comparison", "model", [model], list(self.table.index))
        frames = {}
        for run, (test, scored, probabilities) in enumerate(self._predictions):
            answers = test.to_frame(["student", "question", "correct"])[scored[test.is_target]]
            frames[run] = answers.assign(probability=probabilities[model])
        return pd.concat(frames, names=["run"]).reset_index(0).reset_index(drop=True)

    def to_latex(self) -> str:
        """The printed table, as a LaTeX `table` environment that needs no package.

        The best AUC is bold, and an arrow marks a significant gap to the `baseline`.
        """
        rows = dict(self._iter_formatted_rows(is_latex=True))
        header = ["model", *next(iter(rows.values()))]
        grid = [header, *([name, *cells.values()] for name, cells in rows.items())]
        caption = [f"Protocol: {self._describe_protocol()}."]
        if self.table.auc_std.notna().any():
            caption.append("AUC: the mean ± the standard deviation over runs.")
        caption.append("Bold: the best AUC.")
        if self.baseline is not None:
            family = format_count(int(self.table.p_value.count()), "comparison")
            caption.append(describe_significance_marks(self.baseline, family))
        return export.format_latex_table(grid, " ".join(caption))

    def to_json(self) -> str:
        """JSON text with `table` and `runs`, each as a list of rows."""
        tables = {"table": self.table.reset_index(), "runs": self.runs}
        rows = {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}
        return json.dumps(rows, indent=2)

    @checked
    def save(self, path: storage.PathLike) -> None:
        """Write the format that the suffix of `path` names; any other raises `SettingError`.

        `.csv`, also compressed as in `.csv.gz`, or no suffix: the table. `.json`: the table and
        the runs. `.tex`: `to_latex()`.
        """
        suffix = check_suffix(path, COMPARISON_SUFFIXES)
        if suffix == ".json":
            export.write_text(path, self.to_json())
        elif suffix == ".tex":
            export.write_text(path, self.to_latex())
        else:
            export.to_csv(self.table, path)


def format_gap(row: pd.Series, column: str = "behind") -> str:
    """Return the gap in `column` of a table's `row`, with its interval."""
    return f"{row[column]:+.4f} [{row[f'{column}_low']:+.4f}, {row[f'{column}_high']:+.4f}]"


def format_baseline_cells(row: pd.Series, baseline: str, is_baseline: bool) -> dict[str, str]:
    """Return, by heading, the gap of a table's `row` to `baseline` and its corrected p-value."""
    gap_text = "" if pd.isna(row.gap) else format_gap(row, "gap")
    p_text = "" if pd.isna(row.p_holm) else f"{row.p_holm:.4f}"
    return {
        f"gap to {baseline} [95%]": "baseline" if is_baseline else gap_text,
        "p (Holm)": f"< {_MIN_PRINTED_P_VALUE}" if row.p_holm < _MIN_PRINTED_P_VALUE else p_text,
    }


def mark_auc(text: str, row: pd.Series) -> str:
    """Return the AUC `text` of a table's `row` with its marks of significance and of leaks, and as
    `Bold` if it is the best."""
    text += format_significance_mark(row) + format_leak_flags(row.to_dict())
    return export.Bold(text) if row.behind == 0 else text


def summarize_runs(
    records: Iterable[RunRecord], baseline: str | None, student_count: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the `table` and the `runs` of a `Comparison`.

    Args:
        records: Each has the name of its "model", and in "resampled" its bootstrap AUCs.
        student_count: The number of students with a scored answer in any run.
    """
    runs = pd.DataFrame(records)
    resampled = runs.pop("resampled")
    by_model = runs.groupby("model", sort=False)
    table = by_model[[*METRICS, "seconds"]].mean().join(by_model[list(LEAK_LABELS)].any())
    table = table.assign(runs=by_model.size(), protocol=by_model["protocol"].first())
    table.insert(1, "auc_std", by_model["auc"].std())
    table = table.sort_values("auc", ascending=False, kind="stable")
    aucs = np.array([np.mean([*resampled[runs.model == name]], axis=0) for name in table.index])
    with warnings.catch_warnings(action="ignore"):  # a resample of few students may hold one class
        low, high = np.nanpercentile(aucs - aucs[0], [2.5, 97.5], axis=1)
    table.insert(2, "behind", table["auc"] - table["auc"].max())
    table.insert(3, "behind_low", low)
    table.insert(4, "behind_high", high)
    if baseline is not None:
        resampled_aucs = pd.DataFrame(aucs, table.index)
        table = table.join(
            compute_baseline_gaps(table["auc"], resampled_aucs, baseline, student_count)
        )
    return table, runs
