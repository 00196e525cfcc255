"""Vote sources: each finds tagged questions similar to a query, which vote for their skills.

A source is called with the query questions and the visible tags, which exclude those questions'.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from graphkt.features.co_practice import build_membership_matrix
from graphkt.utils import ragged

_NEAREST_VECTORS = 10
_MAX_REFERENCES = 20_000  # vectors to compare each question with
_SHARPNESS = 3  # the power of a cosine that weighs a vote


class Votes(NamedTuple):
    by_skill: sparse.csr_array  # [questions, skills]
    voters: np.ndarray  # their total weight, by question


VoteSource = Callable[[np.ndarray, sparse.csr_array], Votes]


def is_tagged(tags: sparse.csr_array) -> np.ndarray:
    return np.diff(tags.indptr) > 0


def select_top_k(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return `matrix` with only the `count` largest entries of each row."""
    rows = ragged.compute_list_indices(matrix.indptr)
    order = np.lexsort((-matrix.data, rows))
    selected = order[np.arange(len(rows)) - matrix.indptr[rows] < count]
    coordinates = rows[selected], matrix.indices[selected]
    return sparse.csr_array((matrix.data[selected], coordinates), matrix.shape)


def _sum_votes(weights: sparse.csr_array, tags: sparse.csr_array) -> Votes:
    return Votes(weights @ tags, weights @ is_tagged(tags))


def _sum_table_votes(voters: np.ndarray, weights: np.ndarray, tags: sparse.csr_array) -> Votes:
    """Sum the votes of `voters` with `weights`, which are both `[questions, voters]`."""
    offsets = np.arange(len(voters) + 1) * voters.shape[1]
    shape = (len(voters), tags.shape[0])
    return _sum_votes(sparse.csr_array((weights.ravel(), voters.ravel(), offsets), shape), tags)


@dataclass
class Neighbours:
    """A question's neighbours in a weighted graph."""

    weights: sparse.csr_array

    def __call__(self, questions: np.ndarray, tags: sparse.csr_array) -> Votes:
        return _sum_votes(self.weights[questions], tags)


@dataclass
class NearbyIds:
    """The `reach` tagged questions on either side in the order of ids; nearer ones weigh more."""

    rank: np.ndarray
    reach: int

    def __call__(self, questions: np.ndarray, tags: sparse.csr_array) -> Votes:
        tagged = np.flatnonzero(is_tagged(tags))
        tagged = tagged[np.argsort(self.rank[tagged])]
        rank = self.rank[questions, None]
        positions = np.searchsorted(self.rank[tagged], rank) + np.arange(-self.reach, self.reach)
        exists = (positions >= 0) & (positions < len(tagged))
        voters = tagged.take(positions, mode="clip")
        return _sum_table_votes(voters, exists / np.abs(self.rank[voters] - rank), tags)


@dataclass
class SameGroup:
    """The questions of the same category. Only its `count` commonest skills get votes."""

    group: np.ndarray
    count: int

    def __call__(self, questions: np.ndarray, tags: sparse.csr_array) -> Votes:
        by_skill, voters = _sum_votes(build_membership_matrix(self.group[:, None]).T.tocsr(), tags)
        groups = self.group[questions]
        return Votes(select_top_k(by_skill, self.count)[groups], voters[groups])


@dataclass
class SimilarVectors:
    """The nearest questions by cosine, among an even sample of them in a large catalog."""

    vectors: np.ndarray | sparse.csr_array

    def __call__(self, questions: np.ndarray, tags: sparse.csr_array) -> Votes:
        tagged = np.flatnonzero(is_tagged(tags))
        tagged = tagged[:: len(tagged) // _MAX_REFERENCES + 1]
        search = NearestNeighbors(n_neighbors=min(_NEAREST_VECTORS, len(tagged)), metric="cosine")
        distances, nearest = search.fit(self.vectors[tagged]).kneighbors(self.vectors[questions])
        return _sum_table_votes(tagged[nearest], (1 - distances).clip(0) ** _SHARPNESS, tags)
