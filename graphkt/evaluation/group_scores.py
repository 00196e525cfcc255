"""Scores by skill or by a column of the log, with intervals from a bootstrap over students."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from graphkt import metrics
from graphkt.data.ids import Labels
from graphkt.data.post_answer_columns import find_post_answer_columns
from graphkt.errors import DataError
from graphkt.evaluation.bootstrap import compute_bootstrap_auc, draw_bootstrap_weights
from graphkt.log import Log
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

# A percentile interval from few students is too narrow: from 10, its coverage is about 90%.
MIN_STUDENT_COUNT = 10
MIN_STUDENTS_PER_LABEL = 5  # for the interval of the AUC
_QUANTILES = np.array([0.025, 0.975])
_MEAN_METRICS = ["accuracy", "log_loss", "rmse"]  # means over answers; for `rmse`, of its square
_METRICS = ["auc", *_MEAN_METRICS]
_BOOTSTRAP_SEED = 0


@dataclass(frozen=True)
class Grouping:
    """The groups of a log's scored answers. An answer is in a group for each of its skills."""

    group_by: str
    values: list[object]  # of each group; the last is None, for a missing value
    rows: np.ndarray  # for each pair of an answer and a group, the index among the scored answers
    group_indices: np.ndarray  # for each pair, the index in `values`
    skill_names: dict[str, str]
    is_post_answer: bool = False

    @classmethod
    def from_log(cls, log: Log, group_by: str, is_scored: np.ndarray) -> "Grouping":
        """Group the rows in the mask `is_scored` by skill, or by the column `group_by`."""
        if group_by == "skills" or (group_by == "skill" and group_by not in log.column_names):
            if not log.num_skills:
                raise DataError(f"{log.name} has no skills, so group_by={group_by!r} has no groups")
            offsets, skills = log.catalog.items.gather_skills(log.question[is_scored])
            values, indices = _factorize_column(Labels(skills - 1, log.catalog.skills))
            rows = ragged.compute_list_indices(offsets)
            return cls(group_by, values, rows, indices, log.catalog.skill_names)
        values, indices = _factorize_column(log._require_column(group_by)[is_scored])
        is_post_answer = group_by == "correct" or bool(find_post_answer_columns([group_by], log))
        return cls(group_by, values, np.arange(len(indices)), indices, {}, is_post_answer)


def _factorize_column(column: np.ndarray | Labels) -> tuple[list[object], np.ndarray]:
    """Return the sorted values of `column` followed by None, and each row's index among them."""
    if isinstance(column, Labels):
        labels = column.drop_unused_ids()
        names = np.array(labels.ids.names, object)
        numbers = pd.to_numeric(names, errors="coerce")
        order = np.argsort(names if pd.isna(numbers).any() else numbers, kind="stable")
        values, indices = names[order], np.append(np.argsort(order), -1)[labels.codes]
    else:
        indices, values = pd.factorize(column, sort=True)
    return [*values.tolist(), None], np.where(indices < 0, len(values), indices)


def compute_group_scores(
    grouping: Grouping, correct: np.ndarray, probability: np.ndarray, student: np.ndarray
) -> list[dict[str, Any]]:
    """Return a record for each group that has answers, with None for an undefined value.

    `correct`, `probability` and `student` have an element for each scored answer.
    """
    answers = pd.DataFrame(
        {
            "student": np.unique(student, return_inverse=True)[1],
            "correct": correct,
            "probability": probability,
            "accuracy": (probability >= 0.5) == correct,
            "log_loss": metrics.compute_log_losses(correct, probability),
            "rmse": (probability.astype(np.float64) - correct) ** 2,
        }
    )
    answers = answers.take(grouping.rows).reset_index(drop=True)
    answers["group"] = grouping.group_indices
    answers["count"] = 1
    answers["positives"] = answers["correct"].astype(np.int64)
    answers["rank_sum"] = answers.groupby("group")["probability"].rank() * answers["positives"]
    summed_columns = ["count", "positives", "rank_sum", *_MEAN_METRICS]
    student_sums = answers.groupby(["group", "student"])[summed_columns].sum()
    table = _compute_point_estimates(student_sums).join(_compute_intervals(answers, student_sums))
    table[["rmse", "rmse_low", "rmse_high"]] **= 0.5
    score_columns = [name + suffix for name in _METRICS for suffix in ("", "_low", "_high")]
    table = table[["count", "students", *score_columns]]
    cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    records, columns = [], table.columns.tolist()
    for index, row in zip(table.index.tolist(), cells, strict=True):
        record = {"group": grouping.values[index]}
        if grouping.skill_names:
            record["name"] = grouping.skill_names.get(str(record["group"]), record["group"])
        records.append(record | dict(zip(columns, row, strict=True)))
    return records


def _compute_point_estimates(student_sums: pd.DataFrame) -> pd.DataFrame:
    by_group = student_sums.groupby("group")
    sums = by_group.sum()
    positives, negatives = sums["positives"], sums["count"] - sums["positives"]
    concordant_pairs = sums["rank_sum"] - positives * (positives + 1) / 2  # Mann-Whitney U
    table = sums[_MEAN_METRICS].div(sums["count"], axis=0)
    return table.assign(
        auc=concordant_pairs / (positives * negatives),  # 0 / 0, so NaN, with one class
        count=sums["count"],
        students=by_group.size(),
    )


def _compute_intervals(answers: pd.DataFrame, student_sums: pd.DataFrame) -> pd.DataFrame:
    """Return the percentile intervals of the groups that have enough students."""
    positives = student_sums["positives"]
    has_label = pd.concat([positives > 0, positives < student_sums["count"]], axis=1)
    has_both_labels = has_label.groupby("group").sum().min(axis=1) >= MIN_STUDENTS_PER_LABEL
    student_counts = student_sums.groupby("group").size()
    offsets = ragged.compute_offsets(student_counts.to_numpy())
    eligible_indices = np.flatnonzero(student_counts >= MIN_STUDENT_COUNT)
    groups = student_counts.index[eligible_indices]
    columns = [name + suffix for name in _METRICS for suffix in ("_low", "_high")]
    bounds = np.full((len(groups), len(_METRICS), len(_QUANTILES)), np.nan)
    if len(groups):
        weights = draw_bootstrap_weights(answers["student"].max() + 1, _BOOTSTRAP_SEED)
        sums = student_sums[["count", *_MEAN_METRICS]].to_numpy(np.float32)
        students = student_sums.index.get_level_values("student").to_numpy()
        rows_by_group = answers.groupby("group").indices
        auc_inputs = [np.array(answers[name]) for name in ("correct", "probability", "student")]
        has_auc_interval = has_both_labels.to_numpy()
        for output, index, group in zip(bounds, eligible_indices, groups, strict=True):
            span = slice(offsets[index], offsets[index + 1])
            totals = sums[span].T @ weights[students[span]]
            with np.errstate(invalid="ignore"):  # a resample may have no student of the group
                output[1:] = _compute_quantiles(totals[1:] / totals[0])
            if has_auc_interval[index]:
                correct, probability, student = (x[rows_by_group[group]] for x in auc_inputs)
                aucs = compute_bootstrap_auc(correct, probability, student, weights)
                output[:1] = _compute_quantiles(aucs[None])
    return pd.DataFrame(bounds.reshape(-1, len(columns)), groups, columns)


def _compute_quantiles(samples: np.ndarray) -> np.ndarray:
    """Return `np.nanquantile(samples, _QUANTILES, 1, method="nearest").T`, with less overhead."""
    last_indices = (~np.isnan(samples)).sum(1, keepdims=True) - 1
    indices = np.rint(last_indices * _QUANTILES).astype(np.int64)
    return np.take_along_axis(np.sort(samples), indices, 1)


def iter_group_notes(grouping: Grouping, records: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the caveats of the `records` that `compute_group_scores` returned."""
    if grouping.is_post_answer:
        yield (
            f"group_by={grouping.group_by!r} is known only after the answer, so its groups "
            "condition on the outcome, and their scores would not hold for live predictions"
        )
    total = format_count(len(records), "group")
    if count := sum(record["auc"] is None for record in records):
        yield f"no AUC for {count:,} of {total}, whose answers are all right or all wrong"
    if count := sum(
        record["accuracy_low"] is None or (record["auc_low"] is None and record["auc"] is not None)
        for record in records
    ):
        yield (
            f"intervals are missing for {count:,} of {total}: they need {MIN_STUDENT_COUNT} "
            f"students, and the AUC's needs {MIN_STUDENTS_PER_LABEL} students with each label"
        )
