"""`QuestionIds` for a static batch, on its device."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from graphkt.errors import CaptureError
from graphkt.nn.question_ids import QuestionArrays, QuestionIds
from graphkt.nn.tags import PaddedTags, Tags


@dataclass(frozen=True, eq=False)
class BlockIds:
    """The ids of all rows from which static batches are taken, on the host.

    Attributes:
        positions: How many of its student's answers each row may see.
        derived: A cache for values that a head computes from these.
    """

    ids: QuestionIds
    students: np.ndarray
    positions: np.ndarray
    tags: Tags
    derived: dict[str, object] = field(default_factory=dict)


class StaticQuestionIds(QuestionIds):
    """Row t is row `rows[t]` of `block`. All rows are padded to the same tag count."""

    def __init__(self, block: BlockIds, rows: Tensor, questions: Tensor) -> None:
        self.block = block
        self.rows = rows
        self.questions = questions

    @property
    def items(self) -> QuestionArrays:  # type: ignore[override]
        raise CaptureError("it reads the host arrays of batch.ids")

    item_index = items  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"StaticQuestionIds({len(self.rows)} rows)"

    @cached_property
    def padded_tags(self) -> PaddedTags:
        return self.block.tags.get_padded(self.questions)

    @property
    def question_index(self) -> Tensor:
        return self.questions

    @property
    def tag_skills(self) -> Tensor:
        return self.padded_tags.skills.flatten() - 1

    @cached_property
    def tag_rows(self) -> Tensor:
        row_count, tag_count = self.padded_tags.skills.shape
        return torch.arange(row_count * tag_count, device=self.rows.device) // tag_count

    def mean(self, by_tag: Tensor) -> Tensor:
        return self.padded_tags.average(by_tag)
