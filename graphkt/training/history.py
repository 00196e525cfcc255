"""The loss and validation score of each epoch of a fit."""

import math
from typing import NotRequired, TypedDict


class Epoch(TypedDict):
    epoch: int
    loss: float
    metric: NotRequired[str]  # the name of `score`; both are absent without validation answers
    score: NotRequired[float]


def find_best_epoch(history: list[Epoch], min_delta: float = 0.0) -> int:
    """Return the 1-based epoch with the best validation score, or the last if none has a score.

    An epoch counts as better only if it improves the score by more than `min_delta`.
    """
    best = len(history)
    best_score = -math.inf
    for epoch in history:
        if epoch.get("score", -math.inf) > best_score + min_delta:
            best = epoch["epoch"]
            best_score = epoch["score"]
    return best
