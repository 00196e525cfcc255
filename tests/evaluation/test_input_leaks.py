"""Injected leaks in attributes, columns and the graph, and a leak-free control for each."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit

import graphkt as kt

pytestmark = pytest.mark.slow

STUDENT_COUNT, QUESTION_COUNT, SKILL_COUNT, ANSWER_COUNT = 400, 600, 30, 20
SMALL_NETWORK = {"dim": 4, "max_epochs": 1, "batch_size": 4096}


def simulate_answers(seed):
    """A Rasch log with about 13 answers a question. The difficulties do not depend on `seed`."""
    difficulty = np.random.default_rng(0).normal(size=QUESTION_COUNT)
    rng = np.random.default_rng(seed)
    student = np.arange(STUDENT_COUNT).repeat(ANSWER_COUNT)
    question = rng.integers(QUESTION_COUNT, size=len(student))
    probability = expit(rng.normal(size=STUDENT_COUNT)[student] - difficulty[question] + 0.5)
    columns = {"student": student, "question": question, "skills": question % SKILL_COUNT}
    frame = pd.DataFrame(columns).astype(str)
    return frame.assign(correct=(rng.random(len(student)) < probability).astype(int))


ANSWERS = simulate_answers(seed=1)
TEST_STUDENTS = [str(student) for student in range(0, STUDENT_COUNT, 5)]
TRAINING_ANSWERS = ANSWERS[~ANSWERS.student.isin(TEST_STUDENTS)]
SOURCES = {"training": TRAINING_ANSWERS, "another cohort": simulate_answers(seed=2)}


def compute_rates(answers, by="question"):
    return answers.groupby(by).correct.mean()


def compute_shrunk_rates(answers):
    labels = answers.groupby("question").correct
    return (labels.sum() + 3) / (labels.size() + 5)


def compute_skill_scores(answers):
    rates = compute_rates(answers, "skills")
    return answers.groupby("question").skills.first().map((rates - rates.mean()) / rates.std())


def compute_vectors(answers):
    rates = compute_rates(answers)
    noise = np.random.default_rng(0).normal(size=(len(rates), 7))
    return pd.Series(np.insert(noise, 3, rates, axis=1).tolist(), rates.index)


def compute_rasch_difficulties(answers):
    return kt.IRT().fit(kt.read_log(answers)).difficulties().difficulty


ATTRIBUTES = {
    "rate": compute_rates,
    "logit": lambda answers: logit(compute_rates(answers).clip(0.01, 0.99)),
    "rounded": lambda answers: (1 - compute_rates(answers)).round(1),
    "shrunk": compute_shrunk_rates,
    "category": lambda answers: pd.qcut(compute_rates(answers), 5, list("abcde")).astype(str),
    "flag": lambda answers: compute_rates(answers) < 0.5,
    "std": lambda answers: answers.groupby("question").correct.std(),
    "correct count": lambda answers: answers.groupby("question").correct.sum(),
    "answer count": lambda answers: answers.groupby("question").size(),
    "skill rate": compute_skill_scores,
    "vector": compute_vectors,
    "irt": compute_rasch_difficulties,
}


def split_with_attribute(values):
    questions = values.rename("rating").rename_axis("question").reset_index()
    return kt.read_log(ANSWERS, questions=questions).split(TEST_STUDENTS)


@pytest.mark.parametrize("form", ATTRIBUTES)
def test_attribute_from_all_answers_raises(form):
    train, test = split_with_attribute(ATTRIBUTES[form](ANSWERS))
    model = kt.LogisticKT().fit(train)
    with pytest.raises(kt.LeakError, match="rating"):
        kt.evaluate(model, test)


@pytest.mark.parametrize("source", SOURCES)
def test_attributes_from_other_answers_pass(source):
    columns = {f"rating {form}": compute(SOURCES[source]) for form, compute in ATTRIBUTES.items()}
    questions = pd.DataFrame(columns).rename_axis("question").reset_index()
    train, test = kt.read_log(ANSWERS, questions=questions).split(TEST_STUDENTS)
    result = kt.evaluate(kt.LogisticKT().fit(train), test)
    assert set(columns) <= set(result.inputs)
    assert result.in_sample is False


@pytest.fixture(scope="module")
def leaking_parts():
    return split_with_attribute(compute_rates(ANSWERS))


def test_attribute_leak_is_detected_after_loading_and_is_marked_on_request(leaking_parts, tmp_path):
    train, test = leaking_parts
    kt.LogisticKT().fit(train).save(tmp_path / "model")
    model = kt.load(tmp_path / "model")
    test_without_attribute = kt.read_log(ANSWERS[ANSWERS.student.isin(TEST_STUDENTS)])
    with pytest.raises(kt.LeakError, match="exact function of the rate"):
        kt.evaluate(model, test_without_attribute)
    result = kt.evaluate(model, test, allow_seen=True)
    assert result.in_sample is True
    assert "(in-sample)" in str(result)
    assert "'rating' was computed from the scored answers" in result.notes[0]


def test_attribute_leak_is_detected_after_partial_fit(leaking_parts):
    train, test = leaking_parts
    first, second = train.split(0.5)
    with pytest.raises(kt.LeakError, match="exact function of the rate"):
        kt.evaluate(kt.LogisticKT().fit(first).partial_fit(second), test)


def test_attribute_that_the_model_does_not_read_passes(leaking_parts):
    train, test = leaking_parts
    result = kt.evaluate(kt.PFA().fit(train), test)
    assert result.in_sample is False
    assert "rating" not in result.inputs


def test_compare_raises_for_rates_of_one_fixed_training_part():
    train, test = split_with_attribute(compute_rates(TRAINING_ANSWERS))
    with pytest.raises(kt.LeakError, match="rating"):
        kt.compare({"logistic": kt.LogisticKT()}, train.extended(test), folds=5)


def test_vectors_table_from_all_answers_raises():
    vectors = compute_vectors(ANSWERS)
    train, test = kt.read_log(ANSWERS).split(TEST_STUDENTS)
    model = kt.DKT(kt.Vectors(vectors.to_dict()), **SMALL_NETWORK).fit(train)
    with pytest.raises(kt.LeakError, match="column 3"):
        kt.evaluate(model, test)


def group_labels(*keys):
    return FEW_SKILL_ANSWERS.groupby(list(keys)).correct


def compute_smoothed_means():
    labels = group_labels("student", "skills")
    prior = group_labels("student").transform("mean")
    return (labels.transform("sum") + 2 * prior) / (labels.transform("size") + 2)


def compute_moving_means():
    return group_labels("student").transform(lambda labels: labels.ewm(span=10).mean())


FEW_SKILL_ANSWERS = ANSWERS.assign(skills=ANSWERS.question.astype(int) % 5)
LEAKING_COLUMNS = {
    "question mean": lambda: group_labels("question").transform("mean"),
    "student mean": lambda: group_labels("student").transform("mean"),
    "smoothed": compute_smoothed_means,
    "bins": lambda: pd.cut(compute_smoothed_means(), 3, labels=["low", "mid", "high"]).astype(str),
    "moving": compute_moving_means,
}
LEAK_FREE_COLUMNS = {
    "shifted": lambda: compute_moving_means().groupby(ANSWERS.student).shift(),
    "position": lambda: group_labels("student", "skills").cumcount() + 0.5,
    "school": lambda: "school " + (ANSWERS.student.astype(int) % 3).astype(str),
    "pretest": lambda: ANSWERS.student.map(compute_rates(SOURCES["another cohort"], "student")),
}


def evaluate_with_column(values):
    train, test = kt.read_log(FEW_SKILL_ANSWERS.assign(encoded=values)).split(0.5)
    return kt.evaluate(kt.FM(["skills", "encoded"], rank=0, link="logit").fit(train), test)


@pytest.mark.parametrize("name", LEAKING_COLUMNS)
def test_column_that_contains_current_label_raises(name):
    with pytest.raises(kt.LeakError, match="encoded"):
        evaluate_with_column(LEAKING_COLUMNS[name]())


@pytest.mark.parametrize("name", LEAK_FREE_COLUMNS)
def test_column_without_current_label_passes(name):
    assert evaluate_with_column(LEAK_FREE_COLUMNS[name]()).in_sample is False


def test_single_label_of_a_question_as_attribute_raises():
    answers = ANSWERS[ANSWERS.groupby("student").cumcount() < 4]
    questions = answers.groupby("question").correct.last().rename("last").reset_index()
    train, test = kt.read_log(answers, questions=questions).split(TEST_STUDENTS)
    with pytest.raises(kt.LeakError, match="exact function of the labels"):
        kt.evaluate(kt.LogisticKT().fit(train), test)


def test_difficulty_bin_as_skill_raises_unless_it_is_from_training_answers():
    def evaluate_with_bins(source):
        is_hard = ANSWERS.question.map(compute_rates(source)) < 0.5
        log = kt.read_log(ANSWERS.assign(skills=ANSWERS.skills + np.where(is_hard, ";hard", "")))
        train, test = log.split(TEST_STUDENTS)
        return kt.evaluate(kt.PFA().fit(train), test)

    assert evaluate_with_bins(TRAINING_ANSWERS).in_sample is False
    with pytest.raises(kt.LeakError, match="the skill 'hard'"):
        evaluate_with_bins(ANSWERS)


@pytest.mark.parametrize("ascending", [True, False])
def test_log_sorted_by_label_raises(ascending):
    train, test = kt.read_log(ANSWERS.sort_values("correct", ascending=ascending)).split()
    with pytest.raises(kt.LeakError, match=r"sorted by `correct`.*Sort the rows by time"):
        kt.evaluate(kt.PFA().fit(train), test)


def add_question_tensor(graph, answers):
    rates = compute_rates(answers).reindex(graph["question"].ids)
    graph["question"].rate = torch.tensor(rates.to_numpy())


def add_skill_tensor(graph, answers):
    rates = compute_rates(answers, "skills").reindex(graph["skill"].ids)
    graph["skill"].rate = torch.tensor(rates.to_numpy())


def build_edge_index(graph, answers):
    graph["learner"].num_nodes = STUDENT_COUNT
    questions = pd.Index(graph["question"].ids).get_indexer(answers.question)
    return torch.tensor(np.stack([answers.student.astype(int), questions]))


def add_labelled_edges(graph, answers):
    for name, label in (("correct", 1), ("incorrect", 0)):
        index = build_edge_index(graph, answers[answers.correct == label])
        graph["learner", name, "question"].edge_index = index


def add_edges_of_half_the_students(graph, answers):
    is_included = (answers.student.astype(int) % 2 == 1) | answers.student.isin(TEST_STUDENTS)
    add_labelled_edges(graph, answers[is_included & (answers.correct == 1)])


def add_edges_with_labels_as_weights(graph, answers):
    edges = graph["learner", "answered", "question"]
    edges.edge_index = build_edge_index(graph, answers)
    edges.edge_weight = torch.tensor(answers.correct.to_numpy(), dtype=torch.float32)


GRAPH_EDITS = [
    add_question_tensor,
    add_skill_tensor,
    add_labelled_edges,
    add_edges_of_half_the_students,
    add_edges_with_labels_as_weights,
]


def fit_on_edited_graph(edit, answers):
    log = kt.read_log(ANSWERS)
    graph = log.graph.clone()
    edit(graph, answers)
    train, _ = log.with_graph(graph).split(TEST_STUDENTS)
    return kt.DKT(kt.GNN(dim=4), **SMALL_NETWORK).fit(train), log.select(TEST_STUDENTS)


@pytest.mark.parametrize("edit", GRAPH_EDITS)
def test_graph_from_all_answers_raises(edit):
    model, test = fit_on_edited_graph(edit, ANSWERS)
    with pytest.raises(kt.LeakError, match=r"('rate'|'learner').* was computed from the scored"):
        kt.evaluate(model, test)


@pytest.mark.parametrize("edit", GRAPH_EDITS)
def test_graph_from_training_answers_passes(edit):
    assert kt.evaluate(*fit_on_edited_graph(edit, TRAINING_ANSWERS)).in_sample is False


@pytest.mark.parametrize("edit", [add_question_tensor, add_labelled_edges])
def test_transform_that_reads_a_frame_of_all_answers_raises(edit):
    def transform(graph):
        edit(graph, ANSWERS)
        return graph

    train, test = kt.read_log(ANSWERS).split(TEST_STUDENTS)
    model = kt.DKT(kt.GNN(transform=transform, dim=4), **SMALL_NETWORK).fit(train)
    with pytest.raises(kt.LeakError, match="was computed from the scored"):
        kt.evaluate(model, test)


@pytest.mark.parametrize("as_transform", [False, True])
def test_edges_from_all_answers_raise_for_graph_attention(as_transform):
    def transform(graph):
        add_edges_of_half_the_students(graph, ANSWERS)
        return graph

    log = kt.read_log(ANSWERS)
    edited = log if as_transform else log.with_graph(transform(log.graph.clone()))
    model = kt.GraphKT(layers=1, context=2, max_epochs=1, transform=[transform] * as_transform)
    model.fit(edited.split(TEST_STUDENTS)[0])
    with pytest.raises(kt.LeakError, match=r"'learner'.* was computed from the scored"):
        kt.evaluate(model, log.select(TEST_STUDENTS))


def test_user_model_that_reads_rates_of_all_answers_raises():
    class GlobalRates(kt.Model):
        def learn(self, fit):
            pass

        def trace(self, log, items, state):
            rates = compute_shrunk_rates(ANSWERS).reindex(list(log.catalog.questions))
            return rates.to_numpy()[log.question], {}

    train, test = kt.read_log(ANSWERS).split(0.5)
    with pytest.raises(kt.LeakError, match="residuals on the same question correlate"):
        kt.evaluate(GlobalRates().fit(train), test)


def test_prediction_on_a_graph_without_the_fitted_tags_raises(parts):
    train, test = parts
    model = kt.PFA().fit(train)
    graph = test.graph.clone()
    for edge_type in graph.edge_types:
        graph[edge_type].edge_index = graph[edge_type].edge_index[:, :0]
    with pytest.raises(kt.DataError, match=r"skills of the question.*train\.with_graph"):
        model.probabilities(test.with_graph(graph))
    refitted = kt.PFA().fit(train.with_graph(graph))
    assert not np.allclose(
        refitted.probabilities(test.with_graph(graph)), model.probabilities(test)
    )


def test_prediction_on_other_edges_or_tensors_raises_only_if_the_model_reads_them(log):
    graph = kt.transforms.AddImplicitEdges(top_k=4)(log.graph)
    graph["question"].level = torch.arange(log.num_questions) % 3
    train, test = log.with_graph(graph).split()
    gnn, pfa = kt.DKT(kt.GNN(dim=4), **SMALL_NETWORK).fit(train), kt.PFA().fit(train)
    expected = gnn.probabilities(test)
    np.testing.assert_array_equal(gnn.probabilities(test.with_graph(graph.clone())), expected)
    fewer_edges, other_levels = graph.clone(), graph.clone()
    del fewer_edges["question", "similar", "question"]
    other_levels["question"].level = torch.zeros(log.num_questions)
    for edited, name in ((fewer_edges, "similar"), (other_levels, "level")):
        with pytest.raises(kt.DataError, match=name):
            gnn.probabilities(test.with_graph(edited))
        assert np.array_equal(pfa.probabilities(test.with_graph(edited)), pfa.probabilities(test))


@pytest.mark.parametrize("has_one_label", [True, False])
def test_attribute_passes_if_the_labels_are_deterministic(has_one_label):
    level = ANSWERS.question.astype(int) % 7
    answers = ANSWERS.assign(correct=(has_one_label | (level > 2)).astype(int))
    questions = pd.DataFrame({"question": answers.question, "level": level, "easy": level > 2})
    log = kt.read_log(answers, questions=questions.drop_duplicates().astype({"easy": float}))
    for train, test in (log.split(), log.split(by="question")):
        assert kt.evaluate(kt.LogisticKT().fit(train), test).in_sample is False
