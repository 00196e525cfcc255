"""Students as nodes, joined to the questions that they answered."""

import numpy as np
import torch
from torch_geometric.data import HeteroData

from graphkt.errors import DataError
from graphkt.graph.edge_types import ANSWERED
from graphkt.graph.node_ids import add_named_nodes
from graphkt.storage import storable
from graphkt.transforms.base import LogTransform, add_edges, count_pairs
from graphkt.utils.built_in import mark_built_in


@storable("AddStudentNodes", 1, "")
@mark_built_in
class AddStudentNodes(LogTransform):
    """Add a node for each student, with edges for their right and their wrong answers.

    Adds `("student", "answered_right", "question")`, `("student", "answered_wrong", "question")`
    and their reverses `answered_right_by` and `answered_wrong_by`, with the number of such answers
    as `edge_weight`. A student's `x` is the logarithms of 1 + their right and their wrong answers.
    """

    def forward(self, data: HeteroData) -> HeteroData:
        log = self.log
        if not log.labelled:
            raise DataError(f"{log.name} has answers without labels, which make no edges")
        question = self.question_nodes(data)[log.question]
        shape = (log.num_students, data["question"].num_nodes)
        students = add_named_nodes(data, "student", log.students.names, log.students.names)
        answer_counts = []
        for is_correct, edge_type in ANSWERED.items():
            rows = log.is_target & (question >= 0) & (log.correct == is_correct)
            weights = count_pairs(log.student[rows], question[rows], shape)
            add_edges(data, edge_type, weights)
            answer_counts.append(weights.sum(axis=1))
        students.x = torch.from_numpy(np.log1p(np.stack(answer_counts, axis=1)))
        students.to(data[edge_type].edge_index.device)
        return data
