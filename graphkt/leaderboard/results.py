"""Aggregation of the folds' records into one row for each cell."""

import json
from collections.abc import Iterable, Mapping

import pandas as pd

from graphkt.evaluation.comparison import summarize_runs
from graphkt.evaluation.run_cache import RunRecord
from graphkt.evaluation.significance import GAP_COLUMNS
from graphkt.leaderboard.fits import SCORED

NOT_RUN = "not run"
_COLUMNS = (
    "log model status auc auc_std behind behind_low behind_high accuracy log_loss rmse "
    "calibration_error folds trials train_answers scored_answers seconds search_seconds "
    "scoring_seconds leaked unverified hindsight protocol machine settings parameters "
    "trial_scores versions error"
)


def build_log_rows(
    log: str, cells: Mapping[str, list[RunRecord]], baseline: str | None
) -> list[RunRecord]:
    """Return the rows of `log`, in the order of `cells`. A cell with a failed fold has no score."""
    scored = [name for name, folds in cells.items() if folds and folds[-1]["status"] == SCORED]
    records: list[RunRecord] = [{"model": name} | fold for name in scored for fold in cells[name]]
    scores = {}
    if records:
        scored_baseline = baseline if baseline in scored else None
        table, _ = summarize_runs(records, scored_baseline, records[0]["scored_students"])
        scores = table.to_dict("index")
    rows = []
    for name, folds in cells.items():
        if name in scored:
            row = scores[name] | _collect_provenance(folds)
        else:
            row = folds[-1] if folds else {"status": NOT_RUN}
        rows.append({"log": log, "model": name} | row)
    return rows


def build_table(rows: Iterable[RunRecord], baseline: str | None) -> pd.DataFrame:
    dtypes = dict.fromkeys(("folds", "trials", "train_answers", "scored_answers"), "Int64")
    columns = _COLUMNS.split() + ([] if baseline is None else GAP_COLUMNS)
    return pd.DataFrame(rows, columns=columns).astype(dtypes)


def _collect_provenance(folds: list[RunRecord]) -> RunRecord:
    first = folds[0]
    return {
        "status": SCORED,
        "folds": len(folds),
        "trials": len(first["trials"]),
        "train_answers": sum(fold["train_answers"] for fold in folds) // len(folds),
        "scored_answers": first["count"],
        "search_seconds": first["search_seconds"],
        "scoring_seconds": sum(fold["scoring_seconds"] for fold in folds) / len(folds),
        "machine": " and ".join(dict.fromkeys(fold["machine"] for fold in folds)),
        "trial_scores": json.dumps(first["trials"]),
    } | {name: json.dumps(first[name]) for name in ("settings", "parameters", "versions")}
