"""The bootstrap distribution of the AUC, with students as the sampling unit."""

import numpy as np

from graphkt.utils.jit import compiled

RESAMPLE_COUNT = 500
_NEGATIVE, _POSITIVE = 0, 1


def draw_bootstrap_weights(student_count: int, seed: int) -> np.ndarray:
    """Return how often each student is drawn with replacement, as `[students, resamples]`."""
    rng = np.random.default_rng(seed)
    draws = (rng.integers(0, student_count, student_count) for _ in range(RESAMPLE_COUNT))
    return np.stack(
        [np.bincount(draw, minlength=student_count).astype(np.uint8) for draw in draws], 1
    )


def compute_bootstrap_auc(
    correct: np.ndarray, probability: np.ndarray, student: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the AUC of each resample. `weights` comes from `draw_bootstrap_weights`."""
    order = np.argsort(probability, kind="stable")
    return np.asarray(
        _compute_weighted_auc(correct[order], probability[order], student[order], weights)
    )


@compiled(error_model="numpy")
def _compute_weighted_auc(
    correct: np.ndarray, probability: np.ndarray, student: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    draw_count = weights.shape[1]
    tied = np.zeros((2, draw_count))  # by label, the answers that share the current probability
    negatives = np.zeros(draw_count)
    positives = np.zeros(draw_count)
    concordant = np.zeros(draw_count)  # pairs in which the positive is ranked above the negative
    for row in range(len(correct)):
        for draw in range(draw_count):
            tied[correct[row], draw] += weights[student[row], draw]
        if row + 1 == len(correct) or probability[row + 1] != probability[row]:
            for draw in range(draw_count):
                concordant[draw] += tied[_POSITIVE, draw] * (
                    negatives[draw] + tied[_NEGATIVE, draw] / 2
                )
                negatives[draw] += tied[_NEGATIVE, draw]
                positives[draw] += tied[_POSITIVE, draw]
                tied[_NEGATIVE, draw] = tied[_POSITIVE, draw] = 0
    return concordant / (negatives * positives)
