from collections import Counter
from itertools import pairwise, product

import pandas as pd
import pytest
import torch

import graphkt as kt
from graphkt.graph.edge_types import FOLLOWED_BY
from graphkt.transforms import AddTransitionEdges


def create_log(**histories):
    """A question's id lists its skills, and "-" has none. "+" joins the questions of a step."""
    rows = [
        (student, question, ";".join(question.strip("-")), step, 1)
        for student, history in histories.items()
        for step, questions in enumerate(history.split())
        for question in questions.split("+")
    ]
    columns = ["student", "question", "skills", "step", "correct"]
    return kt.read_log(pd.DataFrame(rows, columns=columns), step="step")


def get_weights(graph):
    ids, edges = graph["skill"].ids, graph[FOLLOWED_BY]
    pairs = [ids[source] + ids[target] for source, target in edges.edge_index.T.tolist()]
    assert len(set(pairs)) == len(pairs)
    return dict(zip(pairs, edges.edge_weight.tolist(), strict=True))


@pytest.mark.parametrize(
    ("histories", "expected"),
    [
        ({"ann": "a a b a c", "bob": "a b"}, {"ab": 2 / 3, "ac": 1 / 3, "ba": 1}),
        ({"ann": "ab bc"}, {"ab": 1 / 2, "ac": 1 / 2, "bc": 1}),
        ({"ann": "a+ab c+d", "bob": "a c"}, {"ac": 2 / 3, "ad": 1 / 3, "bc": 1 / 2, "bd": 1 / 2}),
        ({"ann": "a - b c"}, {"bc": 1}),
        ({"ann": "a+b", "bob": "c"}, {}),
        ({"ann": "- -"}, {}),
    ],
)
def test_transition_weights_equal_hand_calculation(histories, expected):
    log = create_log(**histories)
    assert get_weights(AddTransitionEdges(log)(log.graph)) == pytest.approx(expected)


def test_transition_weights_equal_loop_over_answers(log):
    counts, totals = Counter(), Counter()
    for _, cells in log.to_frame().groupby("student")["skills"]:
        for earlier, later in pairwise(cells.str.split(";")):
            for source, target in product(earlier, later):
                counts[source, target] += source != target
                totals[source] += source != target
    expected = {a + b: count / totals[a] for (a, b), count in counts.items() if count}
    assert get_weights(AddTransitionEdges(log)(log.graph)) == pytest.approx(expected)


def test_top_k_keeps_heaviest_incoming_transitions():
    log = create_log(ann="a c a b c")
    graph = AddTransitionEdges(log, top_k=1)(log.graph)
    assert get_weights(graph) == {"ab": 0.5, "bc": 1, "ca": 1}


def test_transitions_within_history_are_not_counted():
    later = create_log(ann="a b c d").split(0.5, by="time")[1]
    assert get_weights(AddTransitionEdges(later)(later.graph)) == {"bc": 1, "cd": 1}


def test_transitions_follow_subgraph_nodes():
    log = create_log(ann="a b a c a")
    part = log.graph.subgraph({"skill": torch.tensor([2, 0])})
    assert get_weights(AddTransitionEdges(log)(part)) == {"ac": 0.5, "ca": 1}


def test_transitions_are_recomputed_from_training_students():
    log = create_log(ann="a b", bob="a c")
    train, _ = log.with_graph(AddTransitionEdges(log)(log.graph)).split(["bob"])
    assert get_weights(train.graph) == {"ab": 1}
