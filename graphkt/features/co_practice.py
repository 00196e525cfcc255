"""Label-free similarity of questions, from the order of practice and from their ids."""

import re
from collections.abc import Iterable

import numpy as np
from scipy import sparse

from graphkt.data import Catalog
from graphkt.log import Log
from graphkt.solvers.threaded_matrix import ThreadedMatrix

NEAR_REACH, FAR_REACH = 3, 12  # maximum distances between two answers
_DEGREE_PRIOR = 3
_POWER_ITERATIONS = 5
_ID_DIGITS = 20
_MIN_ANSWERS_TO_EMBED = 3
# Sample sizes. More answers would only make the graph denser, and each pass over it slower.
_SAMPLE_ANSWERS = 300_000
_SAMPLE_ANSWERS_PER_QUESTION = 20


def count_co_practice(log: Log, reach: int) -> sparse.csr_array:
    """Count how often a student answered two distinct questions at most `reach` rows apart."""
    log = log.sample(max(_SAMPLE_ANSWERS, _SAMPLE_ANSWERS_PER_QUESTION * log.num_questions))
    shape = (log.num_questions, log.num_questions)
    student = log.student
    pairs = []
    for gap in range(1, reach + 1):
        current, previous = log.question[gap:], log.question[:-gap]
        is_pair = (student[gap:] == student[:-gap]) & (current != previous)
        pairs.append((current[is_pair], previous[is_pair]))
    current, previous = map(np.concatenate, zip(*pairs, strict=True))
    counts = sparse.csr_array((np.ones(len(current), np.float32), (current, previous)), shape)
    return counts + counts.T


def build_neighbor_mean_matrix(counts: sparse.csr_array) -> sparse.csr_array:
    """Return the matrix that averages over each question's neighbors, weighted by `counts`."""
    return sparse.diags_array(1 / np.maximum(counts.sum(axis=1), 1)) @ counts


def compute_spectral_embedding(
    counts: sparse.csr_array, answer_counts: np.ndarray, dim: int, seed: int
) -> np.ndarray:
    """Return a `[questions, dim]` spectral embedding of `counts` on the unit sphere.

    A question with few answers gets the zero vector, as a new one does.
    """
    scale = sparse.diags_array(1 / np.sqrt(counts.sum(axis=1) + _DEGREE_PRIOR))
    adjacency = ThreadedMatrix(sparse.csr_array(scale @ counts @ scale))
    vectors = np.random.default_rng(seed).standard_normal((len(answer_counts), dim), np.float32)
    for _ in range(_POWER_ITERATIONS):
        vectors = adjacency @ (adjacency @ vectors)
        variances, axes = np.linalg.eigh(vectors.T @ vectors)  # for whitening
        vectors = vectors @ (axes / np.sqrt(np.abs(variances) + 1e-6 * variances[-1] + 1e-20))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    vectors[answer_counts < _MIN_ANSWERS_TO_EMBED] = 0
    return np.asarray(vectors, np.float32)


def assign_id_cells(catalog: Catalog, widths: tuple[int, ...], grid_count: int) -> np.ndarray:
    """Group questions with equal skills and nearby ids into cells: `[questions, widths × grids]`.

    Authors number the variants of one template, or the parts of one passage, consecutively.
    `grid_count` shifted grids for each of `widths` smooth the cell boundaries. Random ids give
    random cells, which a model learns to ignore.
    """
    rank = compute_natural_rank(catalog.questions)
    grids = range(grid_count)
    bands = [(rank + grid * width // grid_count) // width for width in widths for grid in grids]
    within_set = np.stack(bands, 1) * catalog.num_skill_sets + catalog.items.skill_set[:, None]
    cells = within_set * len(bands) + np.arange(len(bands))
    return np.unique(cells, return_inverse=True)[1].reshape(cells.shape).astype(np.int32)


def compute_natural_rank(ids: Iterable[str]) -> np.ndarray:
    """Return the rank of each of `ids` in natural order, where "q9" precedes "q10"."""
    sort_keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(_ID_DIGITS), name) for name in ids]
    return np.argsort(sorted(range(len(sort_keys)), key=sort_keys.__getitem__))


def build_membership_matrix(cells: np.ndarray) -> sparse.csr_array:
    """Return the 0/1 matrix of questions by cells, from the result of `assign_id_cells`."""
    offsets = np.arange(len(cells) + 1) * cells.shape[1]
    return sparse.csr_array((np.ones(cells.size, np.float32), cells.ravel(), offsets))
