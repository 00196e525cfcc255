"""Scores of predictions, which early stopping and `evaluate` share.

Each takes the answers, as 1 or 0, and then the predicted probabilities of a right answer.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphkt.arguments import Count, require
from graphkt.errors import DataError

_EPSILON = 1e-7


class CalibrationCurve(NamedTuple):
    """For each bin: the mean prediction, the fraction of right answers, and the answer count."""

    predicted: np.ndarray
    observed: np.ndarray
    sizes: np.ndarray


def _validate_inputs(correct: ArrayLike, probability: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    correct, probability = np.asarray(correct), np.asarray(probability)
    if correct.ndim != 1 or correct.shape != probability.shape:
        raise DataError(
            "`correct` and `probability` must be vectors of one length, got "
            f"{correct.shape} answers, but {probability.shape} probabilities"
        )
    if not ((correct == 0) | (correct == 1)).all():
        raise DataError("`correct` must hold only 1 or 0: the answers come first")
    if np.isnan(probability).any():
        raise DataError("a probability is NaN")
    return correct, probability


def auc(correct: ArrayLike, probability: ArrayLike) -> float | None:
    """Area under the ROC curve, ties counting half. None when only one class is present."""
    correct, probability = _validate_inputs(correct, probability)
    negatives = np.sort(probability[correct == 0])
    positives = np.sort(probability[correct == 1])
    if not len(negatives) or not len(positives):
        return None
    below = np.searchsorted(negatives, positives, "left").sum()
    below_or_tied = np.searchsorted(negatives, positives, "right").sum()
    return float((below + below_or_tied) / (2 * len(negatives) * len(positives)))


def accuracy(correct: ArrayLike, probability: ArrayLike) -> float:
    """The fraction of correct predictions, where 0.5 or more predicts a right answer."""
    correct, probability = _validate_inputs(correct, probability)
    return float(np.mean((probability >= 0.5) == correct))


def log_loss(correct: ArrayLike, probability: ArrayLike) -> float:
    """The mean negative log likelihood in nats, with probabilities kept 1e-7 from 0 and 1."""
    return float(np.mean(compute_log_losses(correct, probability)))


def compute_log_losses(correct: ArrayLike, probability: ArrayLike) -> np.ndarray:
    """Each answer's term of `log_loss`."""
    correct, probability = _validate_inputs(correct, probability)
    probability = np.clip(probability.astype(np.float64), _EPSILON, 1 - _EPSILON)
    return np.asarray(-np.log(np.where(correct == 1, probability, 1 - probability)))


def rmse(correct: ArrayLike, probability: ArrayLike) -> float:
    """The root mean squared error, which is the square root of the Brier score."""
    correct, probability = _validate_inputs(correct, probability)
    return float(np.sqrt(np.mean((probability.astype(np.float64) - correct) ** 2)))


def f1_on_mistakes(correct: ArrayLike, probability: ArrayLike) -> float:
    """F1 with wrong answers as the positive class, which 0.5 or less predicts."""
    correct, probability = _validate_inputs(correct, probability)
    flagged = probability <= 0.5
    mistaken = correct == 0
    return float(2 * np.sum(flagged & mistaken) / max(flagged.sum() + mistaken.sum(), 1))


def calibration_curve(
    correct: ArrayLike, probability: ArrayLike, bins: Count = 10
) -> CalibrationCurve:
    """Predictions against outcomes, in `bins` bins of equal count from the lowest prediction up."""
    require("bins", bins, Count)
    correct, probability = _validate_inputs(correct, probability)
    groups = np.array_split(np.argsort(probability, kind="stable"), min(bins, len(probability)))
    predicted = np.array([probability[group].mean(dtype=np.float64) for group in groups])
    observed = np.array([correct[group].mean() for group in groups])
    return CalibrationCurve(predicted, observed, np.array([len(group) for group in groups]))


def calibration_error(correct: ArrayLike, probability: ArrayLike, bins: Count = 10) -> float:
    """The expected calibration error: the mean gap of `calibration_curve` from the diagonal."""
    curve = calibration_curve(correct, probability, bins)
    return float(np.average(np.abs(curve.predicted - curve.observed), weights=curve.sizes))


def selection_score(correct: ArrayLike, probability: ArrayLike) -> tuple[str, float]:
    """The name and value of what validation maximises: AUC, or else minus the log loss."""
    if (area := auc(correct, probability)) is not None:
        return "AUC", area
    return "log likelihood", -log_loss(correct, probability)
