"""Edges from each skill to the skills that students practise next."""

import numpy as np
from scipy import sparse
from torch_geometric.data import HeteroData

from graphkt.arguments import Count, checked
from graphkt.data import Ids
from graphkt.graph.edge_types import FOLLOWED_BY
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.transforms.base import LogTransform, add_edges, count_pairs, select_edges
from graphkt.utils import ragged
from graphkt.utils.built_in import mark_built_in


@storable("AddTransitionEdges", 1, "top_k")
@mark_built_in
class AddTransitionEdges(LogTransform):
    """Join the skills of each answer to those of the student's next answer.

    Adds `("skill", "followed_by", "skill")`, the transition graph of GKT (Nakagawa et al. 2019),
    without self-loops. `edge_weight` is the count of the transition, divided by the count of all
    transitions from its source to another skill. A step counts as one answer with all of its
    skills. Skills are those of the log, and no label is read.

    Args:
        top_k: Keep only this many edges into each skill, the heaviest. They keep their weights.
    """

    uses_labels = False

    @checked
    def __init__(self, log: Log | None = None, *, top_k: Count | None = None) -> None:
        super().__init__(log)
        self.top_k = top_k

    def forward(self, data: HeteroData) -> HeteroData:
        weights = _count_transitions(self.log)
        weights.data /= weights.sum(axis=1)[weights.row]
        skills = self.log.catalog.skills
        nodes = Ids(getattr(data["skill"], "ids", skills)).find(skills)
        node_count = data["skill"].num_nodes
        add_edges(data, FOLLOWED_BY, select_edges(weights, nodes, node_count, self.top_k))
        return data


def _count_transitions(log: Log) -> sparse.coo_array:
    """Count the transitions between distinct skills, except those within a student's history."""
    is_start = ragged.mark_run_starts(log.step_start)
    step_index, starts = np.cumsum(is_start) - 1, np.flatnonzero(is_start)
    questions = count_pairs(step_index, log.question, (len(starts), log.num_questions))
    skills_by_step = ((questions @ log.catalog.build_tag_matrix()) > 0).astype(np.float64)
    steps = np.flatnonzero((log.is_target & (log.position > 0))[starts])
    counts = (skills_by_step[steps - 1].T @ skills_by_step[steps]).tocsr().sorted_indices().tocoo()
    counts.data[counts.row == counts.col] = 0
    counts.eliminate_zeros()
    return counts
