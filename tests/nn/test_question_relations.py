"""The relation masks against set operations on a small graph."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import graphkt as kt
from graphkt.nn import Batch, Contexts, Sequences
from graphkt.nn.question_ids import QuestionIds
from graphkt.nn.question_relations import QuestionRelations

SKILLS = {"q0": "a", "q1": "a;b", "q2": "b", "q3": "c", "q4": "", "q5": "c;d", "q6": "d"}
NEW_SKILLS = {"new0": "a;d", "new1": "unknown", "new2": "b"}
EDGES = {
    ("question", "leads_to", "question"): [("q0", "q3"), ("q4", "q1"), ("q6", "q6")],
    ("question", "twin", "question"): [("q2", "q5"), ("q5", "q2")],
    ("skill", "prerequisite_of", "skill"): [("a", "c"), ("d", "b")],
    ("question", "in", "chapter"): [("q4", 0), ("q0", 0), ("q3", 1)],
    ("chapter", "has", "skill"): [(1, "d")],
    ("chapter", "before", "chapter"): [(0, 1)],
    ("question", "mentions", "skill"): [("q4", "b")],
}
CONTEXT = 9


def read_walk(questions):
    skills = [(SKILLS | NEW_SKILLS)[question] for question in questions]
    answers = {"student": "s", "question": questions, "skills": skills, "correct": 1}
    return kt.read_log(pd.DataFrame(answers))


@pytest.fixture(scope="module")
def known_log():
    return read_walk([*SKILLS])


@pytest.fixture
def graph(known_log):
    graph = known_log.graph.clone()
    graph["chapter"].num_nodes = 2
    ids = {"question": graph["question"].ids, "skill": graph["skill"].ids, "chapter": [0, 1]}
    for (source, relation, target), pairs in EDGES.items():
        index = [[ids[source].index(a), ids[target].index(b)] for a, b in pairs]
        graph[source, relation, target].edge_index = torch.tensor(index).T
    return graph


def list_expected_relations(earlier, later):
    def list_nodes(question):
        nodes = {question, *(SKILLS | NEW_SKILLS)[question].split(";")} - {"", "unknown"}
        chapters = {c for node, c in EDGES["question", "in", "chapter"] if node in nodes}
        return (
            nodes | chapters | {c for c, node in EDGES["chapter", "has", "skill"] if node in nodes}
        )

    sources, targets = list_nodes(earlier), list_nodes(later)
    is_related = {
        "same_question": earlier == later,
        "shared_skill": sources & targets & set("abcd"),
        "shared_chapter": sources & targets & {0, 1},
    }
    for (_, name, _), pairs in EDGES.items():
        if name not in ("in", "has"):
            is_related[name] = any(a in sources and b in targets for a, b in pairs)
        if name not in ("in", "has", "twin"):
            reverse = "requires" if name == "prerequisite_of" else f"rev_{name}"
            is_related[reverse] = any(b in sources and a in targets for a, b in pairs)
    return {name for name, value in is_related.items() if value}


def compute_masks(relations, ids, horizon, start, state):
    sequences = Sequences(np.array([0, len(horizon)]), horizon)
    answers = torch.ones(len(horizon), 1)
    batch = Batch(answers, None, answers, sequences, np.array([start]), question_ids=ids)
    contexts = Contexts(batch, state, CONTEXT)
    return relations.compute_masks(batch, contexts), contexts.state


def test_masks_equal_set_operations_across_batches_and_steps(known_log, graph):
    questions = np.random.default_rng(0).choice([*SKILLS, *NEW_SKILLS], 120).tolist()
    log, relations = read_walk(questions), QuestionRelations(graph)
    items = known_log.catalog.index_questions(log.catalog)
    state, found = {}, set()
    for start, stop in ((0, 4), (4, 60), (60, 120)):
        horizon = np.arange(stop - start) // 2 * 2
        ids = QuestionIds(items, log.question[start:stop])
        masks, state = compute_masks(relations, ids, horizon, start, state)
        for (row, lag), mask in np.ndenumerate(masks.numpy()):
            names = {name for bit, name in enumerate(relations.names) if mask >> bit & 1}
            earlier = start + horizon[row] - 1 - lag
            expected = list_expected_relations(questions[earlier], questions[start + row])
            assert names == (expected if earlier >= 0 else set())
            found |= names
    assert found == set(relations.names) and len(found) == 12


def test_existing_reverse_types_are_not_added_again(graph):
    graph["skill", "requires", "skill"].edge_index = graph["prerequisite_of"].edge_index.flip(0)
    expected = set(QuestionRelations(graph).names)
    assert {"requires", "rev_mentions"} <= expected and "rev_requires" not in expected
    actual = set(QuestionRelations(ToUndirected(merge=False)(graph)).names)
    assert actual - expected <= {"rev_twin", "rev_requires", "rev_prerequisite_of"}


def test_ambiguous_names_are_qualified_and_students_are_skipped(known_log):
    graph = kt.transforms.AddImplicitEdges()(known_log.graph)
    graph = kt.transforms.AddStudentNodes(known_log)(graph)
    expected = ["question__similar__question", "skill__similar__skill"]
    assert QuestionRelations(graph).names == ["same_question", "shared_skill", *expected]


def test_names_select_relations(graph):
    assert QuestionRelations(graph, ["twin", "shared_skill"]).names == ["shared_skill", "twin"]
    with pytest.raises(kt.SettingError, match=r"'twins', which the graph lacks.*mean 'twin'"):
        QuestionRelations(graph, ["twins"])


def test_too_many_relations_are_rejected(graph):
    for number in range(10):
        graph["skill", f"r{number}", "skill"].edge_index = torch.tensor([[0], [1]])
    with pytest.raises(kt.SettingError, match="at most 31 relations, got 32"):
        QuestionRelations(graph)


def test_index_is_linear_in_the_questions_of_one_skill_and_chapter():
    graph, count = HeteroData(), 100_000
    graph["question"].num_nodes, graph["skill"].num_nodes, graph["chapter"].num_nodes = count, 1, 1
    edge_index = torch.stack([torch.arange(count), torch.zeros(count, dtype=torch.long)])
    graph["question", "tests", "skill"].edge_index = edge_index
    graph["question", "in", "chapter"].edge_index = edge_index
    relations = QuestionRelations(graph)
    assert relations.names == ["same_question", "shared_skill", "shared_chapter"]
    assert sum(np.size(array) for array in relations.index) < 6 * count
