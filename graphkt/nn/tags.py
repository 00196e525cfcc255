"""Batch lookups in the question-skill relation, without a question-by-question matrix."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from graphkt.nn.kernels.simd import kernel
from graphkt.nn.layers import gather_rows, lookup_embedding
from graphkt.nn.sampling import is_sampling, sample_indices
from graphkt.nn.sequences import Index, upload
from graphkt.utils import ragged

MAX_SKILLS_PER_BATCH = 256
Nodes = Tensor | np.ndarray  # indices, or a mask over all nodes


def to_index(ids: Nodes | None, total: int, device: torch.device) -> Index:
    """Return `ids` as a host array of indices, unless they are indices on the GPU `device`."""
    if ids is None:
        return np.arange(total)
    if isinstance(ids, Tensor):
        if not ids.is_cpu and ids.device == device and ids.dtype == torch.int64:
            return ids
        ids = ids.cpu().numpy()
    return np.arange(total)[ids] if ids.dtype == bool else ids


class Relation:
    """A square sparse boolean matrix."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix = matrix
        self._codes: dict[torch.device, Tensor] = {}

    def select(self, nodes: Index, device: torch.device) -> Tensor:
        """Return the binary `[nodes, nodes]` submatrix."""
        node_count = self.matrix.shape[0]
        if isinstance(nodes, Tensor):
            if device not in self._codes:
                rows, columns = self.matrix.nonzero()
                codes = np.append(
                    np.sort(rows.astype(np.int64) * node_count + columns), node_count * node_count
                )
                self._codes[device] = upload(codes, device)
            pairs = nodes[:, None] * node_count + nodes
            return (
                self._codes[device][torch.searchsorted(self._codes[device], pairs)] == pairs
            ).float()
        is_whole = len(nodes) == node_count and (np.diff(nodes) > 0).all()
        selected = self.matrix if is_whole else self.matrix[nodes][:, nodes]
        return upload(selected.toarray().astype(np.float32), device)


class PaddedTags(NamedTuple):
    """`[questions, max tags]` each. The padding repeats a question's first skill, at weight 0."""

    skills: Tensor
    weights: Tensor  # of each tag in its question's mean

    def average(self, by_tag: Tensor) -> Tensor:
        """Reduce `by_tag` from `[questions × max tags, width]` to `[questions, width]`."""
        return (by_tag.unflatten(0, self.weights.shape) * self.weights[:, :, None]).sum(1)


class Tags:
    """Runs each lookup on the device of its indices, so that a GPU never synchronizes."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix = matrix
        self._padded: dict[torch.device, PaddedTags] = {}

    def _list_pairs(self, questions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each tag of `questions`, its question's index in the batch and its skill."""
        offsets, skills = ragged.take_lists(self.matrix.indptr, self.matrix.indices, questions)
        return ragged.compute_list_indices(offsets).astype(np.int64), skills.astype(np.int64)

    def get_padded(self, questions: Tensor) -> PaddedTags:
        if (device := questions.device) not in self._padded:
            counts = np.diff(self.matrix.indptr)[:, None]
            slots = np.arange(counts.max(initial=1))
            is_tag = slots < counts
            skills = np.append(self.matrix.indices, 0).astype(np.int64)
            weights = (is_tag / np.maximum(counts, 1)).astype(np.float32)
            arrays = skills[self.matrix.indptr[:-1, None] + slots * is_tag], weights
            self._padded[device] = PaddedTags(*(upload(values, device) for values in arrays))
        return PaddedTags(*(gather_rows(table, questions) for table in self._padded[device]))

    def average_skills(self, table: nn.Embedding | nn.EmbeddingBag, questions: Index) -> Tensor:
        """Return the mean of each question's skill vectors in `table`, or zeros if it has none."""
        if not isinstance(questions, Tensor):
            from torch_geometric.utils import scatter

            rows, skills = (
                upload(values, table.weight.device) for values in self._list_pairs(questions)
            )
            return scatter(
                lookup_embedding(table, skills), rows, dim_size=len(questions), reduce="mean"
            )
        if not self.matrix.shape[1]:
            return table.weight.new_zeros(len(questions), table.embedding_dim)
        padded = self.get_padded(questions)
        return padded.average(lookup_embedding(table, padded.skills.flatten()))

    def sample_skills(self) -> np.ndarray:
        """Return all skill indices or, above `MAX_SKILLS_PER_BATCH`, a sorted uniform sample."""
        skill_count = self.matrix.shape[1]
        if skill_count <= MAX_SKILLS_PER_BATCH or not is_sampling():
            return np.arange(min(skill_count, MAX_SKILLS_PER_BATCH))
        rng = np.random.default_rng(int(torch.randint(1 << 62, ())))
        return np.sort(rng.choice(skill_count, MAX_SKILLS_PER_BATCH, replace=False))

    def sample_skills_like(self, questions: Index) -> Index:
        """Return `sample_skills()` on the host or the device, whichever holds `questions`."""
        if not isinstance(questions, Tensor):
            return self.sample_skills()
        if (skill_count := self.matrix.shape[1]) <= MAX_SKILLS_PER_BATCH:
            return torch.arange(skill_count, device=questions.device)
        return sample_indices(questions.new_ones(skill_count), MAX_SKILLS_PER_BATCH)

    def _get_incidence(self, questions: Tensor) -> Tensor:
        """Return a `[questions, all skills]` matrix that is positive for each tag."""
        skills, weights = self.get_padded(questions)
        return weights.new_zeros(len(skills), self.matrix.shape[1]).scatter_add_(1, skills, weights)

    def select_links(self, questions: Index, skills: Index, device: torch.device) -> Tensor:
        """Return the binary `[questions, skills]` matrix of tags."""
        if isinstance(questions, Tensor) or isinstance(skills, Tensor):
            incidence = self._get_incidence(upload(questions, device))
            return incidence.index_select(1, upload(skills, device)).sign()
        rows, tags = self._list_pairs(questions)
        order = np.argsort(skills)
        column = np.append(order, -1)[np.searchsorted(skills[order], tags)]
        present = np.append(skills, -1)[column] == tags
        links = np.zeros((len(questions), len(skills)), np.float32)
        links[rows[present], column[present]] = 1
        return upload(links, device)

    def find_similar_questions(self, questions: Index, device: torch.device) -> Tensor:
        """Return the binary `[questions, questions]` matrix of pairs with a common skill."""
        if isinstance(questions, Tensor):
            incidence = self._get_incidence(questions)
            return (incidence @ incidence.T).sign()
        rows, skills = self._list_pairs(questions)
        order = np.argsort(skills)
        shared = np.zeros((len(questions), len(questions)), np.float32)
        _mark_pairs(rows[order], skills[order], shared)
        return upload(shared, device)

    def find_similar_skills(self) -> Relation:
        """Return the relation of skills with a common question."""
        return Relation(((self.matrix.T @ self.matrix) > 0).tocsr())


@kernel
def _mark_pairs(rows: np.ndarray, skills: np.ndarray, shared: np.ndarray) -> None:
    """Set `shared` to 1 for all pairs of `rows` with the same skill. `skills` must be sorted."""
    first = 0
    for tag in range(len(skills)):
        if skills[tag] != skills[first]:
            first = tag
        for other in range(first, tag + 1):
            shared[rows[tag], rows[other]] = shared[rows[other], rows[tag]] = 1
