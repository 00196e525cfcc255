"""Validation scores that are computed on the device that holds the probabilities."""

import numpy as np
import torch
from torch import Tensor

from graphkt import metrics
from graphkt.nn.sequences import upload
from graphkt.training.task import Score


class DeviceScorer:
    """Computes `metrics.selection_score` over the rows where `is_scored`.

    For the AUC, only one scalar is copied to the host.
    """

    def __init__(self, correct: np.ndarray, is_scored: np.ndarray, device: torch.device) -> None:
        self.correct, self.is_scored = correct[is_scored], is_scored
        self.wrong_rows, self.right_rows = (
            upload(np.flatnonzero(is_scored & (correct == label)), device) for label in (0, 1)
        )

    def score(self, probabilities: Tensor) -> Score:
        if pair_count := len(self.wrong_rows) * len(self.right_rows):
            wrong, right = (
                probabilities[self.wrong_rows].sort().values,
                probabilities[self.right_rows],
            )
            ranks = torch.searchsorted(wrong, right) + torch.searchsorted(wrong, right, right=True)
            rank_sum = int(ranks.sum().where(~probabilities.isnan().any(), -1))
            if rank_sum >= 0:
                return "AUC", rank_sum / (2 * pair_count)
        return metrics.selection_score(self.correct, probabilities.cpu().numpy()[self.is_scored])
