from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import graphkt as kt
from graphkt.cli import app
from graphkt.data.answers import UNKNOWN
from graphkt.prerequisites.inference import COLUMNS, _build_table, _select_answers
from graphkt.prerequisites.knowledge import KnowledgeTrace, measure_knowledge
from graphkt.prerequisites.order import has_order
from graphkt.prerequisites.outcomes import find_threshold
from graphkt.prerequisites.skill_answers import ScoredEdges
from graphkt.simulation.config import QuestionConfig, SequencingConfig, StudentConfig
from graphkt.simulation.course import SimulatedCourse
from graphkt.transforms import AddInferredPrerequisites
from graphkt.tutoring.curriculum import _merge_prerequisites

pytestmark = pytest.mark.slow

PREREQUISITE_OF = ("skill", "prerequisite_of", "skill")
TREE = {"b": "a", "c": "a", "d": "b", "e": "b", "f": "c"}  # each skill's prerequisite


def get_edges(table):
    return set(zip(table["prerequisite"], table["skill"], strict=True))


def get_graph_edges(graph):
    ids = graph["skill"].ids
    return {(ids[a], ids[b]) for a, b in graph[PREREQUISITE_OF].edge_index.T.tolist()}


def create_common_order_course(weight):
    return SimulatedCourse(
        QuestionConfig(60, 6),
        50,
        student_config=StudentConfig(prerequisite_weight=weight),
        sequencing_config=SequencingConfig(next_skill=0.9, same_start=1.0),
    )


@pytest.fixture(scope="module")
def chain_log():
    return create_common_order_course(1.0).run(1000, seed=0).log


@pytest.fixture(scope="module")
def tree_frame():
    """Shuffled rows of students who practise a skill only if they practised its prerequisite."""
    rng = np.random.default_rng(0)
    practised = {name: rng.random(800) < 0.7 for name in ("a", "unrelated")}
    for skill, prerequisite in TREE.items():
        practised[skill] = practised[prerequisite] & (rng.random(800) < 0.6)
    rows = [(student, skill) for skill, mask in practised.items() for student in np.where(mask)[0]]
    rows += [(student, "common") for student in range(800)]
    frame = pd.DataFrame(rows, columns=["student", "question"]).sample(frac=1, random_state=0)
    return frame.assign(skills=frame["question"], correct=rng.integers(0, 2, len(frame)))


@pytest.fixture(scope="module")
def tree_log(tree_frame):
    return kt.read_log(tree_frame)


def test_outcomes_recover_planted_chains(chain_log):
    table = kt.infer_prerequisites(chain_log)
    assert tuple(table.columns) == COLUMNS
    planted = get_edges(create_common_order_course(1.0).list_prerequisites())
    assert get_edges(table.head(len(planted))) == planted
    assert len(planted) / len(table) >= 0.8
    assert table["score"].is_monotonic_decreasing
    assert table["stability"].between(0.5, 1).all()


def test_outcomes_recover_chain_of_single_topic():
    course = replace(
        create_common_order_course(1.0), question_config=QuestionConfig(40, 4), answers=30
    )
    table = kt.infer_prerequisites(course.run(1000, seed=0).log)
    assert get_edges(table) == get_edges(course.list_prerequisites())


def test_common_order_without_dependence_gives_no_stable_edge():
    log = create_common_order_course(0.0).run(1000, seed=0).log
    candidates = kt.infer_prerequisites(log, min_stability=0)
    assert len(candidates)
    assert candidates["stability"].max() < 0.5


def test_co_practice_recovers_planted_tree(tree_log):
    table = kt.infer_prerequisites(tree_log)
    expected = {(prerequisite, skill) for skill, prerequisite in TREE.items()}
    assert get_edges(table.head(len(TREE))) == expected
    assert (table["stability"].head(len(TREE)) == 1).all()
    assert get_edges(table) <= set(nx.transitive_closure(nx.DiGraph(expected)).edges)


def test_questions_are_skills_in_log_without_skills(tree_frame, tree_log):
    log = kt.read_log(tree_frame.drop(columns="skills"))
    assert get_edges(kt.infer_prerequisites(log)) == get_edges(kt.infer_prerequisites(tree_log))
    with pytest.raises(kt.DataError, match="needs skills"):
        AddInferredPrerequisites(log)(log.graph)


def test_seed_changes_only_stability(chain_log):
    log = chain_log.sample(10_000)
    first, same_seed, other_seed = (
        kt.infer_prerequisites(log, min_stability=0, seed=seed) for seed in (1, 1, 2)
    )
    pd.testing.assert_frame_equal(first, same_seed)
    np.testing.assert_allclose(first["score"], other_seed["score"], atol=1e-4)
    assert not first["stability"].equals(other_seed["stability"])


def test_order_is_detected_from_timestamps_or_rows(log):
    def is_ordered(frame):
        return has_order(_select_answers(kt.read_log(frame), 0)[0], 0)

    frame = log.to_frame(["student", "question", "correct", "skills", "timestamp"])
    shuffled = frame.sample(frac=1, random_state=0)
    assert is_ordered(shuffled)
    assert is_ordered(frame.drop(columns="timestamp").assign(correct=np.arange(len(frame)) % 2))
    assert not is_ordered(shuffled.drop(columns="timestamp"))
    single_steps = frame.drop(columns="timestamp").drop_duplicates(["student", "question"])
    assert not is_ordered(single_steps.assign(step=0))


def test_ordered_argument_overrides_detection(tree_log):
    assert kt.infer_prerequisites(tree_log, ordered=True).empty


def test_states_equal_sums_over_earlier_answers(log):
    trace = KnowledgeTrace(_select_answers(log, 0)[0])
    tags = log.catalog.build_tag_matrix().toarray()[log.question]
    rows = np.arange(0, len(log), 7)
    practice, residual_sum, weight_sum = trace.compute_states(np.arange(log.num_skills), rows)
    weights = tags / tags.sum(axis=1, keepdims=True) * trace.weight[:, None]
    for index, row in enumerate(rows):
        earlier = slice(log.offsets[log.student[row]], row)
        days = (log.times[row] - log.times[earlier]) / 86_400
        counts = np.exp(-days / trace._forgetting_days) @ tags[earlier]
        expected_sum = trace.residual[earlier] @ weights[earlier]
        np.testing.assert_allclose(practice[:, index], 1 - np.exp(-counts / 8), atol=1e-6)
        np.testing.assert_allclose(weight_sum[:, index], weights[earlier].sum(axis=0), atol=1e-5)
        np.testing.assert_allclose(residual_sum[:, index], expected_sum, atol=1e-5)


def test_response_time_has_weight_only_if_informative(chain_log):
    frame = chain_log.to_frame(["student", "question", "correct", "response_time"])
    noise = np.random.default_rng(0).lognormal(3, 0.5, len(frame))
    informative, random, missing = (
        measure_knowledge(kt.read_log(frame.assign(response_time=seconds)))[1].mean()
        for seconds in (frame["response_time"], noise, np.nan)
    )
    assert missing <= 0.25
    assert random == pytest.approx(missing, abs=0.005)
    assert informative > 2 * missing


def test_threshold_selects_as_benjamini_hochberg():
    z = np.random.default_rng(0).normal(np.arange(100) // 80 * 3)
    expected = stats.false_discovery_control(stats.norm.sf(z)) < 0.15
    assert expected.any()
    np.testing.assert_array_equal(z > find_threshold(z, 0.15), expected)
    assert find_threshold(np.zeros(10), 0.15) == pytest.approx(stats.norm.isf(0.015))


def test_weakest_edge_of_each_cycle_is_dropped():
    sources, targets = np.array([[2, 0, 1, 1, 0, 3], [0, 1, 2, 0, 2, 0]])
    edges = ScoredEdges(sources, targets, np.array([2.0, 5, 4, 3, 1, -1]), np.ones(6))
    assert get_edges(_build_table(edges, np.array([*"abcd"]))) == {(*"ab",), (*"bc",), (*"ac",)}


@pytest.mark.parametrize("ordered", [None, True, False])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda frame: frame.head(1), id="one answer"),
        pytest.param(lambda frame: frame.assign(student="s"), id="one student"),
        pytest.param(lambda frame: frame.assign(skills="k"), id="one skill"),
        pytest.param(lambda frame: frame.assign(skills="k;l"), id="identical skills"),
        pytest.param(lambda frame: frame.assign(student=frame.index), id="one answer each"),
        pytest.param(lambda frame: frame.assign(correct=1), id="all correct"),
    ],
)
def test_degenerate_log_gives_empty_table(change, ordered):
    index = np.arange(40 * 6)
    frame = pd.DataFrame({"student": index // 6, "question": index % 6, "skills": index % 3})
    log = kt.read_log(change(frame.assign(correct=np.random.default_rng(0).integers(0, 2, 240))))
    table = kt.infer_prerequisites(log, ordered=ordered, resamples=5)
    assert table.empty
    assert tuple(table.columns) == COLUMNS
    assert not get_graph_edges(kt.transforms.AddPrerequisites(table)(log.graph))


def test_unlabelled_answers_are_ignored(tree_log):
    labelled = tree_log.head(4)
    log = replace(tree_log, correct=np.where(tree_log.position < 4, tree_log.correct, UNKNOWN))
    expected = kt.infer_prerequisites(labelled)
    assert len(expected)
    pd.testing.assert_frame_equal(kt.infer_prerequisites(log), expected)
    with pytest.raises(kt.DataError, match="has no labels"):
        kt.infer_prerequisites(replace(log, correct=np.full_like(log.correct, UNKNOWN)))


@pytest.mark.parametrize(
    "settings", [{"min_stability": 2}, {"resamples": 0}, {"ordered": "yes"}, {"seed": -1}]
)
def test_invalid_setting_is_named(tree_log, settings):
    for function in (kt.infer_prerequisites, AddInferredPrerequisites):
        with pytest.raises(kt.SettingError, match=next(iter(settings))):
            function(tree_log, **settings)


def test_add_prerequisites_accepts_inferred_table(tree_log, tmp_path):
    table = kt.infer_prerequisites(tree_log, min_stability=0)
    table.to_csv(tmp_path / "edges.csv", index=False)
    for source in (table, tmp_path / "edges.csv"):
        graph = kt.transforms.AddPrerequisites(source)(tree_log.graph)
        assert get_graph_edges(graph) == get_edges(table)
    assert kt.transforms.AddPrerequisites(table.head(1).assign(prerequisite="x;y")).pairs == [
        ("x;y", table["skill"][0])
    ]


def test_transform_infers_from_training_students_only(tree_frame):
    """Only the test students practise `g`, always with `f`."""
    extra = tree_frame[tree_frame["question"] == "f"].head(60).assign(question="g", skills="g")
    log = kt.read_log(pd.concat([tree_frame, extra]))
    graph = AddInferredPrerequisites(log, ordered=False)(log.graph)
    assert ("f", "g") in get_graph_edges(graph)
    train, _ = log.with_graph(graph).split(list(extra["student"]))
    expected = get_edges(kt.infer_prerequisites(train, ordered=False))
    assert get_graph_edges(train.graph) == expected
    assert expected
    assert not any("g" in edge for edge in expected)


def test_inferred_prerequisites_block_recommendations(tree_log, tmp_path):
    table = kt.infer_prerequisites(tree_log)
    for transform in (kt.transforms.AddPrerequisites(table), AddInferredPrerequisites(tree_log)):
        kt.IRT().fit(tree_log.with_graph(transform(tree_log.graph))).save(tmp_path / "irt.model")
        learner = kt.load(tmp_path / "irt.model").learner()
        assert set(learner.recommend(10)["question"]) == {"a", "common", "unrelated"}
        assert "prerequisite a is not mastered" in learner.recommend(1, skills="b")["reason"].item()


def test_later_fit_replaces_prerequisites_that_would_close_a_cycle():
    previous, new = np.array([[1, 2, 4], [2, 3, 5]]), np.array([[3], [1]])
    assert _merge_prerequisites(previous, new).T.tolist() == [[4, 5], [3, 1]]
    assert _merge_prerequisites(previous, new[::-1]).shape == (2, 4)


def test_command_writes_the_table(tree_frame, tree_log, tmp_path):
    tree_frame.to_csv(tmp_path / "answers.csv", index=False)
    arguments = ["prerequisites", str(tmp_path / "answers.csv"), "--min-stability", "0.9"]
    expected = kt.infer_prerequisites(tree_log, min_stability=0.9)
    for flags, expected_edges in (([], get_edges(expected)), (["--ordered"], set())):
        result = CliRunner().invoke(app, [*arguments, *flags], catch_exceptions=False)
        (tmp_path / "edges.csv").write_text(result.stdout)
        assert set(kt.transforms.AddPrerequisites(tmp_path / "edges.csv").pairs) == expected_edges
