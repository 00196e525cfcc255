"""The prediction file and the four metrics of Duolingo's SLAM task."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from graphkt import export, metrics
from graphkt.arguments import checked
from graphkt.datasets.slam_format import read_id_values
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.model import Model
from graphkt.storage import PathLike
from graphkt.utils.logging import format_count


@checked
def write_predictions(model: Model, log: Log, path: PathLike) -> None:
    """Write `id value` lines, where the value is the probability of a *mistake*."""
    ids = log.to_frame(["lesson", "exercise_index", "token_index"]).to_numpy()
    mistakes = 1 - model.probabilities(log)[log.is_target]
    lines = (f"{''.join(parts)} {value:.8f}\n" for parts, value in zip(ids, mistakes, strict=True))
    export.write_text(path, "".join(lines))


def task_metrics(correct: ArrayLike, probability: ArrayLike) -> dict[str, float | None]:
    """`accuracy`, `auc`, `log_loss` and `f1` (on mistakes), from probabilities of right answers."""
    return {
        "accuracy": metrics.accuracy(correct, probability),
        "auc": metrics.auc(correct, probability),
        "log_loss": metrics.log_loss(correct, probability),
        "f1": metrics.f1_on_mistakes(correct, probability),
    }


@checked
def score(predictions: PathLike, key: PathLike) -> dict[str, float | None]:
    """The `task_metrics` of a prediction file against a key. Each must have all the other's ids."""
    predicted, labels = _read_id_values(predictions), _read_id_values(key)
    _require_ids(predictions, missing_ids=labels.keys() - predicted)
    _require_ids(key, missing_ids=predicted.keys() - labels)
    mistakes = np.array(list(labels.values()))
    probability = np.array([predicted[token] for token in labels])
    in_range = (probability >= 0) & (probability <= 1)
    if not (labels and np.isin(mistakes, (0, 1)).all() and in_range.all()):
        raise DataError(
            f"{key} must hold labels of 0 or 1, and {predictions} probabilities between them"
        )
    return task_metrics(1 - mistakes, 1 - probability)


def _read_id_values(path: PathLike) -> dict[str, float]:
    return read_id_values(Path(path).read_text("utf-8-sig").splitlines(), str(path))


def _require_ids(path: PathLike, missing_ids: set[str]) -> None:
    if missing_ids:
        missing_text = format_count(len(missing_ids), "id")
        raise DataError(f"{path} lacks {missing_text}, such as {min(missing_ids)}")
