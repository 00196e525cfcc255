"""The question and skill ids of a batch's rows, and embedding tables indexed by them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.nn.layers import gather_rows, lookup_embedding
from graphkt.nn.sequences import Index, upload
from graphkt.utils import ragged

_SKILL_STD = 0.3


class QuestionArrays(Protocol):
    """The members of `IndexedQuestions` that `QuestionIds` reads."""

    @property
    def known(self) -> np.ndarray: ...

    @property
    def key(self) -> np.ndarray: ...

    def gather_skills(self, questions: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


@dataclass(frozen=True, eq=False)
class QuestionIds:
    """The questions and skills of a batch's rows, as arrays on the host.

    A *tag* is one skill of one row. Skills and questions are indexed as in the model's `graph_`.
    A row without a fitted skill has one tag, whose skill is -1.
    """

    items: QuestionArrays
    item_index: np.ndarray  # each row's index in `items`
    first_skill_index: int = 0  # 1 for a user's head that was fitted in format 5 or earlier

    @property
    def keys(self) -> np.ndarray:
        """`[rows]`: a unique key of each question, including new ones."""
        return self.items.key[self.item_index]

    @cached_property
    def _tags(self) -> tuple[np.ndarray, np.ndarray]:
        return self.items.gather_skills(self.item_index)

    @cached_property
    def skills(self) -> np.ndarray:
        """`[tags]`: each tag's skill."""
        return self._tags[1].astype(np.int64) + (self.first_skill_index - 1)

    @cached_property
    def host_tag_rows(self) -> np.ndarray:
        return ragged.compute_list_indices(self._tags[0]).astype(np.int64)

    # Indices for lookups in tensors. A static batch has them on its device.

    @property
    def question_index(self) -> Index:
        """`[rows]`: each row's question in the fitted catalog, or -1 for a new one."""
        return self.items.known[self.item_index]  # type: ignore[no-any-return]

    @property
    def tag_skills(self) -> Index:
        """`skills`, also in a captured step on a GPU, where it is a tensor."""
        return self._tags[1].astype(np.int64) - 1

    @property
    def tag_rows(self) -> Index:
        """`[tags]`: each tag's row."""
        return self.host_tag_rows

    def mean(self, by_tag: Tensor) -> Tensor:
        """Average `by_tag`, `[tags, width]`, over each row's tags into `[rows, width]`."""
        if len(by_tag) == len(self.item_index):
            return by_tag
        sums = by_tag.new_zeros(len(self.item_index), by_tag.shape[1])
        sums.index_add_(0, upload(self.host_tag_rows, sums.device), by_tag)
        return sums / upload(np.diff(self._tags[0])[:, None], sums.device)

    def average_skills(self, by_skill: Tensor) -> Tensor:
        """Average `by_skill`, `[skills, width]`, over each row's skills; zeros if it has none."""
        return self.mean(
            gather_rows(nn.functional.pad(by_skill, (0, 0, 1, 0)), self.tag_skills + 1)
        )


class QuestionTable(nn.Module):
    """A vector for each question. It is zeros until it is trained, and for a new question."""

    def __init__(self, question_count: int, dim: int) -> None:
        super().__init__()
        zeros = torch.zeros(1 + question_count, dim)
        self.table = nn.Embedding.from_pretrained(zeros, freeze=False)

    def forward(self, ids: QuestionIds) -> Tensor:
        """Return the vector of each row's question, `[rows, dim]`."""
        return lookup_embedding(self.table, ids.question_index + 1)


class PartialQuestionTable(nn.Module):
    """A vector for each of `questions`, from zero, and zeros for all other questions.

    In training, each row's whole vector is dropped with the probability `dropout`, so that the
    network also learns to predict without it. Questions may be appended for a further fit.
    """

    slots: Tensor

    def __init__(self, questions: np.ndarray, dim: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        # By question index + 1. The last slot is for all later questions, and stays 0.
        slots = np.zeros(questions.max(initial=0) + 3, np.int64)
        slots[questions + 1] = np.arange(1, len(questions) + 1)
        self.register_buffer("slots", torch.from_numpy(slots), persistent=False)
        zeros = torch.zeros(1 + len(questions), dim)
        self.table = nn.Embedding.from_pretrained(zeros, freeze=False)

    def forward(self, ids: QuestionIds) -> Tensor:
        """Return the vector of each row's question, `[rows, dim]`."""
        slots = gather_rows(self.slots, (ids.question_index + 1).clip(max=len(self.slots) - 1))
        vectors = lookup_embedding(self.table, slots)
        is_used = (slots[:, None] > 0).to(vectors.dtype)
        return vectors * nn.functional.dropout(is_used, self.dropout, self.training).sign()


class SkillTable(nn.Module):
    """A vector for each skill, and one for questions without any."""

    def __init__(self, skill_count: int, dim: int, std: float = _SKILL_STD) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(1 + skill_count, dim))

    def forward(self, ids: QuestionIds) -> Tensor:
        """Return the vector of each tag's skill, `[tags, dim]`."""
        return gather_rows(self.weight, ids.tag_skills + 1)
