"""PEBG's losses on the graph's relations (Liu et al., IJCAI 2020), for any node vectors."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from torch import Tensor, nn

from graphkt.arguments import checked
from graphkt.errors import ArgumentError
from graphkt.nn.kernels.pairwise_bce import compute_pairwise_bce
from graphkt.nn.tags import Nodes, Relation, Tags, to_index

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class PEBGLoss(nn.Module):
    """The error with which question vectors Q and skill vectors S predict the graph's relations.

    L1, L2 and L3 are the cross entropies of σ(QSᵀ), σ(QQᵀ) and σ(SSᵀ). L1's target is the tags.
    Those of L2 and L3 are the edges `("question", "similar", "question")` and
    `("skill", "similar", "skill")`, in either direction and whatever their weight. Where the
    graph lacks such an edge type, nodes are similar if they share a neighbour. On random samples
    of nodes, each term is an unbiased estimate of its mean over all pairs.

    Args:
        explicit, implicit: False leaves out L1, or L2 and L3.

    Example:
        loss = PEBGLoss(graph)
        skills = loss.sample_skills()
        terms = loss(x["question"][batch], batch, x["skill"][skills], skills)
        sum(terms.values()).backward()
    """

    @checked
    def __init__(self, graph: "HeteroData", explicit: bool = True, implicit: bool = True) -> None:
        from graphkt.graph.hetero_data import to_incidence_matrix

        super().__init__()
        self.explicit = explicit
        self.implicit = implicit
        tags = to_incidence_matrix(graph)
        self.tags = Tags(tags)
        self._similar_questions = _read_similarity(graph, "question", tags) if implicit else None
        self._similar_skills = _read_similarity(graph, "skill", tags.T) if implicit else None

    def sample_skills(self) -> np.ndarray:
        """Return the indices of all skills or, if there are very many, of a uniform sample."""
        return self.tags.sample_skills()

    def forward(
        self, question_vectors: Tensor, questions: Nodes, skill_vectors: Tensor, skills: Nodes
    ) -> dict[str, Tensor]:
        """Return the enabled loss terms by name, from one vector for each of the distinct
        `questions` and `skills`."""
        num_questions, num_skills = self.tags.matrix.shape
        device = question_vectors.device
        questions = to_index(questions, num_questions, device)
        skills = to_index(skills, num_skills, device)
        if (len(question_vectors), len(skill_vectors)) != (len(questions), len(skills)):
            raise ArgumentError(
                f"{len(questions)} questions and {len(skills)} skills need a vector each, but "
                f"there are {len(question_vectors)} and {len(skill_vectors)}"
            )
        terms = {}
        if self.explicit and len(skills):
            links = self.tags.select_links(questions, skills, device)
            weight = 1 / max(links.numel(), 1)
            terms["explicit"] = compute_pairwise_bce(question_vectors, skill_vectors, links, weight)
        if self._similar_questions is not None:
            similar = self._similar_questions.select(questions, device)
            terms["question_similarity"] = _estimate_loss(question_vectors, similar, num_questions)
        elif self.implicit and num_skills:
            similar = self.tags.find_similar_questions(questions, device)
            terms["question_similarity"] = _estimate_loss(question_vectors, similar, num_questions)
        if self.implicit and len(skills):
            if self._similar_skills is None:
                self._similar_skills = self.tags.find_similar_skills()
            similar = self._similar_skills.select(skills, device)
            terms["skill_similarity"] = _estimate_loss(skill_vectors, similar, num_skills)
        return terms


def _read_similarity(graph: "HeteroData", node_type: str, tags: sparse.sparray) -> Relation | None:
    """Return the implicit edges of `node_type` as a symmetric relation, or None without any."""
    if (node_type, "similar", node_type) not in graph.edge_types:
        return None
    source, target = graph[node_type, "similar", node_type].edge_index.cpu().numpy()
    node_count = tags.shape[0]
    edges = sparse.csr_array((np.ones(len(source), bool), (source, target)), (node_count,) * 2)
    edges = edges + edges.T
    # The edges have no self-loops, but in the paper a node with a neighbour is self-similar.
    has_neighbour = tags.sum(axis=1) + np.diff(edges.indptr) > 0
    return Relation(edges + sparse.diags_array(has_neighbour, dtype=bool))


def _estimate_loss(vertices: Tensor, similar: Tensor, node_count: int) -> Tensor:
    """Estimate the mean cross entropy over all `node_count`² pairs from the sample `vertices`."""
    sample_size = len(vertices)
    # Self-pairs are overrepresented in a sample, so they are reweighted to their true fraction.
    self_weight = 1 / (sample_size * node_count)
    other_weight = (node_count - 1) / (node_count * max(sample_size * (sample_size - 1), 1))
    return compute_pairwise_bce(vertices, None, similar, other_weight, self_weight)
