"""A question and its answer as one vector."""

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.nn.heads.base import Batch
from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import Index, upload


class Interaction(nn.Module):
    """A linear map of [e, 0] after a right answer to e, and of [0, e] after a wrong one."""

    def __init__(self, question_dim: int, out_dim: int) -> None:
        super().__init__()
        self.wrong = nn.Linear(question_dim, out_dim)
        self.right = nn.Linear(question_dim, out_dim)

    def forward(self, batch: Batch) -> Tensor:
        """Return the vector of each row's interaction, `[rows, out_dim]`."""
        return gather_rows(*self.tabulate(batch.table, batch.answers, batch.index))

    def tabulate(
        self, questions: Tensor, answers: Tensor, index: Index | None
    ) -> tuple[Tensor, Index | None]:
        """Return a table of results and each row's index in it, or one result per row and None."""
        correct = answers[:, :1] > 0.5
        question_count = len(questions)
        if not correct.is_cpu or isinstance(index, Tensor):  # reading them would stall the device
            wrong, right = self.wrong(questions), self.right(questions)
            if index is None:
                return torch.where(correct, right, wrong), None
            rows = torch.add(upload(index, correct.device), correct[:, 0], alpha=question_count)
            return torch.cat([wrong, right]), rows
        if len(correct) == 1 == question_count:  # one online answer
            return (self.right if correct.item() else self.wrong)(questions), None
        index = np.arange(question_count) if index is None else index
        pairs = correct.numpy()[:, 0] * question_count + index
        is_used = np.bincount(pairs, minlength=2 * question_count) > 0
        wrong = self.wrong(gather_rows(questions, np.flatnonzero(is_used[:question_count])))
        right = self.right(gather_rows(questions, np.flatnonzero(is_used[question_count:])))
        return torch.cat([wrong, right]), (np.cumsum(is_used) - 1)[pairs]
