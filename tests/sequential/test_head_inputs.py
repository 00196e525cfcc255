"""What a user's head can read: the graph, a GNN's skill vectors, and columns of the log."""

import numpy as np
import pandas as pd
import pytest
import torch

import graphkt as kt

SKILLS = {"q0": "b", "q1": "a;c", "q2": "", "q3": "c"}
FRAME = pd.DataFrame(
    {
        "student": np.repeat(["s0", "s1"], 4),
        "question": [*SKILLS] * 2,
        "skills": [*SKILLS.values()] * 2,
        "correct": [1, 0, 1, 1, 0, 0, 1, 0],
        "response_time": [1, 2, 3, 4, 5, np.nan, 3, 100],
        "client": ["web", "ios"] * 4,
    }
)
LOG = kt.read_log(FRAME)


class SpyHead(kt.nn.Head):
    def __init__(self, question_dim, graph=None):
        super().__init__()
        self.graph, self.out = graph, torch.nn.Linear(question_dim, 1)

    def trace(self, batch, state):
        self.batch = batch
        return self.out(batch.questions)[:, 0], {}


class Spy(kt.SequenceModel):
    def build_head(self, question_dim):
        return SpyHead(question_dim)


class GraphSpy(kt.SequenceModel):
    def __init__(self, embedding="skill", transform=None):
        super().__init__(embedding, 4, max_epochs=1, validation=0, device="cpu")
        self.transform = transform

    def build_head(self, question_dim):
        return SpyHead(question_dim, self.graph_)


def run_head(model, log):
    module = model.get_module()
    (batch,) = model.iter_batches(log)
    module(batch)
    return module.head


def list_row_skills(head):
    ids, names = head.batch.ids, [*head.graph["skill"].ids, "none"]
    tags = pd.Series([names[skill] for skill in ids.skills])
    return tags.groupby(ids.tag_rows).agg(lambda skills: ";".join(sorted(skills))).tolist()


def test_batch_ids_index_the_graph_also_for_a_log_in_another_order():
    model = GraphSpy().fit(LOG)
    head = run_head(model, kt.read_log(FRAME[3::-1]))
    assert head.graph["skill"].ids == LOG.graph["skill"].ids
    assert list_row_skills(head) == ["c", "none", "a;c", "b"]
    questions = np.array(head.graph["question"].ids)[head.batch.ids.question_index]
    assert questions.tolist() == ["q3", "q2", "q1", "q0"]
    by_skill = torch.tensor([[{"a": 1.0, "b": 2, "c": 4}[s]] for s in head.graph["skill"].ids])
    assert head.batch.ids.average_skills(by_skill)[:, 0].tolist() == [4, 0, 2.5, 2]


def test_graph_survives_saving_and_grows_in_partial_fit(tmp_path):
    transforms = [kt.transforms.AddPrerequisites([("c", "b")]), kt.transforms.AddTransitionEdges()]
    GraphSpy(transform=transforms).fit(LOG).save(tmp_path / "model")
    new = kt.read_log(FRAME[:2].assign(student="s2", question=["q0", "q9"], skills=["b", "z"]))
    head = run_head(kt.load(tmp_path / "model").partial_fit(new), new)
    assert list_row_skills(head) == ["b", "z"]
    names = np.array(head.graph["skill"].ids)
    assert names[head.graph["prerequisite_of"].edge_index].tolist() == [["c"], ["b"]]
    assert sorted(map("".join, names[head.graph["followed_by"].edge_index.T])) == ["ba", "bc"]


def test_edits_count_as_read_only_if_the_head_reads_the_graph(capsys):
    def add_edge(source):
        graph = LOG.graph.clone()
        graph["skill", "related", "skill"].edge_index = torch.tensor([[source], [2]])
        return LOG.with_graph(graph)

    model = GraphSpy().fit(add_edge(0))
    assert "does not read" not in capsys.readouterr().err
    assert model.graph_["related"].edge_index.tolist() == [[0], [2]]
    assert model.graph_["skill"].num_nodes == 3
    with pytest.raises(kt.DataError, match="related"):
        model.predict(add_edge(1))
    unread = Spy(max_epochs=1).fit(add_edge(0))
    assert "Spy does not read the edges ('skill', 'related', 'skill')" in capsys.readouterr().err
    assert unread.predict(add_edge(1)).equals(unread.predict(LOG))
    with pytest.raises(AttributeError, match="only if that has read it"):
        _ = unread.graph_


def test_subclass_may_override_graph_attribute():
    class CustomGraph(Spy):
        def learn(self, fit):
            self.graph_, self.answer_dim = np.eye(2), 7
            super().learn(fit)

    model = CustomGraph(max_epochs=1).fit(LOG)
    assert (model.graph_.shape, model.answer_dim) == ((2, 2), 7)


@pytest.mark.slow
def test_transform_that_holds_test_labels_is_detected():
    log = kt.datasets.Simulated(students=200, questions=600, answers=20).log
    rates = log.to_frame().groupby("question")["correct"].mean()

    def add_rates(graph):
        graph["question"].rate = torch.tensor(rates.reindex(graph["question"].ids).to_numpy())
        return graph

    train, test = log.split()
    with pytest.raises(kt.LeakError, match="rate"):
        kt.evaluate(GraphSpy(transform=add_rates).fit(train), test)


class SkillVectorHead(SpyHead):
    def trace(self, batch, state):
        self.batch = batch
        return batch.ids.average_skills(batch.skill_vectors).sum(1), {}


class SkillVectorModel(kt.SequenceModel):
    def build_head(self, question_dim):
        return SkillVectorHead(question_dim)


@pytest.mark.slow
def test_skill_vectors_are_the_trained_output_of_the_gnn():
    model = SkillVectorModel(kt.GNN(dim=4), max_epochs=2, validation=0, device="cpu").fit(LOG)
    module, graph = model.get_graph_module(LOG)
    expected = module.gnn(graph.x_dict, module.edge_index_dict)["skill"]
    torch.testing.assert_close(run_head(model, LOG).batch.skill_vectors, expected)
    probability = expected[graph["skill"].ids.index("b")].sum().sigmoid().item()
    assert model.learner().predict("q0") == pytest.approx(probability)
    assert model.history_[1]["loss"] < model.history_[0]["loss"]  # only the GNN can lower it
    with pytest.raises(kt.SettingError, match=r"embedding is a kt\.GNN"):
        SkillVectorModel().fit(LOG)


class ColumnSpy(Spy):
    feature_columns = ("client",)
    answer_columns = ("response_time",)


def test_columns_fill_features_and_answers_with_the_training_scale(tmp_path):
    ColumnSpy(dim=4, max_epochs=1, validation=0, device="cpu").fit(LOG).save(tmp_path / "model")
    model = kt.load(tmp_path / "model", "cpu")
    test = kt.read_log(FRAME[4:].assign(student="s9", client=["ios", "web", "tv", "ios"]))
    batch = run_head(model, test).batch
    # The training times have the median 3 and the quartiles 2.5 and 4.5.
    expected = [[0, 2 / (2 / 1.349)], [0, 0], [1, 0], [0, 3]]
    torch.testing.assert_close(batch.answers, torch.tensor(expected))
    assert model.answer_dim == 2
    assert batch.features.tolist() == batch.questions[:, 4:].tolist()
    assert batch.features.tolist() == [[0, 1], [1, 0], [0, 0], [0, 1]]
    assert {"client", "response_time"} <= set(kt.evaluate(model, test).inputs)
    live = model.learner().predict("q0", client="ios")
    assert live == pytest.approx(model.probabilities(test)[0])


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        (["response_time"], kt.LeakError, "List it in answer_columns"),
        (["clent"], kt.DataError, "did you mean 'client'"),
        ("client", kt.ArgumentError, "feature_columns must be a list"),
    ],
)
def test_invalid_feature_column_is_rejected(columns, error, message, monkeypatch):
    monkeypatch.setattr(ColumnSpy, "feature_columns", columns)
    with pytest.raises(error, match=message):
        ColumnSpy().fit(LOG)


def test_column_that_the_training_log_lacks_is_named_and_zero(capsys):
    without_times = kt.read_log(FRAME.drop(columns="response_time"))
    model = ColumnSpy(max_epochs=1, device="cpu").fit(without_times)
    assert "'response_time', which DataFrame lacks, so it is always 0" in capsys.readouterr().err
    assert not run_head(model, LOG).batch.answers[:, 1].any()


def test_graph_mutation_does_not_reach_later_builds():
    model = GraphSpy().fit(LOG)
    del model.graph_["question", "tests", "skill"]
    assert model.get_module().head.graph["question", "tests", "skill"].num_edges == 4


def test_transform_class_is_rejected():
    with pytest.raises(kt.SettingError, match=r"pass an instance, such as AddTransitionEdges\(\)"):
        GraphSpy(transform=kt.transforms.AddTransitionEdges).fit(LOG)


@pytest.mark.slow
def test_leaderboard_searches_only_existing_settings_and_names_failed_trials(log):
    class InvalidSpace(kt.BKT):
        def search_space(self, trial):
            return {"restarts": -1}

    models = {"spy": GraphSpy(), "invalid": InvalidSpace()}
    latex = kt.run_leaderboard(models, {"log": log}, trials=2, folds=1).to_latex()
    assert "invalid on log: 1 trial failed, the first with: restarts must be" in latex
    assert "spy on log" not in latex
