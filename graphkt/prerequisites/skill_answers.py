"""The input and the output of both inference methods."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphkt.log import Log
from graphkt.utils import ragged

_BLOCK_ROWS = 4096


class ScoredEdges(NamedTuple):
    """Candidate edges, one element each. Skills are columns of `SkillAnswers.tags`."""

    prerequisite: np.ndarray
    skill: np.ndarray
    score: np.ndarray
    stability: np.ndarray


@dataclass(frozen=True, eq=False)
class SkillAnswers:
    """A fully labelled log, and the skills among which edges are inferred."""

    log: Log
    tags: sparse.csr_array  # binary, [questions, skills]

    @property
    def skill_count(self) -> int:
        return int(self.tags.shape[1])

    @cached_property
    def student(self) -> np.ndarray:
        return self.log.student

    @cached_property
    def skills_by_row(self) -> sparse.csr_array:
        """`[rows, skills]`, in which the weights of each row's skills sum to 1."""
        tag_counts = np.diff(self.tags.indptr)
        weights = 1 / tag_counts[ragged.compute_list_indices(self.tags.indptr)]
        shares = sparse.csr_array((weights, self.tags.indices, self.tags.indptr), self.tags.shape)
        return shares[self.log.question]

    @cached_property
    def rows_by_skill(self) -> sparse.csc_array:
        return self.skills_by_row.tocsc()

    @cached_property
    def answer_counts(self) -> sparse.csr_array:
        """`[students, skills]`, weighted as in `skills_by_row`."""
        return self.sum_by_student_and_skill(np.ones(len(self.student)))

    @cached_property
    def practised(self) -> sparse.csc_array:
        """`[students, skills]`, binary."""
        return self.answer_counts.sign().tocsc()

    def sum_by_student_and_skill(self, by_row: np.ndarray) -> sparse.csr_array:
        """Return the sums of `by_row`, weighted as in `skills_by_row`, as `[students, skills]`."""
        shape = (self.log.num_students, len(by_row))
        by_student = sparse.csr_array((by_row, np.arange(len(by_row)), self.log.offsets), shape)
        return sparse.csr_array(by_student @ self.skills_by_row)


def multiply_transposed(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """Return the dense `left.T @ right`. Dense blocks of rows are faster than a sparse product."""
    product = np.zeros((left.shape[1], right.shape[1]), np.float32)
    for start in range(0, left.shape[0], _BLOCK_ROWS):
        first, second = (m[start : start + _BLOCK_ROWS].astype(np.float32) for m in (left, right))
        product += first.toarray().T @ second.toarray()
    return product
